#include "provider_soft/memory/keys.hpp"

#include "dapl/trust/random.hpp"

#include <algorithm>
#include <utility>

namespace dapl::soft {

std::uint32_t random_word() noexcept {
    std::uint32_t word = 0;
    while (word == 0)
        word = trust::random_value<std::uint32_t>();
    return word;
}

KeyTable::KeyTable() {
    grow(64);
}

void KeyTable::grow(std::uint32_t size) {
    Places* places = all_places_.emplace_back(std::make_unique<Places[]>(size)).get();
    // Keys that differ in their low bits still differ with one bit more.
    for (Key& key : keys_)
        if (key.issued != 0)
            places[key.issued & (size - 1)].store(&key, std::memory_order_relaxed);
    places_.store(places, std::memory_order_release);
    mask_.store(size - 1, std::memory_order_release);
}

Key& KeyTable::reserve() {
    const std::lock_guard lock(mutex_);
    if (first_free_ != nullptr)
        return *std::exchange(first_free_, first_free_->next_free);
    // At most half full, so that two draws find a free place on average.
    if (const std::uint32_t size = mask_ + 1; 2 * (keys_.size() + 1) > size)
        grow(2 * size);
    return keys_.emplace_back();
}

void KeyTable::unreserve(Key& key) noexcept {
    const std::lock_guard lock(mutex_);
    key.next_free = std::exchange(first_free_, &key);
}

void KeyTable::insert(Key& key, const Permission& permission) noexcept {
    for (;;) {
        const std::uint32_t value = random_word();
        const std::lock_guard lock(mutex_);
        Places& place = places_.load()[value & mask_];
        if (place.load() != nullptr)
            continue;
        static_cast<Permission&>(key) = permission;
        key.issued = value;
        key.users = 0;
        key.value = value;
        place = &key;
        return;
    }
}

std::uint64_t KeyTable::remove(Key& key) noexcept {
    const std::lock_guard lock(mutex_);
    key.invalidate(key.issued);
    places_.load()[std::exchange(key.issued, 0) & mask_] = nullptr;
    return key.users.load();
}

std::uint32_t KeyTable::invalidate_next(std::size_t& next,
                                        const std::function<bool(const Permission&)>& matches) noexcept {
    const std::lock_guard lock(mutex_);
    while (next < keys_.size()) {
        if (Key& key = keys_[next++]; key.issued != 0 && key.value == key.issued && matches(key)) {
            key.invalidate(key.issued);
            return key.issued;
        }
    }
    return 0;
}

/// With the mutex, this also finds a key that a look-up missed because the table was growing.
Key* KeyTable::find_for_new_user(std::uint32_t value, std::uint64_t user) const noexcept {
    const std::lock_guard lock(mutex_);
    Key* key = places_.load()[value & mask_];
    if (key == nullptr || key->value != value)
        return nullptr;
    key->users |= user;
    return key;
}

Segment Buffer::from(std::uint32_t offset) const {
    for (const Segment& segment : list()) {
        if (offset < segment.length)
            return {segment.address + offset, segment.length - offset, segment.key};
        offset -= segment.length;
    }
    return {};
}

Violation Protection::violation(const Segment& segment, std::uint32_t access) const {
    namespace right = transport::access;
    const Key* key = keys->find(segment.key, user);
    if (key == nullptr || !is_ours(*key))
        return Violation::key;
    if (!within(key->base, key->length, segment.address, segment.length))
        return Violation::bounds;
    return access == right::remote_read     ? Violation::read_right
           : access == right::remote_atomic ? Violation::atomic_right
                                            : Violation::write_right;
}

bool Protection::allows(const Buffer& buffer) const {
    return std::ranges::all_of(buffer.list(), [&](const Segment& segment) {
        return segment.length == 0 || key_for(segment, buffer.access) != nullptr;
    });
}

Bytes Protection::piece(const Buffer& buffer, std::uint32_t offset) const {
    const Segment rest = buffer.from(offset);
    return rest.length == 0 || key_for(rest, buffer.access) == nullptr
               ? Bytes()
               : Bytes(reinterpret_cast<std::byte*>(rest.address), rest.length);
}

} // namespace dapl::soft
