#include "dapl/core/cno.hpp"

#include "dapl/core/calls.hpp"
#include "dapl/core/evd.hpp"
#include "dapl/core/sleeper.hpp"

namespace dapl::core {
namespace {

/// An agent that needs a lock which the waiting thread holds must not stop that thread for ever.
constexpr std::chrono::seconds agent_patience{5};

thread_local bool in_agent = false;

} // namespace

void await_agents(const std::atomic<int>& calls) {
    // The other calls run on this same thread, after this one.
    if (in_agent || calls == 0)
        return;
    const Unlocked unlocked;
    const Clock::time_point deadline = Clock::now() + agent_patience;
    for (Backoff backoff; calls != 0 && Clock::now() < deadline;)
        backoff.pause();
}

/// A thread in dat_cno_wait. It is on the CNO's list until it is released, so one that is not released
/// knows that the CNO still lives.
class Cno::Waiter {
public:
    Waiter(Cno& cno, std::unique_lock<SpinLock>& lock, int fd) : wake_fd(fd), cno_(cno), lock_(lock) {
        *link_to(nullptr) = this;
    }
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;

    ~Waiter() {
        // A cancellation arrives here without the lock.
        if (!lock_.owns_lock())
            lock_.lock();
        if (!released)
            *link_to(this) = next;
    }

    Waiter* next = nullptr;
    int wake_fd;
    bool released = false;
    DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;

private:
    Waiter** link_to(const Waiter* target) {
        Waiter** link = &cno_.waiters_;
        while (*link != target)
            link = &(*link)->next;
        return link;
    }

    Cno& cno_;
    std::unique_lock<SpinLock>& lock_;
};

Cno::Cno(Ia& /*ia*/, DAT_OS_WAIT_PROXY_AGENT agent, UniqueFd fd) : agent_(agent), fd_(std::move(fd)) {}

void Cno::release_one(DAT_EVD_HANDLE evd) noexcept {
    Waiter& waiter = *std::exchange(waiters_, waiters_->next);
    waiter.released = true;
    waiter.evd = evd;
    raise_event_fd(waiter.wake_fd);
}

void Cno::call_agent(DAT_EVD_HANDLE evd) noexcept {
    if (!agent_armed_ || agent_.proxy_agent_func == nullptr)
        return;
    const auto& calls = ia_of(*this).agent_calls;
    ++*calls;
    try {
        // On the control thread and without locks, so that the agent may call the library.
        transport::post_unlocked([agent = agent_, evd, calls] {
            in_agent = true;
            agent.proxy_agent_func(agent.instance_data, evd);
            in_agent = false;
            --*calls;
        });
        agent_armed_ = false;
    } catch (const std::bad_alloc&) {
        // It stays armed for the next trigger.
        --*calls;
    }
}

void Cno::set_triggered(bool triggered) noexcept {
    if (fd_ && triggered && !triggered_)
        raise_event_fd(fd_.get());
    if (fd_ && !triggered)
        clear_event_fd(fd_.get());
    triggered_ = triggered;
}

void Cno::trigger(DAT_EVD_HANDLE evd) noexcept {
    const std::lock_guard lock(header_of(*this).lock);
    last_evd_ = evd;
    call_agent(evd);
    if (waiters_ != nullptr)
        release_one(evd);
    else
        set_triggered(true);
}

void Cno::release_waiters() noexcept {
    while (waiters_ != nullptr)
        release_one(DAT_HANDLE_NULL);
}

void Cno::forget(const Evd& evd, bool was_last) noexcept {
    const std::lock_guard lock(header_of(*this).lock);
    if (last_evd_ == handle_of(&evd)) {
        last_evd_ = DAT_HANDLE_NULL;
        // The trigger may stand for the other EVDs too, and a NULL hint would say that none is left.
        if (triggered_)
            ia_of(*this).for_each<Evd>([&](const Evd& other) {
                if (other.cno() == this && &other != &evd)
                    last_evd_ = handle_of(&other);
            });
    }
    if (was_last) {
        call_agent(DAT_HANDLE_NULL);
        release_waiters();
    }
}

DAT_EVD_HANDLE Cno::take_trigger() {
    const std::lock_guard lock(header_of(*this).lock);
    set_triggered(false);
    return last_evd_;
}

void Cno::set_agent(DAT_OS_WAIT_PROXY_AGENT agent) {
    const std::lock_guard lock(header_of(*this).lock);
    agent_ = agent;
    agent_armed_ = true;
}

DAT_CNO_PARAM Cno::describe() {
    DAT_CNO_PARAM param{ia_of(*this).public_handle(), DAT_PROXY_TYPE_NONE};
    const std::lock_guard lock(header_of(*this).lock);
    if (fd_) {
        param.proxy_type = DAT_PROXY_TYPE_FD;
        param.proxy.fd = fd_.get();
    } else if (agent_.proxy_agent_func != nullptr) {
        param.proxy_type = DAT_PROXY_TYPE_AGENT;
        param.proxy.agent = agent_;
    }
    return param;
}

bool Cno::has_waiters() {
    const std::lock_guard lock(header_of(*this).lock);
    return waiters_ != nullptr;
}

[[gnu::noinline]] DAT_RETURN Cno::wait(Header& header, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd,
                                       int cancel_state) {
    const int wake_fd = thread_wake_fd();
    std::unique_lock lock(header.lock);
    if (!holds<Cno>(header))
        return error(DAT_INVALID_HANDLE, invalid_handle);
    if (evd == nullptr)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    Cno& cno = object_of<Cno>(header);
    *evd = DAT_HANDLE_NULL;
    if (cno.triggered_) {
        cno.set_triggered(false);
        *evd = cno.last_evd_;
        return DAT_SUCCESS;
    }
    if (wake_fd < 0)
        return error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);

