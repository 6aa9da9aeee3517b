// Epoll sets whose entries are named by the numbers of slots. None of this is a cancellation point.
#pragma once

#include "dapl/support/unique_fd.hpp"

#include <array>
#include <cstdint>
#include <sys/epoll.h>
#include <sys/syscall.h>

namespace dapl::soft {

inline bool control_epoll(const UniqueFd& set, int operation, int fd, std::uint32_t events,
                          std::uint32_t index) {
    epoll_event event{events, {.u64 = index}};
    return epoll_ctl(set.get(), operation, fd, &event) == 0;
}

/// Takes a batch, and leaves any further events for the next call. A negative time is no limit.
template <class Take>
void take_epoll_events(const UniqueFd& set, long wait_ms, const Take& take) {
    std::array<epoll_event, 64> events;
    const long count =
        syscall(SYS_epoll_pwait, long{set.get()}, events.data(), events.size(), wait_ms, nullptr, 0L);
    for (long i = 0; i < count; ++i)
        take(static_cast<std::uint32_t>(events[i].data.u64), events[i].events);
}

} // namespace dapl::soft
