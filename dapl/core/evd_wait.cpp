// dat_evd_wait: spin briefly, arm the completion queue, look once more, then sleep.
#include "dapl/core/calls.hpp"
#include "dapl/core/evd.hpp"
#include "dapl/core/sleeper.hpp"

namespace dapl::core {
namespace {

using namespace std::chrono_literals;

/// Longer than a round trip on any link, so that a waiter whose peer is active never pays for a sleep.
constexpr auto spin_time = 200us;
/// From here on the spinner offers its core to others, one of whom may be the peer.
constexpr auto selfish_time = 20us;
constexpr unsigned polls_per_clock_read = 8;

} // namespace

/// Succeeds once the threshold is met. The EVD may be gone when this returns DAT_ABORT.
DAT_RETURN Evd::block(std::unique_lock<SpinLock>& lock, Evd& evd, DAT_TIMEOUT timeout,
                      std::uint32_t threshold, int cancel_state) {
    Waiter waiter(evd, lock, threshold);
    const auto over = [&] {
        return waiter.aborted || waiter.dismissed || (waiter.notified && evd.ring_.size() >= threshold);
    };
    const Clock::time_point start = Clock::now();
    const Clock::time_point deadline = deadline_after(start, timeout);

    if (evd.cq_ && !evd.solicited_only()) {
        const Clock::time_point spin_end = std::min(deadline, start + spin_time);
        for (Clock::time_point now = start; !over() && now < spin_end; now = Clock::now()) {
            for (unsigned i = 0; i < polls_per_clock_read && !over(); ++i) {
                lock.unlock();
                if (i == 0 && now - start > selfish_time)
                    sched_yield();
                transport::give_way();
                lock.lock();
                if (!waiter.aborted)
                    evd.collect();
            }
            if (over())
                break;
        }
    }

    bool undisturbed = true;
    for (bool first = true; !over() && undisturbed && Clock::now() < deadline; first = false) {
        const int wake_fd = thread_wake_fd();
        int cq_fd = -1;
        try {
            cq_fd = evd.cq_ ? evd.cq_->notification_fd() : -1;
        } catch (const std::exception&) {
            return error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD);
        }
        if (wake_fd < 0)
            return error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD);
        if (evd.cq_) {
            evd.arm();
            // A completion does not say whether it was solicited. One that came before the first arming
            // raised no notification, so it has to count as if it was.
            if ((first || !evd.solicited_only()) && evd.refill())
                evd.notify();
            if (over())
                break;
        }
        ++evd.counters[DCNT_EVD_WAIT_BLOCKED];
        waiter.wake_fd = wake_fd;
        lock.unlock();
        undisturbed = sleep_on(wake_fd, cq_fd, deadline, cancel_state);
        lock.lock();
        waiter.wake_fd = -1;
        if (!waiter.aborted && evd.cq_)
            evd.answer_notification();
    }

    if (waiter.aborted)
        return error(DAT_ABORT);
    if (waiter.dismissed)
        return error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_UNWAITABLE);
    if (!over())
        return undisturbed ? error(DAT_TIMEOUT_EXPIRED) : error(DAT_INTERRUPTED_CALL);
    ++evd.counters[DCNT_EVD_WAIT_NOTIFY];
    return DAT_SUCCESS;
}

[[gnu::noinline]] DAT_RETURN Evd::wait(Header& header, DAT_TIMEOUT timeout, DAT_COUNT threshold,
                                       DAT_EVENT* event, DAT_COUNT* more, int cancel_state) {
    std::unique_lock lock(header.lock);
    if (!holds<Evd>(header))
        return error(DAT_INVALID_HANDLE, invalid_handle);
    Evd& evd = object_of<Evd>(header);
    const auto wanted = static_cast<std::uint32_t>(threshold);
    if (threshold < 1 || wanted > evd.length_)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
    if (event == nullptr || more == nullptr)
        return error(DAT_INVALID_PARAMETER, event == nullptr ? DAT_INVALID_ARG4 : DAT_INVALID_ARG5);
    if (evd.waiter_ != nullptr)
        return error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_WAITER);
    if (!evd.waitable_)
        return error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_UNWAITABLE);

    ++evd.counters[DCNT_EVD_WAIT];
    // The caller is the waiter now, so what this finds triggers no CNO.
    if (evd.ring_.size() < wanted)
        evd.drain(evd.length_);
    DAT_RETURN result = DAT_SUCCESS;
    if (evd.ring_.size() < wanted)
        result = timeout == 0 ? error(DAT_TIMEOUT_EXPIRED) : block(lock, evd, timeout, wanted, cancel_state);
    if (result == error(DAT_ABORT))
        return result;
    if (result == DAT_SUCCESS)
        evd.pop(*event);
    *more = static_cast<DAT_COUNT>(evd.ring_.size());
    lock.unlock();
    if (result != DAT_SUCCESS)
        transport::give_way();
    return result;
}

DAT_RETURN evd_wait(DAT_EVD_HANDLE handle, DAT_TIMEOUT timeout, DAT_COUNT threshold, DAT_EVENT* event,
                    DAT_COUNT* more) {
    return with_cancellation_off([&](int cancel_state) {
        return Evd::wait(*static_cast<Header*>(handle), timeout, threshold, event, more, cancel_state);
    });
}

} // namespace dapl::core
