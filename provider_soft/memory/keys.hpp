// Memory protection: the table of keys, and the checks that a queue pair makes against it.
#pragma once

#include "dapl/support/spin_lock.hpp"
#include "dapl/transport/work.hpp"
#include "provider_soft/wire.hpp"

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace dapl::soft {

using transport::Segment;
class SharedRegion;

/// Beside the rights of transport::access. Every region has it, and no window does.
constexpr std::uint32_t local_use = 0x100;
/// Marks a key of GPU memory (see gpu/domain.hpp).
constexpr std::uint32_t gpu_memory = 0x200;
/// Marks a key that dies when its memory is unmapped (see unmapping.hpp).
constexpr std::uint32_t watched_memory = 0x400;

/// Unpredictable, and never zero.
std::uint32_t random_word() noexcept;

/// Whether [address, address + length) lies within [base, base + size).
constexpr bool within(std::uint64_t base, std::uint64_t size, std::uint64_t address, std::uint64_t length) {
    return length <= size && address - base <= size - length;
}

/// What a key allows.
struct Permission {
    [[nodiscard]] bool is_on_gpu() const { return (access & gpu_memory) != 0; }

    std::uint32_t access = 0;
    std::uint32_t only_qp = 0; ///< For a window of one queue pair, its number.
    std::uint64_t base = 0;
    std::uint64_t length = 0;
    const void* domain = nullptr;
    SharedRegion* shared = nullptr; ///< Set if peers can map the memory.
};

/// The entry of one region or window.
struct alignas(cache_line) Key : Permission {
    /// Makes every look-up of `current` fail: its complement belongs at another place in the table.
    void invalidate(std::uint32_t current) { value.store(~current); }

    std::atomic<std::uint32_t> value{0};
    std::uint32_t issued = 0; ///< Zero while it is not in the table.
    /// The queue pairs that have used it, each as the bit of its slot (see QpSlot::bit).
    std::atomic<std::uint64_t> users{0};
    Key* next_free = nullptr;
};

/// Keys are random, and drawn until one falls on a free place, so a look-up is a single probe.
///
/// Thread safety: any thread may call any member. A look-up takes no lock, and so nothing that it can reach
/// is freed before the table is. A queue pair uses a key only under its own lock, and first enters itself
/// among the key's users. Whoever removes a key then takes each user's lock once, after which the key is out
/// of use and its entry may be filled again.
class KeyTable {
public:
    KeyTable();

    /// Sets an entry aside, so that `insert` cannot fail.
    Key& reserve();
    void unreserve(Key& key) noexcept;
    void insert(Key& key, const Permission& permission) noexcept;
    /// Gives the key's users.
    std::uint64_t remove(Key& key) noexcept;
    /// Invalidates the next valid key that `matches`, from the entry `next` on. Gives it, or zero at the end.
    std::uint32_t invalidate_next(std::size_t& next,
                                  const std::function<bool(const Permission&)>& matches) noexcept;

    /// Null unless the key is valid. Needs the lock of the queue pair that `user` stands for.
    [[nodiscard, gnu::always_inline]] Key* find(std::uint32_t value, std::uint64_t user) const {
        Key* key = find_used(value, user);
        return key != nullptr ? key : find_for_new_user(value, user);
    }
    /// The same without a call. It misses a key that the user has not used before.
    [[nodiscard, gnu::always_inline]] Key* find_used(std::uint32_t value, std::uint64_t user) const {
        // The mask is stored after the places, so it never exceeds those that are loaded after it.
        const std::uint32_t mask = mask_.load(std::memory_order_acquire);
        Key* key = places_.load(std::memory_order_acquire)[value & mask].load(std::memory_order_acquire);
        // These accesses and those of `remove` are sequentially consistent, so either the last one here
        // finds the key invalid, or `remove` finds this user.
        if (key == nullptr || (key->users.load() & user) == 0 || key->value.load() != value) [[unlikely]]
            return nullptr;
        return key;
    }

private:
    using Places = std::atomic<Key*>;

    [[gnu::cold]] Key* find_for_new_user(std::uint32_t value, std::uint64_t user) const noexcept;
    void grow(std::uint32_t size);

    std::atomic<Places*> places_{nullptr};
    std::atomic<std::uint32_t> mask_{0};

    alignas(cache_line) mutable std::mutex mutex_;
    std::vector<std::unique_ptr<Places[]>> all_places_;
    std::deque<Key> keys_;
    Key* first_free_ = nullptr;
};

/// A list of segments, and the rights that its use needs.
struct Buffer {
    const Segment* segments = nullptr;
    std::uint32_t count = 0;
    std::uint32_t access = 0;

    [[nodiscard]] std::span<const Segment> list() const { return {segments, count}; }
    /// The rest of the segment in which the byte at `offset` lies; empty beyond the end.
    [[nodiscard]] Segment from(std::uint32_t offset) const;
};

/// The memory that one queue pair may touch. Every piece is checked just before it is used, so a key that
/// has been withdrawn takes effect at once, even in the middle of a message. It needs the queue pair's lock.
struct Protection {
    const KeyTable* keys;
    const void* domain;
    std::uint64_t user;
    std::uint32_t qp_number;

    /// Null if the access is not allowed.
    [[nodiscard, gnu::always_inline]] Key* key_for(const Segment& segment, std::uint32_t access) const {
        return if_allowed(keys->find(segment.key, user), segment, access);
    }
    /// For the short paths, which leave the first use of a key to the others.
    [[nodiscard, gnu::always_inline]] Key* used_key_for(const Segment& segment, std::uint32_t access) const {
        return if_allowed(keys->find_used(segment.key, user), segment, access);
    }
    [[nodiscard, gnu::always_inline]] Key* if_allowed(Key* key, const Segment& segment,
                                                      std::uint32_t access) const {
        // Only a window is bound to one queue pair, and none has the right of local use.
        if (key == nullptr || !((access & local_use) != 0 ? key->domain == domain : is_ours(*key)) ||
            (key->access & access) != access ||
            !within(key->base, key->length, segment.address, segment.length)) [[unlikely]]
            return nullptr;
        return key;
    }

    [[nodiscard, gnu::always_inline]] bool is_ours(const Key& key) const {
        return key.domain == domain && (key.only_qp == 0 || key.only_qp == qp_number);
    }

    /// Why `key_for` has refused an access.
    [[nodiscard]] Violation violation(const Segment& segment, std::uint32_t access) const;
    [[nodiscard]] bool allows(const Buffer& buffer) const;
    /// The contiguous memory from `offset` on; empty if that is not allowed or beyond the end.
    [[nodiscard]] Bytes piece(const Buffer& buffer, std::uint32_t offset) const;
};

} // namespace dapl::soft
