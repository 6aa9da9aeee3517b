// Asks what a descriptor is ready for, without waiting and without being a cancellation point.
#pragma once

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace dapl {

/// Whether it shows one of these events of `poll`, an error or a hang-up.
inline bool shows(int fd, short events) noexcept {
    pollfd watched{fd, events, 0};
    timespec no_wait{};
    return syscall(SYS_ppoll, &watched, 1L, &no_wait, nullptr, 0L) > 0;
}

} // namespace dapl
