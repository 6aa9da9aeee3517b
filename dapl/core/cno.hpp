// The consumer notification object: one place to wait for many EVDs.
#pragma once

#include "dapl/core/ia.hpp"
#include "dapl/support/unique_fd.hpp"

namespace dapl::core {

/// Lets an IA's agents finish, since the consumer frees their data once their CNO is gone. The control mutex
/// is released meanwhile.
void await_agents(const std::atomic<int>& calls);

/// Its state is guarded by its own lock, which every member takes for itself.
class Cno final {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_CNO;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_CNO;

    /// With a descriptor, it is readable for as long as the CNO is triggered.
    Cno(Ia& ia, DAT_OS_WAIT_PROXY_AGENT agent, UniqueFd fd);

    /// Releases one waiter, or else the next wait, and calls an armed agent.
    void trigger(DAT_EVD_HANDLE evd) noexcept;
    /// Forgets an EVD that no longer feeds it. If that was the last and was freed, everyone gets a NULL EVD.
    /// Needs the control mutex.
    void forget(const Evd& evd, bool was_last) noexcept;
    /// Clears the trigger, and gives the EVD that last caused one.
    DAT_EVD_HANDLE take_trigger();

    void set_agent(DAT_OS_WAIT_PROXY_AGENT agent);
    [[nodiscard]] DAT_CNO_PARAM describe();
    [[nodiscard]] bool has_waiters();

    static DAT_RETURN wait(Header& header, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd, int cancel_state);
    /// Called with the lock held.
    void release_waiters() noexcept;

    int users = 0; ///< EVDs, under the control mutex.

private:
    class Waiter;

    void release_one(DAT_EVD_HANDLE evd) noexcept;
    void call_agent(DAT_EVD_HANDLE evd) noexcept;
    void set_triggered(bool triggered) noexcept;

    DAT_OS_WAIT_PROXY_AGENT agent_;
    bool agent_armed_ = true;
    bool triggered_ = false;
    DAT_EVD_HANDLE last_evd_ = DAT_HANDLE_NULL;
    UniqueFd fd_;
    Waiter* waiters_ = nullptr;
};

} // namespace dapl::core
