// The slots of an adapter's queue pairs, numbered like the bits of its ready set.
#pragma once

#include "dapl/support/spin_lock.hpp"
#include "provider_soft/progress/ready_set.hpp"
#include "provider_soft/progress/served.hpp"
#include "provider_soft/tunables.hpp"

#include <bit>
#include <memory>
#include <vector>

namespace dapl::soft {

class CompletionQueue;

/// A slot outlives its queue pair, so a thread that has found its number can always lock it and look.
///
/// The lock guards the queue pair and all that it owns. Under it a thread may take the lock of a completion
/// queue, a shared receive queue, the bulk pool or the key table, and never that of another slot.
struct alignas(line_pair) QpSlot {
    SpinLock lock;
    Served* served = nullptr;
    /// Its traffic must announce itself. Otherwise it is hot: its bit stays set, and polls look at it.
    bool resting = true;
    bool active = false;     ///< It has had traffic since a poller last reviewed it,
    Clock::duration quiet{}; ///< and else has been polled in vain for this long.
    bool has_rung = false;   ///< The peer's doorbell has been rung in this quiet spell.
    /// How often the helper has had to serve it while Progress::waits_seen_ had this value.
    std::uint32_t lapses = 0;
    std::uint32_t lapses_since = 0;

    // The rest is read without the lock, and seldom written.

    /// Its mask also stands for the slot among the users of a key, along with every 64th other slot.
    alignas(cache_line) ReadySet::Bit bit;
    /// Its two completion queues. They live for as long as `served` is set.
    std::array<std::atomic<const CompletionQueue*>, 2> queues{};
    /// The thread that last polled it, or zero. A tick of the helper that finds traffic waiting adds
    /// `overdue`, and each poll removes that.
    std::atomic<std::uintptr_t> visitor{0};
    static constexpr std::uintptr_t overdue = 1;
    std::atomic<std::uint32_t> watched_events{0}; ///< What epoll has been asked to report.
    std::uint32_t index = 0;
    /// These change with `served`. A socket carries the traffic, and a doorbell only wakes.
    int socket = -1;
    int doorbell = -1;
    std::atomic<bool> readable{false}; ///< Its socket may have input that no further edge will announce.
    std::atomic<bool> deferred{false}; ///< It has work in hand that no arrival may come to resume.
    std::atomic<bool> summoned{false}; ///< The helper is to serve it without waiting for a tick.
    std::atomic<bool> awaiting{false}; ///< It rests, with requests that its peer has yet to deal with.
    std::atomic<bool> wants_watchdog{false};

    [[nodiscard]] bool belongs_to(const CompletionQueue* cq) const {
        return queues[0].load(std::memory_order_relaxed) == cq ||
               queues[1].load(std::memory_order_relaxed) == cq;
    }
    /// It has nothing in hand, and epoll has yet to report its socket, so serving it would be in vain.
    [[nodiscard]] bool is_left_to_epoll() const {
        return watched_events != 0 && !readable && !deferred.load(std::memory_order_relaxed);
    }
    /// Needs the lock. An edge that is taken after `readable` has been cleared sets it again.
    Activity serve(Visit& visit) {
        if (readable.load(std::memory_order_relaxed))
            readable = false;
        const Activity activity = served->serve(visit);
        if (activity == Activity::unfinished && socket >= 0)
            readable = true;
        return activity;
    }
    [[nodiscard]] bool is_polled_by_another_thread() const {
        const std::uintptr_t thread = visitor.load(std::memory_order_relaxed) & ~overdue;
        return thread != 0 && thread != this_thread_id();
    }
};

/// Thread safety: `take` and `give_back` need the control mutex. Any thread may use the rest.
class QpTable {
public:
    explicit QpTable(ReadySet& ready) : ready_(ready) {}

    QpSlot& take();
    void give_back(QpSlot& slot) noexcept { free_.push_back(slot.index); }

    /// Each word of the ready set below this count has a slot for every bit.
    [[nodiscard]] std::uint32_t words() const { return words_.load(std::memory_order_acquire); }
    [[nodiscard]] QpSlot& at(std::uint32_t index) const {
        // The number may have come through epoll. This load is what orders the reads below after `take`.
        [[maybe_unused]] const std::uint32_t known = words();
        assert(index / ReadySet::word_bits < known);
        return blocks_[index / ReadySet::word_bits][index % ReadySet::word_bits];
    }

    /// Visits the slots from `first` up to `end` that are in the ready set and in `mask`, for as long as
    /// `visit` returns true. Says whether it always did.
    template <class Action>
    [[gnu::always_inline]] bool for_each_ready(std::uint32_t first, std::uint32_t end, std::uint64_t mask,
                                               const Action& visit) const {
        std::uint64_t from_first = ~std::uint64_t{0} << first % ReadySet::word_bits;
        for (std::uint32_t word = first / ReadySet::word_bits; word * ReadySet::word_bits < end; ++word) {
            for (std::uint64_t bits = ready_.words[word].load() & mask & from_first; bits != 0;
                 bits &= bits - 1) {
                const auto bit = static_cast<std::uint32_t>(std::countr_zero(bits));
                if (word * ReadySet::word_bits + bit >= end)
                    return true;
                if (!visit(blocks_[word][bit]))
                    return false;
            }
            from_first = ~std::uint64_t{0};
        }
        return true;
    }
    template <class Action>
    void for_each_ready(const Action& visit) const {
        for_each_ready(0, words() * ReadySet::word_bits, ~std::uint64_t{0}, [&](QpSlot& slot) {
            visit(slot);
            return true;
        });
    }
    template <class Action>
    void for_each_with_bit(std::uint64_t mask, const Action& visit) const {
        for (std::uint32_t word = 0, end = words(); word < end; ++word)
            for (std::uint64_t bits = mask; bits != 0; bits &= bits - 1)
                visit(blocks_[word][std::countr_zero(bits)]);
    }

private:
    static constexpr std::uint32_t most_words = ReadySet::capacity / ReadySet::word_bits;

    ReadySet& ready_;
    /// Room for all, of which only the pages in use are touched.
    std::unique_ptr<QpSlot*[]> blocks_ = std::make_unique_for_overwrite<QpSlot*[]>(most_words);
    std::atomic<std::uint32_t> words_{0};
    std::vector<std::unique_ptr<QpSlot[]>> owned_;
    std::vector<std::uint32_t> free_;
};

} // namespace dapl::soft
