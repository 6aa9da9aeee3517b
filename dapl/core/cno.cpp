#include "dapl/core/cno.hpp"

#include "dapl/core/calls.hpp"
#include "dapl/core/waiter.hpp"
#include "dapl/support/courtesy.hpp"
#include "dapl/support/event_fd.hpp"

#include <algorithm>
#include <sys/epoll.h>

namespace dapl::core {
namespace {

/// dat_cno_free then refuses, since the agent may need a lock that the calling thread holds.
constexpr std::chrono::seconds agent_patience{5};

thread_local bool in_agent = false;

constexpr bool never() {
    return false;
}

} // namespace

void await_agents(AgentCalls& calls) {
    // An agent cannot wait for itself, nor for the calls that are queued behind it on its thread.
    if (in_agent)
        calls.cancelled = true;
    else
        wait_unlocked([&] { return calls.count == 0; });
}

/// Calls a source, which may have been freed since the CNO's lock was released.
static void call_source(std::unique_lock<SpinLock>& held, Header& evd, std::uint64_t serial,
                        CnoSource* source, void (CnoSource::*step)() noexcept) {
    held.unlock();
    {
        const std::lock_guard lock(evd.lock);
        if (evd.serial == serial)
            (source->*step)();
    }
    held.lock();
}

template <class Done>
void Cno::visit_sources(std::unique_lock<SpinLock>& held, Step step, const Done& done) {
    std::uint64_t changes = changes_;
    for (std::size_t visited = 0, index = next_source_; visited < sources_; ++visited) {
        index = index < sources_ ? index : 0;
        const Member& member = members_[index];
        next_source_ = ++index;
        call_source(held, *member.evd, member.serial, member.source, step);
        if (done())
            return;
        // Members have moved, so the count starts again.
        if (std::exchange(changes, changes_) != changes_)
            visited = ~std::size_t{0};
    }
}

template <class Done>
void Cno::take_notifications(std::unique_lock<SpinLock>& held, const Done& done) {
    // Any beyond these keep the descriptor readable.
    std::array<epoll_event, 32> ready;
    const int count = epoll_wait(notifications_.get(), ready.data(), ready.size(), 0);
    for (int i = 0; i < count && !done(); ++i)
        if (const auto member = std::ranges::find(members_, ready[i].data.ptr, &Member::evd);
            member != members_.end())
            call_source(held, *member->evd, member->serial, member->source, &CnoSource::take_notification);
}

/// A thread in dat_cno_wait. It is on the CNO's list until it is released, so one that is not released
/// knows that the CNO still lives.
class Cno::Sleeper final : public Waiter {
public:
    Sleeper(Cno& cno, std::unique_lock<SpinLock>& lock) : Waiter(lock), cno_(cno), self_(cno) {
        *link_to(nullptr) = this;
    }

    ~Sleeper() {
        relock();
        if (!released_) {
            stop_listening();
            *link_to(this) = next_;
        } else if (hint_ != DAT_HANDLE_NULL && self_.get() != nullptr) {
            // It was cancelled before it could take its trigger, which goes to the next waiter instead.
            cno_.offer_trigger(cno_.last_evd_);
        }
        const auto gone = [this] { return self_.get() == nullptr; };
        if (armed_ && !gone() && !cno_.needs_notifications())
            cno_.visit_sources(lock_, &CnoSource::review_listeners, gone);
    }

    /// Takes it off the front of the list.
    void release(DAT_EVD_HANDLE evd) noexcept {
        stop_listening();
        cno_.waiters_ = next_;
        released_ = true;
        hint_ = evd;
        wake();
    }

    DAT_EVD_HANDLE take_hint() { return std::exchange(hint_, DAT_HANDLE_NULL); }
    [[nodiscard]] bool over() const override { return released_; }
    void poll() noexcept override {
        cno_.visit_sources(lock_, &CnoSource::poll_for_cno, [this] { return released_; });
    }

private:
    [[nodiscard]] bool pollable() const override { return cno_.sources_ != 0; }

    int arm() override {
        const int notifications = cno_.notifications_.get();
        armed_ = true;
        // This comes first, so that whoever takes a notification after the arming also renews it.
        if (!std::exchange(listening_, true))
            ++cno_.listeners_;
        cno_.visit_sources(lock_, &CnoSource::arm_for_cno, [this] { return released_; });
        return notifications;
    }

