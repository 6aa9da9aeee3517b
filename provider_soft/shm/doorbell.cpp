#include "provider_soft/shm/doorbell.hpp"

#include "dapl/support/descriptor_state.hpp"
#include "dapl/transport/passing_files.hpp"

#include <cerrno>
#include <sys/socket.h>

namespace dapl::soft {

bool Doorbell::ring() const noexcept {
    const std::byte wake{};
    // A full socket has been rung already, and a closed one shows when it is read.
    return transport::send_with_files(fd(), {&wake, 1}, {}) > 0 || (errno != ENOMEM && errno != ENOBUFS);
}

bool Doorbell::tell_of_region(unsigned number, int file) const noexcept {
    const auto byte = static_cast<std::byte>(number + 1);
    return transport::send_with_files(fd(), {&byte, 1}, {&file, file < 0 ? 0U : 1U}) > 0 || errno != EAGAIN;
}

std::optional<Doorbell::RegionNews> Doorbell::answer() noexcept {
    std::byte byte{};
    UniqueFd file;
    const long count = transport::receive_with_files(fd(), {&byte, 1}, {&file, 1});
    ended_ = ended_ || count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR && errno != ENOMEM);
    if (byte == std::byte{})
        return std::nullopt;
    return RegionNews{std::to_integer<unsigned>(byte) - 1, std::move(file)};
}

bool Doorbell::has_message() const noexcept {
    return !ended_ && shows(fd(), POLLIN);
}

bool Doorbell::hung_up() const noexcept {
    return shows(fd(), POLLRDHUP);
}

void Doorbell::hang_up() const noexcept {
    // The other direction stays open, so that the peer's own end can still be told from ours.
    shutdown(fd(), SHUT_WR);
}

} // namespace dapl::soft
