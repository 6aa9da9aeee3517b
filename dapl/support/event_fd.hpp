// An eventfd used as a flag that can be slept on. None of these calls is a cancellation point.
#pragma once

#include "dapl/support/unique_fd.hpp"

#include <cstdint>
#include <sys/eventfd.h>
#include <sys/syscall.h>

namespace dapl {

/// Empty on failure, with errno set.
inline UniqueFd open_event_fd() noexcept {
    return UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

inline void raise_event_fd(int fd) noexcept {
    const std::uint64_t one = 1;
    syscall(SYS_write, fd, &one, sizeof one);
}

/// Says whether it was raised.
inline bool clear_event_fd(int fd) noexcept {
    std::uint64_t count = 0;
    return syscall(SYS_read, fd, &count, sizeof count) > 0;
}

} // namespace dapl
