// Connection set-up for the soft provider: the handshake, and the choice of link.
#pragma once

#include "dapl/transport/device.hpp"

#include <chrono>

namespace dapl::soft {

enum class LinkChoice { automatic, shm, shm_copy, tcp };

/// What an adapter's connections have in common.
struct Settings {
    transport::Address address;
    LinkChoice link = LinkChoice::automatic;
    std::chrono::milliseconds silence_limit{};

    [[nodiscard]] bool allows_tcp() const { return link == LinkChoice::automatic || link == LinkChoice::tcp; }
};

std::unique_ptr<transport::Listener> listen(const Settings& settings, std::uint64_t qualifier,
                                            transport::ListenerEvents& events);

std::unique_ptr<transport::Connection> connect(const Settings& settings, transport::Qp& qp,
                                               const transport::Address& remote, std::uint64_t qualifier,
                                               transport::PrivateData data,
                                               transport::ConnectionEvents& events);

} // namespace dapl::soft
