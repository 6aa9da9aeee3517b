// Which of an adapter's queue pairs are polled. It lies in shared memory, and is part of the shared layout.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace dapl::soft {

/// Two cache lines of most processors, which fetch them in pairs, and one of the others.
constexpr std::size_t line_pair = 128;

/// A poll visits the queue pairs whose bits are set, and any other costs it nothing. A bit is only a hint to
/// look: a former peer that sets one for the slot's next queue pair does no harm, since each link says in its
/// own memory whether it must be woken (LinkEnd::Status::rests).
///
/// ShmLink::wake_peer sets a bit and then loads `armed`. Progress::publish_duty stores `armed`, and its
/// callers then scan the bits. All four are sequentially consistent, so one side sees the other.
struct ReadySet {
    static constexpr std::uint32_t capacity = 1 << 20;
    static constexpr std::uint32_t word_bits = 64;
    using Word = std::atomic<std::uint64_t>;

    /// One queue pair's place in the set.
    class Bit {
    public:
        Bit() = default;
        Bit(ReadySet& set, std::uint32_t index)
            : word_(&set.words[index % capacity / word_bits]), mask_(std::uint64_t{1} << index % word_bits) {}

        [[nodiscard]] std::uint64_t mask() const { return mask_; }
        [[nodiscard]] const Word* word() const { return word_; }
        [[nodiscard]] bool is_set() const { return (word_->load() & mask_) != 0; }
        void set() const { word_->fetch_or(mask_); }
        void clear() const { word_->fetch_and(~mask_); }

    private:
        Word* word_ = nullptr;
        std::uint64_t mask_ = 0;
    };

    /// Set while nobody may be scanning the bits. Whoever sets a bit must then ring that link's doorbell too.
    alignas(line_pair) std::atomic<std::uint32_t> armed;
    /// The consumer does not poll, so a peer does better to copy by itself than to send a request.
    std::atomic<std::uint32_t> absent;
    alignas(line_pair) std::array<Word, capacity / word_bits> words;
};

} // namespace dapl::soft
