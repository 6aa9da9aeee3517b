#include "dapl/transport/passing_files.hpp"

#include <array>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <sys/socket.h>
#include <sys/syscall.h>

namespace dapl::transport {

using ControlSpace = std::array<std::uint64_t, CMSG_SPACE(most_passed_files * sizeof(int)) / 8>;

long send_with_files(int socket, std::span<const std::byte> bytes, std::span<const int> files) noexcept {
    assert(files.size() <= most_passed_files);
    ControlSpace control{};
    iovec piece{const_cast<std::byte*>(bytes.data()), bytes.size()};
    msghdr header{nullptr, 0, &piece, 1, nullptr, 0, 0};
    if (!files.empty()) {
        header.msg_control = control.data();
        header.msg_controllen = CMSG_SPACE(files.size_bytes());
        cmsghdr* attached = CMSG_FIRSTHDR(&header);
        attached->cmsg_len = CMSG_LEN(files.size_bytes());
        attached->cmsg_level = SOL_SOCKET;
        attached->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(attached), files.data(), files.size_bytes());
    }
    return syscall(SYS_sendmsg, long{socket}, &header, long{MSG_DONTWAIT | MSG_NOSIGNAL});
}

long receive_with_files(int socket, std::span<std::byte> room, std::span<UniqueFd> files) noexcept {
    ControlSpace control{};
    iovec piece{room.data(), room.size()};
    msghdr header{nullptr, 0, &piece, 1, control.data(), sizeof control, 0};
    const long count = syscall(SYS_recvmsg, long{socket}, &header, long{MSG_DONTWAIT | MSG_CMSG_CLOEXEC});
    const cmsghdr* attached = count > 0 ? CMSG_FIRSTHDR(&header) : nullptr;
    if (attached == nullptr || attached->cmsg_level != SOL_SOCKET || attached->cmsg_type != SCM_RIGHTS)
        return count;
    for (std::size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= attached->cmsg_len; ++i) {
        int number = -1;
        std::memcpy(&number, CMSG_DATA(attached) + i * sizeof number, sizeof number);
        if (UniqueFd file(number); i < files.size())
            files[i] = std::move(file);
    }
    return count;
}

} // namespace dapl::transport
