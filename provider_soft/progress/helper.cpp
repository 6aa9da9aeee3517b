// The helper thread, which serves the traffic that waits for a program that does not poll.
#include "dapl/support/descriptor_state.hpp"
#include "dapl/support/event_fd.hpp"
#include "dapl/support/optional_calls.hpp"
#include "provider_soft/progress/epoll.hpp"
#include "provider_soft/progress/progress.hpp"

#include <sched.h>

namespace dapl::soft {
namespace {

/// The helper inherits the policy and the cores of a thread that may spin, and must be able to pre-empt that.
void outrank_spinners() {
    struct {
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t runtime, deadline, period;
    } attributes{};
    if (!may_call(OptionalCall::scheduling) ||
        syscall(SYS_sched_getattr, 0L, &attributes, sizeof attributes, 0L) != 0)
        return;
    const bool real_time = attributes.policy == SCHED_FIFO || attributes.policy == SCHED_RR;
    if (real_time)
        ++attributes.priority;
    else
        attributes.runtime = std::chrono::nanoseconds(tunable::helper_slice).count();
    if (syscall(SYS_sched_setattr, 0L, &attributes, 0L) == 0 || !real_time)
        return;
    // An ordinary thread still gets the share of the core that the kernel keeps from real-time ones.
    attributes.policy = SCHED_OTHER;
    attributes.priority = 0;
    syscall(SYS_sched_setattr, 0L, &attributes, 0L);
}

} // namespace

void Progress::run_helper() noexcept {
    outrank_spinners();
    SpinLock::decline_bias();
    std::optional<Clock::time_point> next_watchdog;
    for (std::optional<Clock::time_point> until; !stopping_;) {
        const bool woken = sleep(until);
        const Clock::time_point now = Clock::now();
        bool due = false;
        change_duty([&] {
            if (woken)
                duty_.on_wake(now);
            due = duty_.is_tick_due(now);
        });
        if (due)
            tick(now);
        const bool unfinished = serve_summoned();
        if (next_watchdog && now >= *next_watchdog) {
            next_watchdog.reset();
            run_watchdog();
        }
        if (watchdog_wanted_ && !next_watchdog)
            next_watchdog = now + watchdog_period_;
        change_duty([&] {
            if (unfinished)
                duty_.on_wake(now);
            until = unfinished ? now : duty_.next_tick();
        });
        if (next_watchdog && (!until || *next_watchdog < *until))
            until = next_watchdog;
    }
}

/// True if an event has woken it, and false if the time has come.
bool Progress::sleep(std::optional<Clock::time_point> until) noexcept {
    const long wait_ms =
        until ? std::max<long>(std::chrono::ceil<std::chrono::milliseconds>(*until - Clock::now()).count(), 0)
              : -1;
    bool woken = false;
    take_epoll_events(alarms_, wait_ms, [&](std::uint32_t entry, std::uint32_t /*events*/) {
        woken = true;
        if (entry == wake_entry) {
            clear_event_fd(wake_.get());
            wake_pending_ = false;
        } else if (entry == sockets_entry) {
            take_epoll_events(sockets_, 0, [this](std::uint32_t index, std::uint32_t events) {
                QpSlot& slot = take_socket_event(index, events);
                slot.summoned = true;
                slot.bit.set();
            });
        } else {
            answer_doorbell(queue_pairs_.at(entry));
        }
    });
    return woken;
}

void Progress::answer_doorbell(QpSlot& slot) noexcept {
    const std::lock_guard lock(slot.lock);
    // The event may be stale, from a queue pair that has left the slot.
    if (slot.doorbell < 0)
        return;
    if (!slot.served->on_doorbell())
        control_epoll(alarms_, EPOLL_CTL_DEL, slot.doorbell, 0, 0);
    slot.summoned = true;
    slot.bit.set();
}

/// Marks waiting traffic as overdue, and summons the link if no poll has removed that mark by the next tick.
/// It leaves the slot's lock alone, which is biased to the poller.
void Progress::look(QpSlot& slot) noexcept {
    const std::lock_guard lock(mutex_);
    if ((slot.visitor & QpSlot::overdue) != 0)
        slot.summoned = true;
    else if (slot.served == nullptr || slot.deferred || slot.served->has_waiting_traffic() ||
             (slot.socket >= 0 && !slot.is_left_to_epoll() && shows(slot.socket, POLLIN)))
        slot.visitor |= QpSlot::overdue;
}

void Progress::tick(Clock::time_point now) noexcept {
    if (has_watched_sockets())
        poll_sockets();
    const Duty::Use use = use_.exchange(Duty::Use::none);
    change_duty([&] { duty_.on_tick(now, use); });
    // Direct copies bypass the ring, so without this two polling peers would never clear `absent`.
    if (use == Duty::Use::many_polls && !may_spin_on_memory_)
        note_caller_waiting();
    if (state_ != Duty::State::dormant)
        return queue_pairs_.for_each_ready([this](QpSlot& slot) { look(slot); });
    queue_pairs_.for_each_ready([this](QpSlot& slot) {
        const std::lock_guard lock(slot.lock);
        if (Visit visit{Pace::by_helper}; rest(slot, visit) == Activity::unfinished)
            summon(slot);
    });
}

/// Says whether any has more to do.
bool Progress::serve_summoned() noexcept {
    bool unfinished = false;
    queue_pairs_.for_each_ready([&](QpSlot& slot) {
        if (!slot.summoned.load(std::memory_order_relaxed) || !slot.summoned.exchange(false))
            return;
        serve_waiting(slot);
        unfinished |= slot.summoned;
    });
    return unfinished;
}

void Progress::serve_waiting(QpSlot& slot) noexcept {
    const std::lock_guard lock(slot.lock);
    const bool was_polled = (slot.visitor.exchange(0) & ~QpSlot::overdue) != 0;
    const std::uint32_t before = slot.served != nullptr ? slot.served->arrivals() : 0;
    Visit visit{Pace::by_helper};
    Activity activity = tend(slot, visit);
    if (activity == Activity::idle)
        return;
    // A program that polls only for its own completions leaves its peer's requests to us all the same.
    if (slot.served->arrivals() != before || !was_polled) {
        const std::uint32_t earlier =
            std::exchange(slot.lapses_since, waits_seen_) == waits_seen_ ? slot.lapses : 0;
        slot.lapses = std::min(earlier + 1, tunable::lapses_for_attention);
        if (slot.lapses == tunable::lapses_for_attention) {
            change_duty([this] { duty_.on_evidence(Clock::now()); });
            if (!slot.resting && activity != Activity::unfinished)
                activity = rest(slot, visit);
        }
        has_lapsed_ = true;
    }
    if (activity == Activity::unfinished)
        slot.summoned = true;
}

void Progress::run_watchdog() noexcept {
    watchdog_wanted_ = false;
    queue_pairs_.for_each_with_bit(~std::uint64_t{0}, [this](QpSlot& slot) {
        if (!slot.wants_watchdog)
            return;
        const std::lock_guard lock(slot.lock);
        slot.wants_watchdog = slot.served != nullptr && slot.served->on_watchdog();
        if (slot.wants_watchdog)
            watchdog_wanted_ = true;
    });
}

} // namespace dapl::soft
