// An unreliable datagram queue pair, on a UDP socket of its own.
#pragma once

#include "dapl/transport/own_socket.hpp"
#include "dapl/trust/random.hpp"
#include "provider_soft/queues/queue_pair.hpp"

#include <sys/epoll.h>

namespace dapl::soft {

struct Destination {
    transport::Address address;
    std::uint64_t token;
};

/// Where a domain's datagrams go. Each route lives as long as the domain. Needs the control mutex.
class Routes {
public:
    Destination* to(const Destination& route);

private:
    std::map<std::tuple<std::string, std::uint16_t, std::uint64_t>, Destination> known_;
};

/// Thread safety: it is made, stopped and destroyed under the control mutex. Its own members take the lock.
class DatagramQp final : public QueuePair, Served {
public:
    DatagramQp(const QpContext& context, const transport::QpConfig& config, const transport::Address& local,
               Routes& routes);
    ~DatagramQp() override { stop(); }

    [[nodiscard]] std::uint16_t port() const { return port_; }
    [[nodiscard]] std::uint64_t token() const { return token_; }
    [[nodiscard]] Routes& routes() const { return routes_; }

    void stop() noexcept override;
    void post(const transport::SendRequest& request, const transport::DatagramPeer& peer) noexcept;

private:
    /// Where an adapter puts the routing header. Receive buffers allow for it.
    static constexpr std::size_t header_room = 40;

    Activity serve(Visit& visit) noexcept override;
    [[nodiscard]] std::uint32_t arrivals() const noexcept override { return arrivals_; }
    [[nodiscard]] std::uint32_t awaited_events() const noexcept override { return EPOLLIN; }
    Status transmit(const transport::SendRequest& request, const transport::DatagramPeer& peer) noexcept;
    Activity receive(Visit& visit) noexcept;
    void accept(ConstBytes message, bool solicited) noexcept;

    Routes& routes_;
    transport::OwnSocket socket_;
    std::uint16_t port_;
    std::uint32_t arrivals_ = 0;
    const std::uint64_t token_ = trust::random_value<std::uint64_t>();
    /// One byte more than fits shows a datagram that is too long.
    std::array<std::byte, header_room + datagram_mtu + 1> inbox_;
};

} // namespace dapl::soft
