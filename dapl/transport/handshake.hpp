// Stream sockets for connection set-up, on the control plane's loop. Everything here needs the control
// mutex, never blocks, and may be destroyed from its own callbacks.
#pragma once

#include "dapl/transport/address.hpp"
#include "dapl/transport/own_socket.hpp"
#include "dapl/transport/reactor.hpp"

#include <cstddef>
#include <list>
#include <span>

namespace dapl::transport {

/// A non-blocking, close-on-exec stream socket. TCP sockets do not delay small writes.
UniqueFd open_stream_socket(int family);

/// Listens on exactly this address and port. Throws Fault::in_use if the port is taken.
UniqueFd listen_tcp(const Address& address);

Address local_address_of(int socket);
Address peer_address_of(int socket);

/// The TCP port of a qualifier that is no usable port itself. It is unprivileged, and below the range from
/// which Linux picks the ports of outgoing connections.
std::uint16_t fold_to_port(std::uint64_t qualifier);

/// One connected socket over which short messages are traded.
class Conversation {
public:
    /// Gets 0, or an errno value; the end of the stream is ECONNRESET.
    using Done = std::function<void(int error)>;

    explicit Conversation(UniqueFd socket) : socket_(std::move(socket)) {}
    Conversation(const Conversation&) = delete;
    Conversation& operator=(const Conversation&) = delete;

    /// Connects a TCP socket from `local` (any port) to `remote`. `done` is never called from within.
    void dial(const Address& local, const Address& remote, Done done);

    /// Fills `buffer`, which must outlive the read, and reads no further. It replaces an earlier read, and
    /// `done` is never called from within.
    void read(std::span<std::byte> buffer, Done done);
    /// Forgets the pending read or dial.
    void cancel();

    /// Sends a message in one piece, with `descriptors` on a Unix socket. False if the peer is gone.
    bool send(std::span<const std::byte> message, std::span<const int> descriptors = {});
    /// The descriptors that came with what was read, in order.
    std::vector<UniqueFd> take_descriptors() { return std::exchange(descriptors_, {}); }

    [[nodiscard]] int fd() const { return socket_.get(); }
    UniqueFd release();

private:
    void on_readable();
    void finish(int error);

    OwnSocket socket_;
    std::vector<UniqueFd> descriptors_;
    std::span<std::byte> unread_;
    Done done_;
    Watch watch_;
    Timer immediate_;
};

/// Accepts connections and reads the greeting of each, so that silent, slow or surplus clients cannot
/// keep a real one out.
class Acceptor {
public:
    /// A greeting must arrive within this time.
    static constexpr std::chrono::seconds greeting_limit{10};
    /// Beyond this many clients that have not greeted, the oldest is dropped.
    static constexpr std::size_t most_waiting = 256;

    /// Given what has arrived so far (at first nothing), says how long the greeting is known to be. It is
    /// complete once that much has arrived. Zero drops the client.
    using Measure = std::function<std::size_t(std::span<const std::byte> so_far)>;
    using Greeted = std::function<void(std::unique_ptr<Conversation>, std::span<const std::byte> greeting)>;

    Acceptor(UniqueFd listening, Measure measure, Greeted greeted);
    Acceptor(const Acceptor&) = delete;
    Acceptor& operator=(const Acceptor&) = delete;
    ~Acceptor();

private:
    struct Client {
        std::unique_ptr<Conversation> conversation;
        std::vector<std::byte> greeting;
        Timer deadline;
    };
    using Clients = std::list<Client>;

    void accept_one();
    void advance(Clients::iterator client);

    OwnSocket listening_;
    Measure measure_;
    Greeted greeted_;
    Clients clients_;
    Watch watch_;
};

} // namespace dapl::transport