    void take_notification() noexcept override {
        stop_listening();
        cno_.take_notifications(lock_, [this] { return released_; });
    }

    void stop_listening() noexcept {
        if (std::exchange(listening_, false))
            --cno_.listeners_;
    }

    Sleeper** link_to(const Sleeper* target) {
        Sleeper** link = &cno_.waiters_;
        while (*link != target)
            link = &(*link)->next_;
        return link;
    }

    Cno& cno_;
    WeakRef<Cno> self_;
    Sleeper* next_ = nullptr;
    bool armed_ = false;
    bool listening_ = false;
    bool released_ = false;
    DAT_EVD_HANDLE hint_ = DAT_HANDLE_NULL;
};

Cno::Cno(Ia& /*ia*/, DAT_OS_WAIT_PROXY_AGENT agent, UniqueFd fd)
    : fd_(std::move(fd)), notifications_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!notifications_)
        transport::throw_errno(errno, "open a descriptor to wait on");
    set_agent(agent);
}

void Cno::watch_sources(bool wanted) {
    if (wanted == static_cast<bool>(watch_))
        return;
    if (!wanted) {
        watch_.cancel();
        --listeners_;
        return;
    }
    watch_ = transport::Watch(notifications_.get(), transport::Watch::For::reading, [this] {
        std::unique_lock held(lock());
        take_notifications(held, never);
    });
    ++listeners_;
}

void Cno::set_agent(DAT_OS_WAIT_PROXY_AGENT agent) {
    const bool was_watching = static_cast<bool>(watch_);
    watch_sources(fd_ || agent.proxy_agent_func != nullptr);
    std::unique_lock held(lock());
    // What has arrived unseen triggers now, and the new agent hears of it.
    agent_ = agent;
    agent_armed_ = true;
    if (static_cast<bool>(watch_) != was_watching)
        visit_sources(held, watch_ ? &CnoSource::arm_for_cno : &CnoSource::review_listeners, never);
}

void Cno::attach(Header& evd, CnoSource* source, int notification_fd) {
    const std::lock_guard held(lock());
    const auto added = members_.insert(
        source != nullptr ? members_.begin() + static_cast<std::ptrdiff_t>(sources_) : members_.end(),
        {&evd, evd.serial, source, notification_fd});
    if (source == nullptr)
        return;
    epoll_event interest{EPOLLIN, {.ptr = &evd}};
    if (epoll_ctl(notifications_.get(), EPOLL_CTL_ADD, notification_fd, &interest) != 0) {
        const int cause = errno;
        members_.erase(added);
        transport::throw_errno(cause, "attach the EVD to its CNO");
    }
    ++sources_;
    ++changes_;
}

void Cno::detach(Header& evd, bool freed) noexcept {
    const std::lock_guard held(lock());
    const auto member = std::ranges::find(members_, &evd, &Member::evd);
    if (member->source != nullptr) {
        epoll_ctl(notifications_.get(), EPOLL_CTL_DEL, member->notification_fd, nullptr);
        --sources_;
        ++changes_;
    }
    members_.erase(member);
    // The trigger may stand for the other EVDs too, and a NULL hint would say that none is left.
    if (last_evd_ == &evd)
        last_evd_ = triggered_ && !members_.empty() ? members_.back().evd : DAT_HANDLE_NULL;
    if (freed && members_.empty()) {
        call_agent(DAT_HANDLE_NULL);
        release_waiters();
    }
}

void Cno::call_agent(DAT_EVD_HANDLE evd) noexcept {
    if (!agent_armed_ || agent_.proxy_agent_func == nullptr)
        return;
    const std::array tallies{agent_calls_, ia_of(*this).agent_calls};
    const auto count = [](const auto& all, int change) {
        for (const auto& calls : all)
            calls->count += change;
    };
    count(tallies, 1);
    try {
        // On the control thread and without locks, so that the agent may call the library.
        transport::post_unlocked([agent = agent_, evd, tallies, count] {
            in_agent = true;
            if (!tallies[0]->cancelled && !tallies[1]->cancelled)
                agent.proxy_agent_func(agent.instance_data, evd);
            in_agent = false;
            count(tallies, -1);
        });
        agent_armed_ = false;
    } catch (const std::bad_alloc&) {
        // It stays armed for the next trigger.
        count(tallies, -1);
    }
}

