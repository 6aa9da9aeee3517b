// A connected or datagram queue pair, as the threads that make progress see it.
#pragma once

#include "provider_soft/tunables.hpp"

#include <algorithm>

namespace dapl::soft {

class CompletionQueue;

enum class Activity : std::uint8_t {
    idle,
    worked,
    unfinished, ///< There is more to do at once: the visit's budget was spent, or a doorbell is owed.
};

/// On whose behalf a queue pair is served.
enum class Pace : std::uint8_t {
    polling,   ///< It is hot and will be served again soon, so work may be put off.
    flushing,  ///< Nothing may be left for later.
    by_helper, ///< The same, and the program is not polling it.
};

/// The bytes that may still be moved in one direction.
class Budget {
public:
    void spend(std::size_t bytes) {
        left_ -= static_cast<std::uint32_t>(std::min<std::size_t>(left_, bytes + tunable::frame_cost));
    }
    [[nodiscard]] bool is_spent() const { return left_ == 0; }
    [[nodiscard]] std::uint32_t left() const { return left_; }

private:
    std::uint32_t left_ = tunable::work_quantum;
};

/// One call's turn at the links. However many it serves, they share these budgets.
struct Visit {
    [[nodiscard]] bool is_spent() const { return in.is_spent() || out.is_spent(); }

    Pace pace;
    CompletionQueue* polled = nullptr; ///< The queue that the call polls, and whose lock it holds.
    Budget in{};
    Budget out{};
};

/// What a link that has been quiet tells its poller.
struct Outlook {
    bool awaits_peer = false; ///< Something has been sent or begun that the peer has yet to deal with.
    bool peer_shares_core = false;
};

/// Thread safety: unless a member says otherwise it needs the lock of the queue pair's slot.
class Served {
public:
    /// Moves what can be moved in both directions, and hands the completions to their queues.
    virtual Activity serve(Visit& visit) noexcept = 0;
    /// Whether it has traffic that no socket shows. It needs no lock, and changes nothing.
    [[nodiscard]] virtual bool has_waiting_traffic() const noexcept { return false; }
    /// Grows with each of the peer's requests that is carried out.
    [[nodiscard]] virtual std::uint32_t arrivals() const noexcept = 0;

    /// The queue `polled` has been polled for this long without traffic here, so what was put off is due.
    virtual Outlook on_quiet(Clock::duration /*quiet*/, const CompletionQueue* /*polled*/) noexcept {
        return {};
    }
    /// After `on_rest`, the peer must announce its next traffic. `on_wake` only says that some is near.
    virtual void on_rest() noexcept {}
    virtual void on_wake() noexcept {}
    /// It rests, and its poller has time to spare. It fetches what its next message will touch.
    virtual void warm() const noexcept {}
    /// The epoll events of its socket that are to end its rest.
    [[nodiscard]] virtual std::uint32_t awaited_events() const noexcept = 0;
    /// Its doorbell is readable. False if that is for the last time.
    virtual bool on_doorbell() noexcept { return false; }
    /// The check that it asked for is due. Says whether it wants another.
    virtual bool on_watchdog() noexcept { return false; }
    /// A key has been withdrawn. It is called again until it says that the peer is not using the key either.
    virtual bool on_withdrawn(std::uint32_t /*key*/) noexcept { return true; }
    /// The peer may no longer use any key without asking. A copy that it has begun goes on.
    virtual void revoke_grants() noexcept {}
    /// The process is about to end. It is called again until it says that the peer has all that it is owed.
    virtual bool on_exit() noexcept { return true; }

protected:
    ~Served() = default;
};

} // namespace dapl::soft
