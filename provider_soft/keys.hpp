// Memory protection: the table of keys, and access to registered memory through it.
#pragma once

#include "dapl/support/sanitizer.hpp"
#include "dapl/transport/work.hpp"
#include "provider_soft/wire.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

namespace dapl::soft {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;
using transport::Segment;

/// Beside those of transport::access. Every region has it, and no window does.
constexpr std::uint32_t local_use = 0x100;

/// Unpredictable, and never zero.
std::uint32_t random_word() noexcept;

/// Whether [address, address + length) lies within [base, base + size).
constexpr bool within(std::uint64_t base, std::uint64_t size, std::uint64_t address, std::uint64_t length) {
    return length <= size && address - base <= size - length;
}

struct Key {
    std::uint32_t value = 0; ///< Zero marks a free entry.
    std::uint32_t access = 0;
    std::uint64_t base = 0;
    std::uint64_t length = 0;
    const void* domain = nullptr;
    const void* owner = nullptr; ///< The region or window.
    std::uint32_t only_qp = 0;   ///< For a window of one queue pair, its number.
    bool shown_to_peer = false;  ///< A peer may be copying by it without asking.
};

/// Keys are random, and drawn until one falls on a free entry, so a look-up is a single probe. It needs
/// the engine's lock.
class KeyTable {
public:
    KeyTable() : entries_(64) {}

    /// Sets an entry aside for a region or window, so that `insert` cannot fail.
    void reserve();
    void unreserve() noexcept { --reserved_; }
    std::uint32_t insert(Key key) noexcept;

    Key* find(std::uint32_t value) {
        Key& entry = entries_[value & mask_];
        return entry.value == value ? &entry : nullptr;
    }

private:
    std::vector<Key> entries_;
    std::uint32_t mask_ = 63;
    std::size_t reserved_ = 0;
};

/// A list of segments, and the rights that its use needs.
struct Buffer {
    const Segment* segments = nullptr;
    std::uint32_t count = 0;
    std::uint32_t access = 0;
};

/// The memory that one queue pair may touch. Every piece is checked just before it is used, so a key that
/// has been withdrawn takes effect at once, even in the middle of a message.
struct Protection {
    KeyTable* keys;
    const void* domain;
    std::uint32_t qp_number;

    /// Null if the access is not allowed.
    [[nodiscard, gnu::always_inline]] Key* key_for(const Segment& segment, std::uint32_t access) const {
        Key* key = keys->find(segment.key);
        const bool allowed = key != nullptr && key->domain == domain && (key->access & access) == access &&
                             within(key->base, key->length, segment.address, segment.length) &&
                             (key->only_qp == 0 || key->only_qp == qp_number);
        return allowed ? key : nullptr;
    }

    [[nodiscard, gnu::always_inline]] bool allows(const Buffer& buffer) const {
        for (const Segment& segment : std::span(buffer.segments, buffer.count))
            if (segment.length != 0 && key_for(segment, buffer.access) == nullptr)
                return false;
        return true;
    }

    /// The contiguous memory from `offset` on; empty if that is not allowed or beyond the end.
    [[nodiscard]] Bytes piece(const Buffer& buffer, std::uint32_t offset) const {
        for (const Segment& segment : std::span(buffer.segments, buffer.count)) {
            if (offset < segment.length)
                return key_for(segment, buffer.access) == nullptr
                           ? Bytes()
                           : Bytes(reinterpret_cast<std::byte*>(segment.address + offset),
                                   segment.length - offset);
            offset -= segment.length;
        }
        return {};
    }
};

/// A release store, to an address that need not be aligned.
template <class Word>
[[gnu::always_inline]] inline void store_releasing(std::byte* to, Word word) {
#ifdef __SANITIZE_THREAD__
    // The sanitizer follows no fence, and pairs accesses by their first byte. A program may spin on any.
    for (std::size_t i = 0; i < sizeof word; ++i)
        note_release(to + i);
    __atomic_store_n(reinterpret_cast<Word*>(to), word, __ATOMIC_RELEASE);
#else
    // The compiler keeps a volatile store in one piece, and in order with the fence.
    struct [[gnu::packed, gnu::may_alias]] Unaligned {
        volatile Word value;
    };
    std::atomic_thread_fence(std::memory_order_release);
    reinterpret_cast<Unaligned*>(to)->value = word;
#endif
}

/// Stores at most eight bytes after everything stored before: each byte once, and the last word whole.
/// Programs spin on these bytes, and clear them as soon as they appear.
[[gnu::always_inline]] inline void store_tail(std::byte* to, const std::byte* from, std::size_t size) {
    const auto store = [&]<class Word>(Word) {
        if ((size & sizeof(Word)) == 0)
            return;
        Word word;
        std::memcpy(&word, from, sizeof word);
        store_releasing(to, word);
        to += sizeof word;
        from += sizeof word;
    };
    if (size == sizeof(Tail)) [[likely]]
        return store(std::uint64_t{});
    store(std::uint8_t{});
    store(std::uint16_t{});
    store(std::uint32_t{});
}

constexpr std::uint32_t body_length(std::uint32_t length) {
    return length - std::min<std::uint32_t>(length, sizeof(Tail));
}

/// Copies a whole message, the tail last.
[[gnu::always_inline]] inline void place(std::byte* to, const std::byte* from, std::uint32_t length) {
    const std::uint32_t body = body_length(length);
    if (body != 0)
        std::memcpy(to, from, body);
    store_tail(to + body, from + body, length - body);
}

/// A message on its way into a buffer, piece by piece. Its tail is kept back until the end.
struct Placement {
    Buffer buffer;
    std::uint32_t length = 0;
    std::uint32_t done = 0;
    Tail tail{};

    /// Where the next bytes go; empty on a violation. The caller adds what it has stored to `done`.
    [[nodiscard]] Bytes next(const Protection& protection);
    /// Publishes the tail; false on a violation.
    [[nodiscard]] bool finish(const Protection& protection) const;
    /// Places all of a message that is in one piece.
    [[nodiscard]] bool fill(const Protection& protection, ConstBytes message);
};

} // namespace dapl::soft
