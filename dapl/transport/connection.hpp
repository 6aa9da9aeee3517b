// Connection management of a transport. The rules of device.hpp hold here too, and the core may destroy
// any of these objects, and the queue pair, from within an event.
#pragma once

#include "dapl/transport/address.hpp"
#include "dapl/transport/work.hpp"

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace dapl::transport {

/// Valid only during the call that passes it.
using PrivateData = std::span<const std::byte>;

enum class Ending {
    refused,      ///< No listener, or it had no room. The queue pair is untouched and may connect again.
    rejected,     ///< By the peer's consumer, perhaps with private data.
    unreachable,  ///< No route to the host, or no answer from it.
    failed,       ///< Any other failure, before or after the connection was made.
    disconnected, ///< The peer disconnected, or its process ended.
};

/// A connection reports at most one of `on_established` and `on_resolved`, and then at most one ending.
class ConnectionEvents {
public:
    /// The peer has accepted, and `on_established` follows within a bounded time. It is optional.
    virtual void on_accepted() noexcept {}
    /// Requests may be posted. The data is that of the accept, and is ignored on the passive side.
    virtual void on_established(PrivateData data) = 0;
    /// What a datagram queue pair gets instead, on both sides. The core then destroys the connection,
    /// which must not keep the peer from getting its own event.
    virtual void on_resolved(const DatagramPeer& peer, PrivateData data) = 0;
    /// `explanation` is one line for the log. Lack of memory may empty it, but must not lose the call.
    virtual void on_ended(Ending ending, PrivateData data, std::string_view explanation) = 0;
    /// For a fabric where a failed attempt ruins the queue pair. While a connect is pending, this stops and
    /// destroys the queue pair, and gives a new one with the same receives. The consumer sees nothing of it,
    /// and the connection stays. If it throws, the old queue pair stays too.
    virtual Qp* renew_qp() { return nullptr; }

protected:
    ~ConnectionEvents() = default;
};

class Connection {
public:
    /// Tells the peer that the connection or the attempt is over, without waiting for it. A connected
    /// queue pair has been stopped before, and is destroyed afterwards.
    virtual ~Connection() = default;

    /// Whether the remote host has shown itself, which tells a slow peer from an unreachable one.
    [[nodiscard]] virtual bool host_answered() const = 0;
    /// The port by which the peer knows this end; zero until one is chosen.
    [[nodiscard]] virtual std::uint16_t local_port() const = 0;
    /// The port that a connect goes to, for the message of its failure; zero if there is none.
    [[nodiscard]] virtual std::uint16_t remote_port() const { return 0; }
};

/// A peer's wish to connect. It outlives its listener.
class Request {
public:
    /// If it was neither accepted nor rejected, the peer sees Ending::refused.
    virtual ~Request() = default;

    /// If this throws, the request is still usable. A peer that has left meanwhile is an Ending, not a
    /// throw. The core destroys the request next.
    virtual std::unique_ptr<Connection> accept(Qp& qp, PrivateData data, ConnectionEvents& events) = 0;
    virtual void reject(PrivateData data) noexcept = 0;
};

struct RequestInfo {
    Address remote; ///< With the peer's Connection::local_port.
    PrivateData data;
    bool datagram = false;
};

class ListenerEvents {
public:
    virtual void on_request(std::unique_ptr<Request> request, const RequestInfo& info) = 0;

protected:
    ~ListenerEvents() = default;
};

class Listener {
public:
    /// The qualifier can be taken again once this returns, even while its connections live.
    virtual ~Listener() = default;
};

} // namespace dapl::transport
