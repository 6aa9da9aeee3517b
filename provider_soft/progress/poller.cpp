#include "provider_soft/progress/poller.hpp"

#include "dapl/support/courtesy.hpp"
#include "provider_soft/queues/completion_queue.hpp"

#include <span>
#include <utility>

namespace dapl::soft {

void Poller::add(QpSlot& slot) noexcept {
    const bool alone = members_++ == 0;
    mask_ = (alone ? 0 : mask_) | slot.bit.mask();
    first_ = alone ? slot.index : std::min(first_, slot.index);
    end_ = alone ? slot.index + 1 : std::max(end_, slot.index + 1);
    only_ = end_ - first_ == 1 ? &slot : nullptr;
}

/// Says whether any link had traffic. Unless `all` are wanted it stops at the first completion, so that the
/// consumer deals with each message while that is in the cache. The next scan begins after the link at which
/// this one stopped, or else after the first that had traffic, so each has its turn at an SRQ's buffers.
[[gnu::noinline]] bool Poller::scan(Visit& visit, bool all) noexcept {
    bool found = false;
    const auto serve = [&](QpSlot& slot) {
        if (!slot.belongs_to(&cq_) || !visit_link(slot, visit))
            return true;
        const bool stops = visit.is_spent() || (!all && !cq_.batch.empty());
        if (!std::exchange(found, true) || stops)
            resume_ = slot.index + 1;
        return !stops;
    };
    const std::uint32_t start = std::exchange(resume_, 0);
    if (start != 0 && !queue_pairs_.for_each_ready(start, end_, mask_, serve))
        return true;
    if (progress_.has_watched_sockets())
        poll_sockets();
    queue_pairs_.for_each_ready(first_, end_, mask_, serve);
    return found;
}

[[gnu::noinline]] Activity Poller::serve_socket(QpSlot& slot, Visit& visit) noexcept {
    if (slot.is_left_to_epoll())
        return Activity::idle;
    count_system_call();
    const Activity activity = slot.serve(visit);
    if (hot_sockets_ > tunable::sockets_read_blindly && activity != Activity::unfinished)
        progress_.watch_socket(slot);
    return activity;
}

void Poller::hand_over() noexcept {
    polls_in_vain_ = 0;
    Visit visit{Pace::flushing};
    queue_pairs_.for_each_ready(first_, end_, mask_, [&](QpSlot& slot) {
        if (!slot.belongs_to(&cq_))
            return true;
        const std::lock_guard lock(slot.lock);
        progress_.tend(slot, visit);
        return true;
    });
}

[[gnu::noinline]] void Poller::poll_sockets() noexcept {
    if (hot_rings_ != 0 && Clock::now() < next_socket_poll_)
        return;
    progress_.poll_sockets();
    count_system_call();
    if (hot_rings_ != 0)
        next_socket_poll_ = Clock::now() + tunable::socket_poll_period;
}

[[gnu::noinline]] bool Poller::review(Visit& visit) noexcept {
    const Clock::time_point now = Clock::now();
    const Clock::duration elapsed = now - std::exchange(last_review_, now);
    const Clock::duration spun =
        std::min<Clock::duration>(elapsed, std::exchange(polls_, 0) * tunable::longest_idle_poll);
    progress_.note_use(Duty::Use::many_polls);
    const bool in_vain = std::exchange(finds_, 0) < tunable::finds_per_review;

    // A program may poll one queue while it waits for what a peer does through the links of another.
    Outlook outlook;
    std::uint32_t rings = 0;
    std::uint32_t sockets = 0;
    const auto review_one = [&](QpSlot& slot) {
        const bool own = slot.belongs_to(&cq_);
        if (!own && (slot.is_polled_by_another_thread() || visit.is_spent()))
            return true;
        if (!own && visit_link(slot, visit))
            next_stranger_ = slot.index + 1;
        if (const std::unique_lock lock(slot.lock, std::try_to_lock); lock && !slot.resting) {
            ++(slot.socket >= 0 ? sockets : rings);
            // For a ring only time spent polling counts, so that our own pause never rings the peer's
            // doorbell.
            const Outlook link = review_link(slot, visit, slot.socket >= 0 ? elapsed : spun);
            outlook = {outlook.awaits_peer || link.awaits_peer,
                       outlook.peer_shares_core || link.peer_shares_core};
        }
        return true;
    };
    const std::uint32_t start = next_stranger_;
    queue_pairs_.for_each_ready(start, queue_pairs_.words() * ReadySet::word_bits, ~std::uint64_t{0},
                                review_one);
    queue_pairs_.for_each_ready(0, start, ~std::uint64_t{0}, review_one);
    hot_rings_ = rings;
    hot_sockets_ = sockets;

    Courtesy& thread = courtesy();
    credit_ = period_ = thread.is_crowded() ? tunable::crowded_review_period : tunable::review_period;
    const bool worked = std::exchange(worked_, false);
    const Clock::duration idle_before = std::exchange(idle_, worked ? Clock::duration() : idle_ + spun);
    const bool resting_links_await = progress_.has_awaiting_links();
    if (const auto period = tunable::stuck_time * (1 + (end_ - first_) / tunable::slots_per_stuck_time);
        resting_links_await && idle_ / period > idle_before / period)
        review_resting(idle_);
    unprompted_ = worked || outlook.awaits_peer || resting_links_await ? 0 : unprompted_ + 1;
    if (unprompted_ >= tunable::reviews_that_show_waiting)
        progress_.note_caller_waiting();
    if (worked)
        thread.on_work();
    else
        warm_one();
    if (outlook.peer_shares_core)
        shares_core_until_ = now + tunable::shared_core_life;
    // A thread whose polls lie far apart is working in between, so that time does not count.
    return in_vain &&
           thread.on_idle(worked || spun != elapsed ? Clock::duration() : spun, now < shares_core_until_);
}

/// An attended link rests while it awaits its peer, and may be stuck like any other.
void Poller::review_resting(Clock::duration quiet) noexcept {
    for (std::uint32_t index = first_; index < end_; ++index) {
        QpSlot& slot = queue_pairs_.at(index);
        if (!slot.awaiting.load(std::memory_order_relaxed) || !slot.belongs_to(&cq_))
            continue;
        if (const std::unique_lock lock(slot.lock, std::try_to_lock); lock && slot.served != nullptr)
            slot.served->on_quiet(quiet, &cq_);
    }
}

Outlook Poller::review_link(QpSlot& slot, Visit& visit, Clock::duration time) noexcept {
    if (std::exchange(slot.active, false)) {
        worked_ = true;
        slot.quiet = {};
        slot.has_rung = false;
        if (hot_sockets_ <= tunable::sockets_read_blindly)
            progress_.unwatch_socket(slot);
        return {};
    }
    slot.quiet += time;
    const Outlook outlook = slot.served->on_quiet(slot.quiet, &cq_);
    if (slot.socket >= 0
            ? hot_sockets_ > tunable::sockets_never_resting && slot.quiet >= tunable::socket_rest_time
            : hot_rings_ > tunable::rings_never_resting && slot.quiet >= tunable::ring_rest_time) {
        progress_.rest(slot, visit);
        if (const std::span known(rested_.data(), std::min<std::size_t>(rests_, rested_.size()));
            std::ranges::find(known, &slot) == known.end())
            rested_[rests_++ % rested_.size()] = &slot;
    }
    return outlook;
}

void Poller::warm_one() noexcept {
    if (rests_ == 0)
        return;
    QpSlot& slot = *rested_[next_to_warm_++ % std::min<std::size_t>(rests_, rested_.size())];
    if (!slot.belongs_to(&cq_) || slot.bit.is_set() || slot.is_polled_by_another_thread())
        return;
    if (const std::unique_lock lock(slot.lock, std::try_to_lock); lock && slot.served != nullptr)
        slot.served->warm();
}

} // namespace dapl::soft
