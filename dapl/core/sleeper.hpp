// How a consumer's thread sleeps in a wait, and is woken.
#pragma once

#include "dapl/core/boundary.hpp"
#include "dapl/support/event_fd.hpp"

#include <chrono>

namespace dapl::core {

using Clock = std::chrono::steady_clock;

Clock::time_point deadline_after(Clock::time_point start, DAT_TIMEOUT timeout);

/// The calling thread's own eventfd, or -1 if none can be had.
int thread_wake_fd() noexcept;

/// Sleeps until one of the descriptors (the second may be -1) is readable or the deadline passes; false if a
/// signal interrupts. This is the only place where a wait can be cancelled: the thread's own
/// `cancel_state` holds for its duration.
bool sleep_on(int wake_fd, int other_fd, Clock::time_point deadline, int cancel_state);

/// Runs `wait(cancel_state)` with cancellation off, so that not even an asynchronous one can strike while it
/// holds a lock. `wait` must not be inlined: a cancellation unwinds through this frame at any instruction,
/// which is only possible where there is nothing to clean up.
template <class Wait>
DAT_RETURN with_cancellation_off(const Wait& wait) {
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    const DAT_RETURN result = wait(cancel_state);
    pthread_setcancelstate(cancel_state, nullptr);
    return result;
}

} // namespace dapl::core
