// Sockets that a forked child does not keep open.
//
// A peer learns of this process's death from the end of its socket. Close-on-exec is not enough for that,
// since a child that never execs would keep the socket alive.
#pragma once

#include "dapl/support/unique_fd.hpp"

namespace dapl::transport {

/// The child of any fork drops this socket. It is made and destroyed under the control mutex, which a fork
/// also takes.
class OwnSocket {
public:
    explicit OwnSocket(UniqueFd fd);
    OwnSocket(const OwnSocket&) = delete;
    OwnSocket& operator=(const OwnSocket&) = delete;
    ~OwnSocket() { release(); }

    [[nodiscard]] int get() const { return fd_.get(); }
    UniqueFd release() noexcept;

private:
    UniqueFd fd_;
};

} // namespace dapl::transport
