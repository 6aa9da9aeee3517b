// Two sessions that face each other, without the core and without a helper: traffic moves only when a test
// serves an end, or passes bytes through the relay between their streams.
#pragma once

#include "provider_soft/memory/region.hpp"
#include "provider_soft/rc/reliable_qp.hpp"

#include <sys/socket.h>
#include <system_error>
#include <unistd.h>

namespace dapl::soft::test {

/// Thread safety: it needs the control mutex.
class End final : transport::QpEvents {
public:
    /// All of `memory` is registered with all rights.
    explicit End(Bytes memory)
        : region_(keys_, progress_.queue_pairs(),
                  Permission{.access = transport::access::local_write | transport::access::remote_write |
                                       transport::access::remote_read | transport::access::remote_atomic,
                             .base = reinterpret_cast<std::uintptr_t>(memory.data()),
                             .length = memory.size(),
                             .domain = this}) {}
    End(const End&) = delete;
    End& operator=(const End&) = delete;
    ~End() {
        const std::lock_guard lock(qp_.slot().lock);
        qp_.slot().served = nullptr;
        qp_.slot().resting = true;
    }

    template <class Setup>
    void attach(Setup setup) {
        session_ = Session::create(qp_, std::move(setup), {{}, this});
        qp_.slot().served = session_.get();
        qp_.slot().resting = false;
    }

    [[nodiscard]] std::uint32_t key() const { return region_.local_key(); }
    [[nodiscard]] std::uint32_t ready_index() const { return qp_.slot().index; }
    [[nodiscard]] SpareBuffers& spare_buffers() const { return qp_.spare_buffers(); }

    void post(const transport::SendRequest& request) {
        const std::lock_guard lock(qp_.slot().lock);
        session_->post(request);
    }
    void post_receive(std::uint64_t id, std::span<const Segment> list) {
        qp_.post_receive(Receive::record(id, list.data(), static_cast<std::uint32_t>(list.size())));
    }

    /// Gives what has completed since the last time.
    WqeList<Wqe>& serve(Pace pace) {
        {
            const std::lock_guard lock(qp_.slot().lock);
            Visit visit{pace};
            session_->serve(visit);
        }
        // The poll would otherwise serve the link again.
        qp_.slot().bit.clear();
        cq_.poll(dapl::transport::Wanted::one);
        return cq_.batch;
    }

    AdapterSegment adapter{AdapterSegment::Sharing::required};

private:
    void on_qp_fault(std::string_view /*explanation*/) override {}

    KeyTable keys_;
    transport::LinkStatistics statistics_;
    Progress progress_{adapter.layout().ready, tunable::tick, std::chrono::seconds(1)};
    CompletionQueue cq_{progress_};
    ReliableQp qp_{{progress_, statistics_, keys_, this, 1}, {.send_cq = &cq_, .receive_cq = &cq_}, *this};
    MemoryRegion region_;
    std::unique_ptr<Session> session_;
};

inline std::array<UniqueFd, 2> socket_pair() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) != 0)
        throw std::system_error(errno, std::generic_category(), "socketpair");
    return {UniqueFd(ends[0]), UniqueFd(ends[1])};
}

inline void join_by_memory(const std::array<End*, 2>& ends, bool allows_copy) {
    const UniqueFd file = LinkSegment::create_file();
    const auto view = [&](unsigned side) {
        SharedMemory memory{
            {file.get(), side}, ends[side]->adapter.map_peer(ends[1 - side]->adapter.fd()), getpid()};
        ShmLink::announce(memory, ends[side]->ready_index(), allows_copy);
        return memory;
    };
    std::array views{view(0), view(1)};
    std::array doorbells = socket_pair();
    for (const unsigned side : {0, 1})
        ends[side]->attach(ShmLink::Setup{std::move(doorbells[side]), std::move(views[side]),
                                          ends[side]->adapter, allows_copy});
}

/// Each end has a stream to the relay, which holds what an end has sent until it is told to pass it on.
class Relay {
public:
    /// `room` is the size of the ends' sending buffers.
    Relay(const std::array<End*, 2>& ends, int room) {
        for (const unsigned side : {0, 1}) {
            auto [theirs, ours] = socket_pair();
            setsockopt(theirs.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
            ends[side]->attach(
                TcpLink::Setup{ends[side]->spare_buffers(), std::move(theirs), std::chrono::seconds(1)});
            sockets_[side] = std::move(ours);
        }
    }

    void pass(unsigned from, std::size_t most) {
        const ssize_t seen =
            recv(sockets_[from].get(), bytes_.data(), std::min(most, bytes_.size()), MSG_PEEK);
        const ssize_t sent = seen > 0 ? send(sockets_[1 - from].get(), bytes_.data(), seen, MSG_NOSIGNAL) : 0;
        if (sent > 0)
            recv(sockets_[from].get(), bytes_.data(), sent, 0);
    }

private:
    std::array<UniqueFd, 2> sockets_;
    std::vector<std::byte> bytes_ = std::vector<std::byte>(std::size_t{256} * 1024);
};

} // namespace dapl::soft::test
