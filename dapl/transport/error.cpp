#include "dapl/transport/error.hpp"

#include "dapl/support/log.hpp"

#include <cerrno>

namespace dapl::transport {
namespace {

Fault fault_of(int error) {
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
    case EFBIG:
        return Fault::exhausted;
    case EADDRINUSE:
        return Fault::in_use;
    case ENODEV:
    case ENETDOWN:
    case EADDRNOTAVAIL:
        return Fault::no_device;
    case EOPNOTSUPP:
    case ENOSYS:
        return Fault::unsupported;
    case EINVAL:
    case EFAULT:
        return Fault::bad_argument;
    case EAFNOSUPPORT:
        return Fault::bad_address;
    case EBUSY:
        return Fault::busy;
    default:
        return Fault::internal;
    }
}

} // namespace

void throw_errno(int error, const std::string& action) {
    const char* remedy = error == EMFILE ? " (raise `ulimit -n`)" : "";
    throw Error(fault_of(error), concat("cannot ", action, ": ", errno_text(error), remedy));
}

} // namespace dapl::transport
