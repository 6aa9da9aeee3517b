// The consumer's share of progress: what a poll of one completion queue does for the links.
#pragma once

#include "provider_soft/progress/progress.hpp"

namespace dapl::soft {

/// A poll serves the ready queue pairs of its queue by turns. Every few microseconds one also reviews them:
/// it flushes and rests quiet links, serves those that no other thread polls, and decides on a yield.
///
/// Thread safety: it needs the lock of its completion queue's owner, as transport::Cq has it.
class Poller {
public:
    Poller(Progress& progress, CompletionQueue& cq)
        : progress_(progress), queue_pairs_(progress.queue_pairs()), cq_(cq) {}

    /// Each is called once for each of a queue pair's two queues.
    void add(QpSlot& slot) noexcept;
    void remove() noexcept {
        if (--members_ == 0)
            only_ = nullptr;
    }

    /// Says whether the thread should yield.
    [[gnu::always_inline]] bool poll(bool all) noexcept {
        Visit visit{Pace::polling, &cq_};
        // Most queues have one queue pair, whose poll is a third shorter without the scan.
        const bool found = only_ != nullptr && !progress_.has_watched_sockets()
                               ? only_->bit.is_set() && visit_link(*only_, visit)
                               : scan(visit, all);
        ++polls_;
        ++polls_in_vain_;
        // A review would hold up the next message of an exchange, so it waits for a pause or for many of
        // them.
        if (found)
            credit_ = ++finds_ < tunable::finds_per_review ? period_ : 0;
        return --credit_ <= 0 && review(visit);
    }

    [[nodiscard]] bool has_one_member() const { return members_ == 1; }
    /// The poll has a completion to give, whichever thread has made it.
    [[gnu::always_inline]] void note_completion(bool is_receive) noexcept {
        worked_ = true;
        progress_.note_use(Duty::Use::completions);
        if (std::exchange(polls_in_vain_, 0) > tunable::polls_that_show_waiting && is_receive)
            progress_.note_caller_waiting();
    }
    /// Somebody is about to sleep on the queue, so its links go to rest.
    void hand_over() noexcept;

private:
    /// Says whether the link had traffic. One that another thread is serving is left to that.
    [[gnu::always_inline]] bool visit_link(QpSlot& slot, Visit& visit) noexcept {
        if (slot.visitor.load(std::memory_order_relaxed) != this_thread_id()) [[unlikely]]
            slot.visitor.store(this_thread_id(), std::memory_order_relaxed);
        if (!slot.lock.try_lock()) [[unlikely]] {
            // A program that has spun on its buffer polls while the helper is still completing the receive.
            --polls_in_vain_;
            return false;
        }
        const bool worked = (slot.resting       ? progress_.tend(slot, visit)
                             : slot.socket >= 0 ? serve_socket(slot, visit)
                                                : slot.served->serve(visit)) != Activity::idle;
        if (worked)
            slot.active = worked_ = true;
        --credit_;
        slot.lock.unlock();
        return worked;
    }

    void count_system_call() noexcept {
        credit_ -= tunable::socket_poll_cost;
        ++polls_;
    }
    Activity serve_socket(QpSlot& slot, Visit& visit) noexcept;
    bool scan(Visit& visit, bool all) noexcept;
    void poll_sockets() noexcept;
    bool review(Visit& visit) noexcept;
    void review_resting(Clock::duration quiet) noexcept;
    void warm_one() noexcept;
    Outlook review_link(QpSlot& slot, Visit& visit, Clock::duration time) noexcept;

    Progress& progress_;
    const QpTable& queue_pairs_;
    CompletionQueue& cq_;
    QpSlot* only_ = nullptr; ///< Null unless the range below is this one slot.
    /// The bits of a word, and the range of slots, in which this queue may have a queue pair.
    std::uint64_t mask_ = 0;
    std::uint32_t first_ = 0;
    std::uint32_t end_ = 0;
    std::uint32_t resume_ = 0; ///< The slot at which the next scan begins.
    std::int32_t period_ = tunable::review_period;
    std::int32_t credit_ = period_; ///< What is left of the period until the next review.
    std::uint32_t polls_ = 0;       ///< These three count from the last review.
    std::uint32_t finds_ = 0;
    bool worked_ = false;
    std::int64_t polls_in_vain_ = 0; ///< Since the last completion or sleep.
    std::uint32_t members_ = 0;
    /// How many links of each kind were hot at the last review.
    std::uint32_t hot_rings_ = 0;
    std::uint32_t hot_sockets_ = 0;
    std::uint32_t next_stranger_ = 0; ///< Where the look at the links of other queues goes on.
    Clock::duration idle_{};          ///< For how long it has polled in vain.
    std::uint32_t unprompted_ = 0; ///< Reviews in a row at which nothing had come, and no peer was awaited.
    Clock::time_point last_review_;
    Clock::time_point next_socket_poll_;
    Clock::time_point shares_core_until_;
    /// The links that it has last let rest, which are the likeliest to wake.
    std::uint32_t rests_ = 0;
    std::uint32_t next_to_warm_ = 0;
    std::array<QpSlot*, tunable::links_kept_warm> rested_;
};

} // namespace dapl::soft
