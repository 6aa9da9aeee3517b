// Sockets that a forked child does not keep open.
//
// A peer learns of this process's death from the end of its socket. Close-on-exec is not enough for that,
// since a child that never execs would keep the socket alive.
#pragma once

#include "dapl/support/unique_fd.hpp"

namespace dapl::soft {

/// Has the child of any fork drop a descriptor, for as long as this lives. It is made and destroyed under
/// the control mutex, which a fork also takes.
class NotInherited {
public:
    explicit NotInherited(int fd);
    NotInherited(const NotInherited&) = delete;
    NotInherited& operator=(const NotInherited&) = delete;
    ~NotInherited();

private:
    int fd_;
};

class OwnSocket {
public:
    explicit OwnSocket(UniqueFd fd) : fd_(std::move(fd)), not_inherited_(fd_.get()) {}
    [[nodiscard]] int get() const { return fd_.get(); }

private:
    UniqueFd fd_;
    NotInherited not_inherited_;
};

} // namespace dapl::soft
