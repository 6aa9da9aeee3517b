#include "provider_soft/datagram_qp.hpp"

#include "dapl/transport/handshake.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

namespace dapl::soft {
namespace {

/// Where an adapter puts the routing header. Receive buffers allow for it.
constexpr std::size_t header_room = 40;
constexpr unsigned datagrams_per_serve = 32;

UniqueFd open_datagram_socket(const transport::Address& local) {
    UniqueFd fd(socket(local.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const transport::Address any_port = local.with_port(0);
    if (!fd || bind(fd.get(), any_port.get(), any_port.size()) != 0)
        transport::throw_errno(errno, "open a datagram socket");
    // Datagrams wait here for us even when receives are posted, so it is as large as the system allows.
    const int size = 8 << 20;
    setsockopt(fd.get(), SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    return fd;
}

} // namespace

transport::Address* Routes::to(const transport::Address& address) {
    return &known_.try_emplace({address.text(), address.port()}, address).first->second;
}

DatagramQp::DatagramQp(Engine& engine, const void* domain, std::uint32_t number,
                       const transport::QpConfig& config, const transport::Address& local, Routes& routes)
    : QueuePair(engine, domain, number, config), routes_(routes), socket_(open_datagram_socket(local)),
      port_(transport::local_address_of(socket_.get()).port()) {
    polled_fd_ = socket_.get();
    const std::lock_guard held(engine.lock);
    engine.join(*this, socket_.get(), EPOLLONESHOT);
}

void DatagramQp::stop() noexcept {
    const std::lock_guard held(engine_.lock);
    if (std::exchange(stopped_, true))
        return;
    engine_.leave(*this, socket_.get());
    flush_receives();
}

void DatagramQp::arm() noexcept {
    if (!std::exchange(armed_, true))
        engine_.rewatch(*this, socket_.get(), EPOLLONESHOT | EPOLLIN);
}

void DatagramQp::post(const transport::SendRequest& request, const transport::DatagramPeer& peer) noexcept {
    if (!protection_.allows({request.segments, request.segment_count, local_use}))
        return complete_request(request.id, Status::local_protection);
    DatagramHeader header{.qp_number = peer.qp_number};
    header.flags = (request.flags & transport::send_flag::solicited) != 0 ? Frame::solicited : 0;
    std::array<iovec, max_segments + 1> pieces;
    std::size_t count = 0;
    pieces[count++] = {&header, sizeof header};
    for (const Segment& segment : std::span(request.segments, request.segment_count))
        if (segment.length != 0)
            pieces[count++] = {reinterpret_cast<void*>(segment.address), segment.length};
    auto& address = *static_cast<transport::Address*>(peer.route);
    const msghdr message{address.get(), address.size(), pieces.data(), count, nullptr, 0, 0};
    // As on a fabric, a datagram that is lost on the way has still been sent.
    syscall(SYS_sendmsg, socket_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if ((request.flags & transport::send_flag::signalled) != 0)
        complete_request(request.id, Status::success);
    engine_.after_post(*this, Activity::worked);
}

void DatagramQp::deliver(ConstBytes message, bool solicited) noexcept {
    const Posted* receive = next_receive();
    if (receive == nullptr)
        return;
    const auto length = static_cast<std::uint32_t>(message.size());
    Status status = Status::success;
    if (length > receive->capacity())
        status = Status::local_length;
    else if (!protection_.allows(receive->buffer()) ||
             !Placement{receive->buffer(), length}.fill(protection_, message))
        status = Status::local_protection;
    complete_receive(status, length, solicited);
}

Activity DatagramQp::serve(Pace /*pace*/) noexcept {
    if (!std::exchange(may_be_readable_, true))
        return Activity::idle;
    // One byte more than fits shows a datagram that is too long.
    std::array<std::byte, header_room + datagram_mtu + 1> buffer;
    const Bytes wire = Bytes(buffer).subspan(header_room - sizeof(DatagramHeader));
    for (unsigned count = 0; count < datagrams_per_serve; ++count) {
        const long size =
            syscall(SYS_recvfrom, socket_.get(), wire.data(), wire.size(), MSG_DONTWAIT, nullptr, nullptr);
        if (size < 0)
            return count == 0 ? Activity::idle : Activity::worked;
        if (size < static_cast<long>(sizeof(DatagramHeader)) || size == std::ssize(wire))
            continue;
        DatagramHeader header;
        std::memcpy(static_cast<void*>(&header), wire.data(), sizeof header);
        std::fill_n(buffer.begin(), header_room, std::byte{0});
        if (header.version == wire_version && header.qp_number == number())
            deliver({buffer.data(), wire.data() + size}, (header.flags & Frame::solicited) != 0);
    }
    return Activity::unfinished;
}

} // namespace dapl::soft
