// The consumer notification object: one place to wait for many EVDs.
//
// A completion can trigger it only once somebody has polled that. A thread in dat_cno_wait polls the EVDs
// itself, and arms their queues only to sleep. A CNO with a descriptor or an agent must trigger while the
// consumer makes no call, so its queues stay armed and the control thread takes their notifications.
#pragma once

#include "dapl/core/ia.hpp"
#include "dapl/support/unique_fd.hpp"

namespace dapl::core {

/// Waits for the calls of a closed IA's agents, since the consumer frees their data next. The control mutex
/// is released meanwhile.
void await_agents(AgentCalls& calls);

/// What a CNO asks of an EVD with a completion queue. Each is called with that EVD's lock and no other, and
/// triggers the CNO if it finds a reason.
class CnoSource {
public:
    virtual void poll_for_cno() noexcept = 0;
    virtual void arm_for_cno() noexcept = 0;
    virtual void take_notification() noexcept = 0;
    /// The CNO may have stopped needing notifications.
    virtual void review_listeners() noexcept = 0;

protected:
    ~CnoSource() = default;
};

/// Thread safety: it has a lock of its own, which its members take for themselves. An EVD's lock comes before
/// that one, so the CNO lets go of its own to call a source.
class Cno final {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_CNO;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_CNO;

    /// With a descriptor, it is readable for as long as the CNO is triggered.
    Cno(Ia& ia, DAT_OS_WAIT_PROXY_AGENT agent, UniqueFd fd);

    /// Releases one waiter, or else the next wait, and calls an armed agent.
    void trigger(DAT_EVD_HANDLE evd) noexcept;
    /// Whether a sleeper or the control thread relies on the sources' notifications.
    [[nodiscard]] bool needs_notifications() const { return listeners_.load(std::memory_order_relaxed) != 0; }
    static DAT_RETURN wait(Header& header, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd, int cancel_state);
    /// Needs the lock.
    void release_waiters() noexcept;

    // These need the control mutex.

    /// An EVD without a completion queue has neither a source nor a descriptor.
    void attach(Header& evd, CnoSource* source, int notification_fd);
    /// If that was the last EVD and is being freed, everyone gets a NULL EVD.
    void detach(Header& evd, bool freed) noexcept;
    /// Clears the trigger, and gives the EVD that last caused one.
    DAT_EVD_HANDLE take_trigger();
    void set_agent(DAT_OS_WAIT_PROXY_AGENT agent);
    [[nodiscard]] DAT_CNO_PARAM describe();
    [[nodiscard]] bool in_use();
    [[nodiscard]] AgentCalls& agent_calls() const { return *agent_calls_; }

private:
    class Sleeper;

    struct Member {
        Header* evd;
        std::uint64_t serial;
        CnoSource* source;
        int notification_fd;
    };
    using Step = void (CnoSource::*)() noexcept;

    [[nodiscard]] SpinLock& lock() const { return header_of(*this).lock; }
    /// These two release the lock around each step, and stop once `done` holds. It must hold if the CNO has
    /// gone.
    template <class Done>
    void visit_sources(std::unique_lock<SpinLock>& held, Step step, const Done& done);
    template <class Done>
    void take_notifications(std::unique_lock<SpinLock>& held, const Done& done);
    void watch_sources(bool wanted);

    // These need the lock.
    void offer_trigger(DAT_EVD_HANDLE evd) noexcept;
    void call_agent(DAT_EVD_HANDLE evd) noexcept;
    void set_triggered(bool triggered) noexcept;

    bool triggered_ = false;
    bool agent_armed_ = true;
    DAT_OS_WAIT_PROXY_AGENT agent_{};
    const std::shared_ptr<AgentCalls> agent_calls_ = std::make_shared<AgentCalls>();
    DAT_EVD_HANDLE last_evd_ = DAT_HANDLE_NULL;
    Sleeper* waiters_ = nullptr;
    std::vector<Member> members_; ///< The first `sources_` of them have a completion queue.
    std::size_t sources_ = 0;
    /// Each visit starts where the last stopped, so a busy EVD starves no other.
    std::size_t next_source_ = 0;
    std::uint64_t changes_ = 0; ///< Of `members_`.
    std::atomic<int> listeners_{0};
    UniqueFd fd_;
    UniqueFd notifications_; ///< An epoll descriptor over those of the sources.
    transport::Watch watch_;
};

} // namespace dapl::core
