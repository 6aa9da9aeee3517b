#include "dapl/core/sleeper.hpp"

#include "dapl/transport/work.hpp"

#include <array>
#include <poll.h>
#include <pthread.h>

namespace dapl::core {
namespace {

// An asynchronous cancellation may strike anywhere in here, so it has nothing to clean up, not even for a
// sanitizer.
__attribute__((noinline, no_sanitize("address", "thread"))) bool
poll_cancellably(pollfd* fds, nfds_t count, const timespec* limit, int cancel_state) {
    pthread_setcancelstate(cancel_state, nullptr);
    const bool interrupted = ppoll(fds, count, limit, nullptr) < 0 && errno == EINTR;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
    return !interrupted;
}

// Not an object with a destructor: exit() would run that before the program's own exit handlers, which may
// still wait.
thread_local int own_fd = -1;
thread_local unsigned own_generation = 0;

void close_own_fd(void* /*unused*/) {
    const int fd = std::exchange(own_fd, -1);
    if (own_generation == transport::fork_generation())
        UniqueFd(fd).reset();
}

} // namespace

Clock::time_point deadline_after(Clock::time_point start, DAT_TIMEOUT timeout) {
    return timeout == DAT_TIMEOUT_INFINITE ? Clock::time_point::max()
                                           : start + std::chrono::microseconds(timeout);
}

int thread_wake_fd() noexcept {
    // A forked child must not share the parent's descriptor, or each could take the other's wake-ups.
    // It does not close it either, since the number may have become one of its own.
    if (own_fd >= 0 && own_generation == transport::fork_generation())
        return own_fd;
    static pthread_key_t at_thread_exit;
    static const bool have_key = pthread_key_create(&at_thread_exit, close_own_fd) == 0;
    if (!have_key || pthread_setspecific(at_thread_exit, &own_fd) != 0)
        return -1;
    own_generation = transport::fork_generation();
    own_fd = open_event_fd().release();
    return own_fd;
}

// A cancellation unwinds this frame without its epilogue, which would leave a sanitizer's marks on the stack.
[[gnu::noinline]] __attribute__((no_sanitize("address"))) bool
sleep_on(int wake_fd, int other_fd, Clock::time_point deadline, int cancel_state) {
    std::array<pollfd, 2> fds{{{wake_fd, POLLIN, 0}, {other_fd, POLLIN, 0}}};
    const std::int64_t left =
        std::max(std::chrono::nanoseconds(deadline - Clock::now()).count(), std::int64_t{0});
    const timespec limit{left / 1'000'000'000, left % 1'000'000'000};
    const bool undisturbed = poll_cancellably(
        fds.data(), fds.size(), deadline == Clock::time_point::max() ? nullptr : &limit, cancel_state);
    if (fds[0].revents != 0)
        clear_event_fd(wake_fd);
    return undisturbed;
}

} // namespace dapl::core

// Here rather than with the transport, so that link-time optimisation removes the calls.
[[gnu::weak]] void dapl::transport::give_way() noexcept {}
