#include "provider_soft/ud/datagram_qp.hpp"

#include "dapl/transport/handshake.hpp"
#include "provider_soft/gpu/downloader.hpp"
#include "provider_soft/memory/placement.hpp"
#include "provider_soft/rc/request.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>

namespace dapl::soft {
namespace {

UniqueFd open_datagram_socket(const transport::Address& local) {
    UniqueFd fd(socket(local.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd)
        transport::throw_errno(errno, "open a datagram socket");
    transport::bind_to_free_port(fd.get(), local);
    // Datagrams wait here for us even when receives are posted, so it is as large as the system allows.
    const int size = 8 << 20;
    setsockopt(fd.get(), SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    return fd;
}

} // namespace

Destination* Routes::to(const Destination& route) {
    return &known_.try_emplace({route.address.text(), route.address.port(), route.token}, route)
                .first->second;
}

DatagramQp::DatagramQp(const QpContext& context, const transport::QpConfig& config,
                       const transport::Address& local, Routes& routes)
    : QueuePair(context, config), routes_(routes), socket_(open_datagram_socket(local)),
      port_(transport::local_address_of(socket_.get()).port()) {
    const std::lock_guard lock(slot().lock);
    progress().attach(slot(), *this, socket_.get(), -1);
}

void DatagramQp::stop() noexcept {
    const std::lock_guard lock(slot().lock);
    if (slot().served != nullptr)
        progress().detach(slot());
    flush_receives();
}

void DatagramQp::post(const transport::SendRequest& request, const transport::DatagramPeer& peer) noexcept {
    const std::lock_guard lock(slot().lock);
    Request& record = Request::record_local(request.id, request.flags);
    if (const Status status = transmit(request, peer); status != Status::success)
        fail_request(record, status);
    else if (record.is_signalled())
        completed_requests().push(record);
    deliver();
}

Status DatagramQp::transmit(const transport::SendRequest& request,
                            const transport::DatagramPeer& peer) noexcept {
    Buffer message{request.segments, request.segment_count, local_use};
    std::array<std::byte, datagram_mtu> gathered;
    const Segment whole{reinterpret_cast<std::uintptr_t>(gathered.data()), request.length};
    if (!protection().allows(message)) {
        if (!Downloader::gather(protection(), message, Bytes(gathered).first(request.length)))
            return Status::local_protection;
        message = {&whole, 1};
    }
    auto& [address, token] = *static_cast<Destination*>(peer.route);
    DatagramHeader header{.qp_number = peer.qp_number, .token = token};
    header.flags = (request.flags & transport::send_flag::solicited) != 0 ? Frame::solicited : 0;
    std::array<iovec, max_segments + 1> pieces;
    std::size_t count = 0;
    pieces[count++] = {&header, sizeof header};
    for (const Segment& segment : message.list())
        if (segment.length != 0)
            pieces[count++] = {reinterpret_cast<void*>(segment.address), segment.length};
    const msghdr packet{address.get(), address.size(), pieces.data(), count, nullptr, 0, 0};
    // As on a fabric, a datagram that is lost on the way has still been sent.
    syscall(SYS_sendmsg, long{socket_.get()}, &packet, long{MSG_DONTWAIT | MSG_NOSIGNAL});
    return Status::success;
}

void DatagramQp::accept(ConstBytes message, bool solicited) noexcept {
    ++arrivals_;
    const Receive* receive = next_receive();
    if (receive == nullptr)
        return;
    Uploader uploader;
    Placement placement{receive->buffer(local_filling), static_cast<std::uint32_t>(message.size()),
                        &uploader};
    Status status = Status::success;
    if (placement.length > receive->capacity())
        status = Status::local_length;
    else if (!(protection().allows(placement.buffer) || allows_with_gpu(protection(), placement.buffer)) ||
             !placement.append(protection(), message) || !placement.finish(protection()))
        status = Status::local_protection;
    uploader.settle();
    complete_receive(placement.length, solicited || status != Status::success).set_status(status);
}

Activity DatagramQp::serve(Visit& visit) noexcept {
    const Activity activity = receive(visit);
    deliver(visit.polled);
    return activity;
}

Activity DatagramQp::receive(Visit& visit) noexcept {
    const Bytes wire = Bytes(inbox_).subspan(header_room - sizeof(DatagramHeader));
    for (unsigned count = 0; count < tunable::datagrams_per_serve && !visit.in.is_spent(); ++count) {
        const long size = syscall(SYS_recvfrom, long{socket_.get()}, wire.data(), wire.size(),
                                  long{MSG_DONTWAIT}, nullptr, nullptr);
        if (size < 0)
            return count == 0 ? Activity::idle : Activity::worked;
        visit.in.spend(static_cast<std::size_t>(size));
        if (size < static_cast<long>(sizeof(DatagramHeader)) || size == std::ssize(wire))
            continue;
        DatagramHeader header;
        std::memcpy(static_cast<void*>(&header), wire.data(), sizeof header);
        std::fill_n(inbox_.begin(), header_room, std::byte{0});
        if (header.version == wire_version && header.qp_number == number() && header.token == token_)
            accept({inbox_.data(), wire.data() + size}, (header.flags & Frame::solicited) != 0);
    }
    return Activity::unfinished;
}

} // namespace dapl::soft