    const Clock::time_point deadline = deadline_after(Clock::now(), timeout);
    Waiter waiter(cno, lock, wake_fd);
    bool undisturbed = true;
    while (!waiter.released && undisturbed && Clock::now() < deadline) {
        lock.unlock();
        undisturbed = sleep_on(wake_fd, -1, deadline, cancel_state);
        lock.lock();
    }
    *evd = waiter.evd;
    if (waiter.released)
        return DAT_SUCCESS;
    // Without the error class, as programs written against OFED compare it.
    return undisturbed ? DAT_RETURN{DAT_QUEUE_EMPTY} : error(DAT_INTERRUPTED_CALL);
}

void cno_create(DAT_IA_HANDLE ia_handle, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE* result) {
    Ia& ia = resolve<Ia>(ia_handle);
    output(result, 3);
    *result = handle_of(&ia.create<Cno>(agent, UniqueFd()));
}

void cno_fd_create(DAT_IA_HANDLE ia_handle, DAT_FD* fd, DAT_CNO_HANDLE* result) {
    Ia& ia = resolve<Ia>(ia_handle);
    output(fd, 2);
    output(result, 3);
    UniqueFd flag = open_event_fd();
    if (!flag)
        transport::throw_errno(errno, "open the CNO's descriptor");
    const int number = flag.get();
    *result = handle_of(&ia.create<Cno>(DAT_OS_WAIT_PROXY_AGENT{}, std::move(flag)));
    *fd = number;
}

void cno_modify_agent(DAT_CNO_HANDLE handle, DAT_OS_WAIT_PROXY_AGENT agent) {
    resolve<Cno>(handle).set_agent(agent);
}

void cno_query(DAT_CNO_HANDLE handle, DAT_CNO_PARAM_MASK mask, DAT_CNO_PARAM* result) {
    answer_query(mask, result, resolve<Cno>(handle).describe());
}

void cno_trigger(DAT_CNO_HANDLE handle, DAT_EVD_HANDLE* evd) {
    Cno& cno = resolve<Cno>(handle);
    output(evd, 2);
    *evd = cno.take_trigger();
}

void cno_free(DAT_CNO_HANDLE handle) {
    Cno& cno = resolve<Cno>(handle);
    require(cno.users == 0 && !cno.has_waiters(), error(DAT_INVALID_STATE, DAT_INVALID_STATE_CNO_IN_USE),
            "an EVD or a waiter uses the CNO");
    const auto calls = ia_of(cno).agent_calls;
    destroy(cno);
    await_agents(*calls);
}

DAT_RETURN cno_wait(DAT_CNO_HANDLE handle, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd) {
    return with_cancellation_off([&](int cancel_state) {
        return Cno::wait(*static_cast<Header*>(handle), timeout, evd, cancel_state);
    });
}

} // namespace dapl::core
