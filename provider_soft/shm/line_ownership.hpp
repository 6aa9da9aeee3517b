// How the cache lines of a ring or a pool pass between the core that fills them and the core that reads them.
#pragma once

#include "dapl/support/spin_lock.hpp"
#include "provider_soft/wire.hpp"

namespace dapl::soft {

/// It is only a hint, so the memory need not be valid.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
    asm("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/// Whether a reader should call `dirty_lines` on what it has read. On AMD's processors, a writer that still
/// has a copy of the lines waits for each in turn when it fills them again, even if it has prefetched them.
/// That makes 4 KiB take up to four times as long. No other processor is known to gain.
inline bool readers_should_dirty_lines() {
#ifdef __x86_64__
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/// Removes the lines from every other core's cache, by storing one byte of each again. The sender orders one
/// reader of a chunk before the next, through a mapping of its own that the thread sanitizer cannot follow.
[[gnu::no_sanitize_thread]] inline void dirty_lines(Bytes memory) {
    for (std::size_t offset = 0; offset < memory.size(); offset += cache_line) {
        volatile std::byte& byte = memory[offset];
        const std::byte value = byte;
        byte = value;
    }
}

} // namespace dapl::soft
