#include "provider_soft/tcp_link.hpp"

#include <cerrno>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

// The socket calls here are raw system calls: those of the C library are cancellation points.

namespace dapl::soft {
namespace {

/// A payload up to this size is cheaper to copy than to give a system call of its own.
constexpr std::uint32_t buffered_payload = 16 * 1024;
/// Bounds how long a response or an acknowledgement waits behind a long message.
constexpr std::uint32_t largest_payload = 1024 * 1024;
constexpr std::uint32_t long_payload = 32 * 1024;
constexpr std::uint32_t frames_between_long = 16;
/// Enough for a tail, a header and a short payload.
constexpr std::uint32_t read_ahead = 256;
constexpr int send_flags = MSG_DONTWAIT | MSG_NOSIGNAL;

void set_option(int socket, int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
}

} // namespace

TcpLink::TcpLink(UniqueFd socket, std::chrono::milliseconds silence_limit)
    : socket_(std::move(socket)), out_(std::make_unique_for_overwrite<std::byte[]>(buffer_size)),
      in_(std::make_unique_for_overwrite<std::byte[]>(buffer_size + 1)) {
    // Probes find a silent host while we are idle, and the user timeout bounds both those and unacknowledged
    // data.
    const int limit = static_cast<int>(silence_limit.count());
    const int probe_seconds = std::clamp(limit / 4000, 1, 3600);
    set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, probe_seconds);
    set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, probe_seconds);
    set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, limit);
    set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
}

void TcpLink::note_error(int error) noexcept {
    failed_ = failed_ || (error != EPIPE && error != ECONNRESET);
}

std::size_t TcpLink::write_out(ConstBytes payload) noexcept {
    const std::uint32_t waiting = out_end_ - out_start_;
    long sent = 0;
    if (payload.empty()) {
        sent = syscall(SYS_sendto, fd(), &out_[out_start_], waiting, send_flags, nullptr, 0);
    } else {
        std::array<iovec, 2> pieces{
            {{out_.get() + out_start_, waiting}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
        const msghdr message{nullptr, 0, pieces.data(), pieces.size(), nullptr, 0, 0};
        sent = syscall(SYS_sendmsg, fd(), &message, send_flags);
    }
    if (sent < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        note_error(errno);
        // What the peer said before it went can still be read, and then the reader meets the end.
        shutdown(fd(), SHUT_RDWR);
    }
    const auto count = static_cast<std::size_t>(std::max(sent, 0L));
    blocked_ = count < waiting + payload.size();
    if (count < waiting) {
        out_start_ += static_cast<std::uint32_t>(count);
        return 0;
    }
    out_start_ = out_end_ = 0;
    return count - waiting;
}

void TcpLink::flush() noexcept {
    if (has_unsent())
        write_out({});
}

std::optional<std::uint32_t> TcpLink::send(Frame frame, ConstBytes payload) noexcept {
    const bool continuing = mid_frame();
    if (!continuing) {
        frame.size = static_cast<std::uint32_t>(std::min<std::size_t>(payload.size(), largest_payload));
        const bool copied = frame.size <= buffered_payload;
        if (buffer_size - out_end_ < sizeof frame + (copied ? frame.size : 0)) {
            flush();
            if (has_unsent()) {
                refused_ = true;
                return std::nullopt;
            }
        }
        std::memcpy(&out_[out_end_], &frame, sizeof frame);
        out_end_ += sizeof frame;
        if (copied) {
            // GCC 12's std::ranges::copy moves a const source one byte at a time.
            std::copy_n(payload.data(), frame.size, out_.get() + out_end_);
            out_end_ += frame.size;
            return frame.size;
        }
        owed_ = frame.size;
    }
    const auto sent =
        static_cast<std::uint32_t>(write_out(payload.first(std::min<std::size_t>(payload.size(), owed_))));
    owed_ -= sent;
    return continuing && sent == 0 ? std::nullopt : std::optional(sent);
}

std::size_t TcpLink::read_in(Bytes direct) noexcept {
    if (!may_read_ || ended_)
        return 0;
    // What is left here is less than a header and a short payload.
    if (in_start_ != 0) {
        std::memmove(in_.get(), &in_[in_start_], buffered());
        in_end_ -= std::exchange(in_start_, 0);
    }
    // Bytes that reach the buffer are copied twice, so it takes few while long payloads are arriving.
    std::size_t room = buffer_size - in_end_;
    if (long_frames_ != 0 && (unread_ == 0 || !direct.empty()))
        room = read_ahead;
    long got = 0;
    if (direct.empty()) {
        got = syscall(SYS_recvfrom, fd(), &in_[in_end_], room, MSG_DONTWAIT, nullptr, nullptr);
    } else {
        std::array<iovec, 2> pieces{{{direct.data(), direct.size()}, {in_.get(), room}}};
        msghdr message{nullptr, 0, pieces.data(), pieces.size(), nullptr, 0, 0};
        got = syscall(SYS_recvmsg, fd(), &message, MSG_DONTWAIT);
    }
    if (got <= 0) {
        may_read_ = false;
        ended_ = got == 0 || (errno != EAGAIN && errno != EINTR);
        if (got < 0 && ended_)
            note_error(errno);
        return 0;
    }
    const auto count = static_cast<std::size_t>(got);
    may_read_ = count == direct.size() + room;
    const std::size_t placed = std::min(count, direct.size());
    in_end_ += static_cast<std::uint32_t>(count - placed);
    return placed;
}

bool TcpLink::next_frame(Frame& frame) noexcept {
    const auto has_frame = [&] {
        if (buffered() < sizeof frame)
            return false;
        std::memcpy(&frame, &in_[in_start_], sizeof frame);
        return frame.size > short_payload || buffered() >= sizeof frame + frame.size;
    };
    if (!has_frame()) {
        read_in({});
        if (!has_frame()) {
            if (ended_)
                frame = last_words();
            return ended_;
        }
    }
    in_start_ += sizeof frame;
    unread_ = frame.size;
    last_accepted_ = frame.accepted;
    long_frames_ =
        frame.size >= long_payload ? frames_between_long : long_frames_ - std::min(long_frames_, 1U);
    return true;
}

std::size_t TcpLink::read(Bytes into) noexcept {
    std::size_t count = 0;
    if (buffered() == 0)
        count = read_in(into.size() > buffered_payload ? into : Bytes());
    if (count == 0) {
        count = std::min<std::size_t>(into.size(), buffered());
        std::memcpy(into.data(), &in_[in_start_], count);
        in_start_ += static_cast<std::uint32_t>(count);
    }
    unread_ -= static_cast<std::uint32_t>(count);
    return count;
}

Frame TcpLink::last_words() const noexcept {
    return {.kind = Frame::Kind::goodbye, .accepted = last_accepted_, .immediate = failed_ ? 1U : 0U};
}

void TcpLink::close(const Frame& goodbye) noexcept {
    // In the middle of a frame the stream just ends, which the peer takes for a disconnect.
    if (!mid_frame())
        send(goodbye, {});
    flush();
    shutdown(fd(), SHUT_WR);
    // Closing with unread input would reset the connection, and drop what we have yet to deliver.
    constexpr std::size_t any_backlog = std::size_t{1} << 30;
    syscall(SYS_recvfrom, fd(), nullptr, any_backlog, MSG_DONTWAIT | MSG_TRUNC, nullptr, nullptr);
}

} // namespace dapl::soft
