#include "provider_soft/tcp/link.hpp"

#include "dapl/transport/handshake.hpp"
#include "dapl/transport/silence.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

// Reads and writes here are raw system calls, because those of the C library are cancellation points.

namespace dapl::soft {
namespace {

/// SO_INCOMING_CPU, which the headers of old kernels lack.
constexpr int incoming_cpu_option = 49;

/// Setting the option also sends what is corked.
void send_without_delay(int socket) {
    const int on = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

bool is_within_host(int socket) {
    const transport::Address peer = transport::peer_address_of(socket);
    return peer.is_loopback() || peer.same_host(transport::local_address_of(socket));
}

} // namespace

TcpLink::TcpLink(Setup setup)
    : socket_(std::move(setup.socket)), silence_limit_(setup.silence_limit),
      within_host_(is_within_host(socket())), out_(setup.spares.front()), in_(setup.spares.back()) {
    send_without_delay(socket());
    transport::limit_silence(socket(), silence_limit_, transport::Traffic::bulk);
}

void TcpLink::note_error(int error) noexcept {
    failed_ = failed_ || (error != EPIPE && error != ECONNRESET);
    faulted_ = faulted_ || error == EFAULT;
}

std::size_t TcpLink::write_out(ConstBytes payload, int flags) noexcept {
    const long all_flags = flags | MSG_DONTWAIT | MSG_NOSIGNAL;
    const std::size_t waiting = out_.size();
    long sent = 0;
    if (payload.empty()) {
        sent = syscall(SYS_sendto, long{socket()}, out_.data(), waiting, all_flags, nullptr, 0L);
    } else {
        std::array<iovec, 2> pieces{
            {{out_.data(), waiting}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
        const msghdr message{nullptr, 0, pieces.data(), pieces.size(), nullptr, 0, 0};
        sent = syscall(SYS_sendmsg, long{socket()}, &message, all_flags);
    }
    if (sent < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS && errno != ENOMEM) {
        note_error(errno);
        // What the peer said before it went can still be read, and then the reader meets the end.
        shutdown(socket(), SHUT_RDWR);
    }
    const auto count = static_cast<std::size_t>(std::max(sent, 0L));
    awaits_host_ = true;
    uncorked_writes_left_ -= uncorked_writes_left_ != 0 ? 1 : 0;
    silent_since_dry_ = false;
    if ((corked_in_kernel_ = flags == MSG_MORE))
        corked_at_ = Clock::now();
    buffered_requests_ = 0;
    full_ = count < waiting + payload.size();
    bytes_written_ += count;
    out_.remove(static_cast<std::uint32_t>(std::min(count, waiting)));
    out_.release_if_empty();
    if (count < waiting)
        return 0;
    buffered_others_ = false;
    if (std::exchange(written_, framed_).all != framed_.all) {
        count_written_at_ = bytes_written_ - (count - waiting);
        end_laziness();
    }
    return count - waiting;
}

void TcpLink::flush(Pace pace, std::uint32_t in_flight) noexcept {
    if (out_.size() != 0) {
        const bool follows_many = in_flight >= buffered_requests_ + tunable::cork_after;
        const bool corks = follows_many && polls_promptly_ && may_cork(pace) && !buffered_others_ && !full_;
        if (follows_many && (!corks || !in_burst_ || buffered_requests_ == 1)) {
            in_burst_ = true;
            burst_time_ = Clock::now();
        }
        if (!corks)
            write_out({});
    } else if (corked_in_kernel_ &&
               (pace != Pace::polling || Clock::now() - corked_at_ > tunable::longest_cork)) {
        corked_in_kernel_ = false;
        send_without_delay(socket());
    }
}

std::optional<std::uint32_t> TcpLink::send(Frame frame, ConstBytes payload) noexcept {
    const bool continuing = mid_frame();
    if (!continuing) {
        frame.size = static_cast<std::uint32_t>(
            std::min<std::size_t>(payload.size(), tunable::largest_stream_payload));
        const bool copied = frame.size <= tunable::buffered_payload;
        if (out_.room() < sizeof frame + (copied ? frame.size : 0)) {
            write_out({});
            refused_ = full_;
            if (refused_)
                return std::nullopt;
        }
        std::memcpy(out_.end(), &frame, sizeof frame);
        out_.add(sizeof frame);
        framed_ = {frame.accepted, frame.accepted - unawaited_};
        if (frame.is_request()) {
            ++buffered_requests_;
            if (framed_.all != at_post_.all || (frame.flags & Frame::unawaited) == 0)
                takes_turns_ = peer_took_one_turn(framed_.all);
            at_post_ = framed_;
        } else if (frame.kind != Frame::Kind::more) {
            buffered_others_ = true;
        }
        if (copied) {
            // GCC 12's std::ranges::copy moves a const source one byte at a time.
            std::copy_n(payload.data(), frame.size, out_.end());
            out_.add(frame.size);
            return frame.size;
        }
        owed_ = frame.size;
    }
    const auto sent =
        static_cast<std::uint32_t>(write_out(payload.first(std::min<std::size_t>(payload.size(), owed_))));
    owed_ -= sent;
    return continuing && sent == 0 ? std::nullopt : std::optional(sent);
}

/// Since our last request the peer has made one, and perhaps one more that it does not wait for.
bool TcpLink::peer_took_one_turn(std::uint32_t accepted) const {
    return accepted - at_post_.all - 1 < tunable::most_unacknowledged &&
           accepted - unawaited_ - at_post_.awaited <= 1;
}

/// A process that ends with unread input resets its connection, and loses what is corked. So only a peer that
/// has been sending one request for each of ours, and will now wait, gets its acknowledgement corked.
void TcpLink::acknowledge(std::uint32_t accepted, Pace pace) noexcept {
    if (is_settled(accepted) || mid_frame())
        return;
    if (pace == Pace::polling && accepted - unawaited_ == written_.awaited &&
        accepted - written_.all <= tunable::most_unacknowledged)
        return;
    const bool corks = may_cork(pace) && takes_turns_ && peer_took_one_turn(accepted) && !has_unsent();
    if (accepted == framed_.all || send({.kind = Frame::Kind::ack, .accepted = accepted}, {}))
        write_out({}, corks ? MSG_MORE : 0);
}

std::size_t TcpLink::read_in(Bytes direct) noexcept {
    if (!may_read_ || ended_)
        return 0;
    // What is left here is less than a header and a short payload.
    in_.compact();
    std::byte* const end = in_.end();
    const std::size_t room = in_.room();
    long got = 0;
    if (direct.empty()) {
        got = syscall(SYS_recvfrom, long{socket()}, end, room, long{MSG_DONTWAIT}, nullptr, nullptr);
    } else {
        std::array<iovec, 2> pieces{{{direct.data(), direct.size()}, {end, room}}};
        msghdr message{nullptr, 0, pieces.data(), pieces.size(), nullptr, 0, 0};
        got = syscall(SYS_recvmsg, long{socket()}, &message, long{MSG_DONTWAIT});
    }
    if (got <= 0) {
        may_read_ = false;
        silent_since_dry_ = true;
        ended_ = got == 0 || (errno != EAGAIN && errno != EINTR);
        if (got < 0 && ended_)
            note_error(errno);
        return 0;
    }
    note_peer_core();
    const auto count = static_cast<std::size_t>(got);
    may_read_ = count == direct.size() + room;
    const std::size_t placed = std::min(count, direct.size());
    in_.add(static_cast<std::uint32_t>(count - placed));
    return placed;
}

bool TcpLink::next_frame(Frame& frame) noexcept {
    const auto has_frame = [&] {
        if (in_.size() < sizeof frame)
            return false;
        std::memcpy(&frame, in_.data(), sizeof frame);
        return frame.size > short_payload || in_.size() >= sizeof frame + frame.size;
    };
    if (!has_frame() && (read_in({}), !has_frame())) {
        in_.release_if_empty();
        return false;
    }
    in_.remove(sizeof frame);
    unread_ = frame.size;
    peer_accepted_ = frame.accepted;
    return true;
}

std::size_t TcpLink::read(Bytes into) noexcept {
    if (in_.size() == 0 && into.size() > tunable::buffered_payload) {
        const std::size_t count = read_in(into);
        unread_ -= static_cast<std::uint32_t>(count);
        return count;
    }
    const std::size_t count = skip(into.size());
    std::memcpy(into.data(), in_.data() - count, count);
    return count;
}

std::size_t TcpLink::skip(std::size_t size) noexcept {
    if (in_.size() == 0)
        read_in({});
    const auto count = static_cast<std::uint32_t>(std::min<std::size_t>(size, in_.size()));
    in_.remove(count);
    unread_ -= count;
    return count;
}

bool TcpLink::owes_acknowledgement(std::uint32_t accepted) const noexcept {
    int unsent = 0;
    ioctl(socket(), SIOCOUTQNSD, &unsent);
    sockaddr peer{};
    socklen_t size = sizeof peer;
    // A connection that has been reset has no peer.
    return (accepted != written_.all || bytes_written_ < count_written_at_ + static_cast<unsigned>(unsent)) &&
           count_written_at_ + accepted != 0 && !ended_ && !failed_ &&
           getpeername(socket(), &peer, &size) == 0;
}

/// Within a host, the kernel delivers a packet on the core that has caused it. That is ours for the kernel's
/// answer to a write, so only data that has come after the last one tells.
void TcpLink::note_peer_core() noexcept {
    if (!within_host_ || !silent_since_dry_ || awaited_reads_++ % tunable::reads_per_core_check != 0)
        return;
    int core = -1;
    socklen_t size = sizeof core;
    shares_core_ =
        getsockopt(socket(), SOL_SOCKET, incoming_cpu_option, &core, &size) == 0 && core == sched_getcpu();
}

std::uint32_t TcpLink::awaited_events() const noexcept {
    return EPOLLIN | (awaits_room() ? EPOLLOUT : 0U);
}

void TcpLink::check_host() noexcept {
    int unacknowledged = 0;
    awaits_host_ = ioctl(socket(), SIOCOUTQ, &unacknowledged) != 0 || unacknowledged != 0;
    if (awaits_host_ && transport::host_is_silent(socket(), silence_limit_)) {
        failed_ = true;
        shutdown(socket(), SHUT_RDWR);
    }
}

Frame TcpLink::final_frame() const noexcept {
    return {.kind = Frame::Kind::goodbye, .accepted = peer_accepted_, .immediate = failed_ ? 1U : 0U};
}

void TcpLink::close(const Frame& goodbye) noexcept {
    // In the middle of a frame the stream just ends, which the peer takes for a disconnect.
    if (!mid_frame())
        send(goodbye, {});
    flush(Pace::flushing, 0);
    shutdown(socket(), SHUT_WR);
}

bool TcpLink::drained() noexcept {
    // Closing with unread input would reset the connection, and drop what we have yet to deliver. With this
    // flag the kernel discards it, and never touches the buffer.
    in_.remove(in_.size());
    in_.release_if_empty();
    int unread = 0;
    ioctl(socket(), SIOCINQ, &unread);
    for (long count = 1; unread > 0 && count > 0; unread -= static_cast<int>(count))
        count = syscall(SYS_recvfrom, long{socket()}, in_.data(), std::size_t{tunable::stream_buffer},
                        long{MSG_DONTWAIT | MSG_TRUNC}, nullptr, nullptr);
    return true;
}

} // namespace dapl::soft
