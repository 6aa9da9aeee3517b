#include "provider_soft/keys.hpp"

#include <cerrno>
#include <chrono>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace dapl::soft {

std::uint32_t random_word() noexcept {
    for (;;) {
        std::uint32_t word = 0;
        // Without the kernel's generator, the clock's scrambled low bits are the best there is.
        if (syscall(SYS_getrandom, &word, sizeof word, GRND_NONBLOCK) != sizeof word) {
            const auto now =
                static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
            word = static_cast<std::uint32_t>(now * 0x9E3779B97F4A7C15 >> 32);
        }
        if (word != 0)
            return word;
    }
}

void KeyTable::reserve() {
    // At most half full, so that two draws find a free entry on average.
    if (2 * (reserved_ + 1) > entries_.size()) {
        // Keys that differ in their low bits still differ with one bit more.
        std::vector<Key> larger(2 * entries_.size());
        const auto mask = static_cast<std::uint32_t>(larger.size() - 1);
        for (const Key& key : entries_)
            if (key.value != 0)
                larger[key.value & mask] = key;
        entries_ = std::move(larger);
        mask_ = mask;
    }
    ++reserved_;
}

std::uint32_t KeyTable::insert(Key key) noexcept {
    do
        key.value = random_word();
    while (entries_[key.value & mask_].value != 0);
    entries_[key.value & mask_] = key;
    return key.value;
}

Bytes Placement::next(const Protection& protection) {
    const std::uint32_t body = body_length(length);
    if (done >= body)
        return Bytes(tail).subspan(done - body, length - done);
    const Bytes piece = protection.piece(buffer, done);
    return piece.first(std::min<std::size_t>(piece.size(), body - done));
}

bool Placement::finish(const Protection& protection) const {
    const std::uint32_t body = body_length(length);
    for (std::uint32_t offset = body; offset < length;) {
        const Bytes piece = protection.piece(buffer, offset);
        if (piece.empty())
            return false;
        const std::size_t size = std::min<std::size_t>(piece.size(), length - offset);
        store_tail(piece.data(), &tail[offset - body], size);
        offset += static_cast<std::uint32_t>(size);
    }
    return true;
}

bool Placement::fill(const Protection& protection, ConstBytes message) {
    while (!message.empty()) {
        const Bytes piece = next(protection);
        if (piece.empty())
            return false;
        const std::size_t size = std::min(piece.size(), message.size());
        std::memcpy(piece.data(), message.data(), size);
        message = message.subspan(size);
        done += static_cast<std::uint32_t>(size);
    }
    return finish(protection);
}

} // namespace dapl::soft