void Cno::set_triggered(bool triggered) noexcept {
    if (fd_ && triggered && !triggered_)
        raise_event_fd(fd_.get());
    if (fd_ && !triggered)
        clear_event_fd(fd_.get());
    triggered_ = triggered;
}

void Cno::offer_trigger(DAT_EVD_HANDLE evd) noexcept {
    lock().assert_held();
    if (waiters_ != nullptr)
        waiters_->release(evd);
    else
        set_triggered(true);
}

void Cno::trigger(DAT_EVD_HANDLE evd) noexcept {
    const std::lock_guard held(lock());
    last_evd_ = evd;
    call_agent(evd);
    offer_trigger(evd);
}

void Cno::release_waiters() noexcept {
    while (waiters_ != nullptr)
        waiters_->release(DAT_HANDLE_NULL);
}

DAT_EVD_HANDLE Cno::take_trigger() {
    std::unique_lock held(lock());
    if (!watch_)
        visit_sources(held, &CnoSource::poll_for_cno, never);
    set_triggered(false);
    return last_evd_;
}

DAT_CNO_PARAM Cno::describe() {
    DAT_CNO_PARAM param{ia_of(*this).public_handle(), DAT_PROXY_TYPE_NONE};
    const std::lock_guard held(lock());
    if (fd_) {
        param.proxy_type = DAT_PROXY_TYPE_FD;
        param.proxy.fd = fd_.get();
    } else if (agent_.proxy_agent_func != nullptr) {
        param.proxy_type = DAT_PROXY_TYPE_AGENT;
        param.proxy.agent = agent_;
    }
    return param;
}

bool Cno::in_use() {
    const std::lock_guard held(lock());
    return !members_.empty() || waiters_ != nullptr;
}

[[gnu::noinline]] DAT_RETURN Cno::wait(Header& header, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd,
                                       int cancel_state) {
    std::unique_lock held(header.lock);
    if (!holds<Cno>(header))
        return bare(DAT_INVALID_HANDLE, invalid_handle);
    if (evd == nullptr)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    Cno& cno = object_of<Cno>(header);
    *evd = DAT_HANDLE_NULL;
    if (cno.triggered_) {
        cno.set_triggered(false);
        *evd = cno.last_evd_;
        return DAT_SUCCESS;
    }

    Waiter::Result result = Waiter::Result::over;
    {
        Sleeper waiter(cno, held);
        waiter.poll();
        if (!waiter.over())
            result = waiter.wait(timeout, Waiter::Signals::restart, cancel_state);
        if (waiter.over()) {
            *evd = waiter.take_hint();
            return DAT_SUCCESS;
        }
    }
    held.unlock();
    give_way();
    if (result == Waiter::Result::no_descriptor)
        return error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY);
    return result == Waiter::Result::timed_out ? bare(DAT_QUEUE_EMPTY) : error(DAT_INTERRUPTED_CALL);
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
    constexpr DAT_RETURN in_use = error(DAT_INVALID_STATE, DAT_INVALID_STATE_CNO_IN_USE);
    Deadline deadline(Clock::now(), agent_patience);
    wait_unlocked([&] {
        Cno& cno = resolve<Cno>(handle);
        require(!cno.in_use(), in_use, "an EVD or a waiter uses the CNO");
        const bool quiet = in_agent || cno.agent_calls().count == 0;
        require(quiet || !deadline.passed(Clock::now()), in_use, "the CNO's agent has not returned");
        return quiet;
    });
    Cno& cno = resolve<Cno>(handle);
    cno.agent_calls().cancelled = true;
    destroy(cno);
}

DAT_RETURN cno_wait(DAT_CNO_HANDLE handle, DAT_TIMEOUT timeout, DAT_EVD_HANDLE* evd) {
    return with_cancellation_off([&](int cancel_state) {
        return Cno::wait(*static_cast<Header*>(handle), timeout, evd, cancel_state);
    });
}

} // namespace dapl::core
