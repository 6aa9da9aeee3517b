// Bytes on a socket, with descriptors beside them if it is a Unix one. Neither call waits, raises SIGPIPE or
// is a cancellation point, and each gives what its system call does.
#pragma once

#include "dapl/support/unique_fd.hpp"

#include <cstddef>
#include <span>

namespace dapl::transport {

constexpr std::size_t most_passed_files = 4;

long send_with_files(int socket, std::span<const std::byte> bytes, std::span<const int> files) noexcept;
/// Fills `files` from the start, and closes any that it has no room for.
long receive_with_files(int socket, std::span<std::byte> room, std::span<UniqueFd> files) noexcept;

} // namespace dapl::transport
