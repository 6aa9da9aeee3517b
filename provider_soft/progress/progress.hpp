// What stands in for an adapter's processor: it sees to it that every link of one IA is served.
//
// A thread that polls serves the hot links of its queue itself, and never has to ask the helper. The
// helper thread has one duty, which is to serve traffic that waits. It learns of that from its tick, or from
// a peer's doorbell or socket.
//
// A link is attended while the program sleeps on one of its queues, or has shown that it does not poll. Such
// a link rests whenever it has been served, so that each message wakes the helper. Any other is left hot.
#pragma once

#include "dapl/support/thread.hpp"
#include "dapl/support/unique_fd.hpp"
#include "provider_soft/progress/duty.hpp"
#include "provider_soft/progress/qp_table.hpp"

#include <mutex>

namespace dapl::soft {

/// Thread safety: any thread may call any member, with the locks that its comment names.
class Progress {
public:
    Progress(ReadySet& ready, Clock::duration tick, Clock::duration watchdog_period);
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress();

    QpTable& queue_pairs() { return queue_pairs_; }
    /// Starts the helper, unless it runs already. Needs the control mutex.
    void start();
    [[nodiscard]] bool has_started() const { return helper_.joinable(); }

    // ---- These need the slot's lock.

    /// One of the two descriptors is -1. These two need the control mutex too.
    void attach(QpSlot& slot, Served& served, int socket, int doorbell);
    void detach(QpSlot& slot) noexcept;

    /// The pace for a post, which `after_post` must follow. A link that rests unattended becomes hot.
    [[nodiscard]] Pace before_post(QpSlot& slot) noexcept {
        return slot.resting && !heat_unless_attended(slot) ? Pace::flushing : Pace::polling;
    }
    void after_post(QpSlot& slot, Activity activity) noexcept {
        slot.active = true;
        if (slot.resting && activity == Activity::unfinished)
            summon(slot);
    }
    /// Serves the link, and leaves it resting if it is attended and hot if not.
    Activity tend(QpSlot& slot, Visit& visit) noexcept;
    /// Serves the link until nothing is put off, and lets it rest unless the result is `unfinished`.
    Activity rest(QpSlot& slot, Visit& visit) noexcept;
    /// Has epoll report the link's socket, if it has one.
    void watch_socket(QpSlot& slot) noexcept;
    void unwatch_socket(QpSlot& slot) noexcept;
    void set_awaiting(QpSlot& slot, bool awaiting) noexcept {
        if (slot.awaiting.load(std::memory_order_relaxed) == awaiting)
            return;
        slot.awaiting.store(awaiting, std::memory_order_relaxed);
        awaiting_links_.fetch_add(awaiting ? 1 : -1, std::memory_order_relaxed);
    }
    /// Asks for Served::on_watchdog.
    void start_watchdog(QpSlot& slot) noexcept;

    // ---- These need no lock.

    /// Announces work that has arisen on this side, as a peer announces its own.
    void schedule(QpSlot& slot) noexcept;
    /// Has the helper serve the link now.
    void summon(QpSlot& slot) noexcept;

    /// A completion queue begins or ceases to have somebody who waits for its notification.
    void add_listener() noexcept;
    void remove_listener() noexcept;
    /// Records the highest use since the last tick. In a race a lower one may win, until the next call.
    void note_use(Duty::Use use) noexcept {
        if (use_.load(std::memory_order_relaxed) < use) [[unlikely]]
            use_.store(use, std::memory_order_relaxed);
    }
    /// The program waits for its peers by polling, so neither they nor the helper need stand in for it.
    void note_caller_waiting() noexcept {
        if (has_lapsed_.load(std::memory_order_relaxed)) [[unlikely]]
            trust_caller();
    }
    /// An endpoint lacks DAT_IB_LATE_PLACEMENT, so the program may poll and yet wait by spinning on memory.
    void note_may_spin_on_memory() noexcept { may_spin_on_memory_ = true; }
    /// A peer's one-sided request has had to be served by the helper.
    void note_absence() noexcept { ready_.absent.store(1, std::memory_order_relaxed); }

    [[nodiscard]] bool has_awaiting_links() const {
        return awaiting_links_.load(std::memory_order_relaxed) != 0;
    }
    [[nodiscard]] bool has_watched_sockets() const {
        return watched_sockets_.load(std::memory_order_acquire) != 0;
    }
    /// Puts the queue pairs whose watched sockets have events in the ready set.
    void poll_sockets() noexcept;

private:
    /// The helper's epoll set names the doorbells by their slots, and its other two entries like this.
    static constexpr std::uint32_t wake_entry = ReadySet::capacity;
    static constexpr std::uint32_t sockets_entry = ReadySet::capacity + 1;

    [[nodiscard]] bool is_attended(const QpSlot& slot) const noexcept;
    bool heat_unless_attended(QpSlot& slot) noexcept;
    void trust_caller() noexcept;
    void wake_helper() noexcept;
    bool note_unwatched(QpSlot& slot) noexcept;
    QpSlot& take_socket_event(std::uint32_t index, std::uint32_t events) noexcept;
    /// Makes a change to the duty or the listeners, and tells everyone what follows from it.
    template <class Change>
    void change_duty(const Change& change) noexcept {
        const std::lock_guard lock(mutex_);
        change();
        publish_duty();
    }
    void publish_duty() noexcept;

    // helper.cpp
    void run_helper() noexcept;
    bool sleep(std::optional<Clock::time_point> until) noexcept;
    void answer_doorbell(QpSlot& slot) noexcept;
    void look(QpSlot& slot) noexcept;
    void tick(Clock::time_point now) noexcept;
    bool serve_summoned() noexcept;
    void serve_waiting(QpSlot& slot) noexcept;
    void run_watchdog() noexcept;

    ReadySet& ready_;
    QpTable queue_pairs_;
    std::atomic<Duty::State> state_{Duty::State::dormant}; ///< That of `duty_`.
    std::atomic<std::uint32_t> watched_sockets_{0};
    std::atomic<Duty::Use> use_{Duty::Use::none};
    /// The helper has had to serve a link since the program was last seen waiting. `waits_seen_` counts
    /// those sightings, so that each link's count of lapses can start again after one.
    std::atomic<bool> has_lapsed_{false};
    std::atomic<std::uint32_t> waits_seen_{0};

    alignas(cache_line) std::atomic<bool> watchdog_wanted_{false};
    std::atomic<int> awaiting_links_{0};
    std::atomic<bool> may_spin_on_memory_{false};
    std::atomic<bool> wake_pending_{false};
    std::atomic<bool> stopping_{false};
    /// It guards the next four members, and keeps a slot's `served` and descriptors for a look without the
    /// slot's lock. Nothing is locked under it.
    std::mutex mutex_;
    Duty duty_;
    std::uint32_t listeners_ = 0;
    std::uint32_t sockets_attached_ = 0;
    bool helper_watches_sockets_ = false;
    const Clock::duration watchdog_period_;
    UniqueFd sockets_; ///< An epoll set of the watched sockets, which pollers ask too.
    UniqueFd alarms_;  ///< The epoll set in which the helper sleeps.
    UniqueFd wake_;
    Thread helper_;
};

} // namespace dapl::soft
