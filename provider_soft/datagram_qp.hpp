// An unreliable datagram queue pair, on a UDP socket of its own.
#pragma once

#include "dapl/transport/own_socket.hpp"
#include "provider_soft/queues.hpp"

namespace dapl::soft {

/// The addresses that a domain's datagrams go to. Each lives as long as the domain. Needs the control mutex.
class Routes {
public:
    transport::Address* to(const transport::Address& address);

private:
    std::map<std::pair<std::string, std::uint16_t>, transport::Address> known_;
};

class DatagramQp final : public QueuePair {
public:
    DatagramQp(Engine& engine, const void* domain, std::uint32_t number, const transport::QpConfig& config,
               const transport::Address& local, Routes& routes);
    ~DatagramQp() override { stop(); }

    [[nodiscard]] std::uint16_t port() const { return port_; }
    [[nodiscard]] Routes& routes() const { return routes_; }

    void stop() noexcept override;
    void post(const transport::SendRequest& request, const transport::DatagramPeer& peer) noexcept;

private:
    Activity serve(Pace pace) noexcept override;
    void arm() noexcept override;
    void on_event() noexcept override { armed_ = false; }
    void deliver(ConstBytes message, bool solicited) noexcept;

    Routes& routes_;
    transport::OwnSocket socket_;
    std::uint16_t port_;
    bool armed_ = false;
    bool stopped_ = false;
};

} // namespace dapl::soft
