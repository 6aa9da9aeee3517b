// What differs between processors.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dapl {

/// What must lie apart for two cores not to contend. Kunpeng and Apple processors move 128 bytes at a time.
#ifdef __aarch64__
constexpr std::size_t cache_line = 128;
#else
constexpr std::size_t cache_line = 64;
#endif

inline void cpu_relax() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    // Most cores take no time over `yield`.
    asm volatile("isb");
#endif
}

/// Takes a cache line from other cores ahead of a store. It is only a hint, so the memory need not be valid.
[[gnu::always_inline]] inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
    // Every x86-64 processor takes this instruction, but compilers emit it only for named models.
    asm("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/// Keeps memory in the second-level cache, and its pages in the TLB. It too need not be valid.
inline void keep_warm(const void* start, std::size_t size = 1) {
    const auto address = reinterpret_cast<std::uintptr_t>(start);
    for (std::uintptr_t line = address / cache_line * cache_line; line < address + size; line += cache_line) {
        __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
        // GCC would otherwise remove a loop that only prefetches.
        asm volatile("");
    }
}

inline bool is_amd() {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/// On AMD's processors, a writer that shares lines with their last reader waits for each in turn when it
/// fills them again, even if it has prefetched them. No other processor is known to.
inline bool refills_shared_lines_slowly() {
    return is_amd();
}

/// Whether a pipelined copy in and out of shared memory is faster than cross-memory attach. On a Zen 5 it
/// takes a third of the time. On a Xeon, whose cores pass lines to each other slowly, it takes up to 2.5
/// times as long.
inline bool two_copies_beat_the_kernels() {
    return is_amd();
}

/// Stores one byte of each line again. The thread sanitizer cannot follow the order that other mappings give.
[[gnu::no_sanitize_thread]] inline void take_from_other_caches(std::byte* memory, std::size_t size) {
    for (std::size_t offset = 0; offset < size; offset += cache_line) {
        volatile std::byte& byte = memory[offset];
        const std::byte value = byte;
        byte = value;
    }
}

} // namespace dapl
