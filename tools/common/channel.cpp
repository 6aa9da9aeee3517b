#include "tools/common/channel.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

namespace dapl::tools {
namespace {

constexpr int socket_type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

class Deadline {
public:
    explicit Deadline(Timeout limit) : endless_(limit < Timeout::zero()), end_(Clock::now() + limit) {}

    // As poll takes it.
    [[nodiscard]] int milliseconds_left() const {
        if (endless_)
            return -1;
        const auto left = std::chrono::ceil<Timeout>(end_ - Clock::now()).count();
        return static_cast<int>(std::clamp<Timeout::rep>(left, 0, INT32_MAX));
    }

private:
    using Clock = std::chrono::steady_clock;
    bool endless_;
    Clock::time_point end_;
};

[[noreturn]] void fail(const std::string& action, int error = errno) {
    throw ChannelError(action + ": " + std::strerror(error));
}

bool wait_for(int fd, short events, const Deadline& deadline) {
    pollfd entry{.fd = fd, .events = events};
    int ready = 0;
    while ((ready = poll(&entry, 1, deadline.milliseconds_left())) < 0)
        if (errno != EINTR)
            fail("poll");
    return ready > 0;
}

void set_option(int fd, int level, int name, int value) {
    if (setsockopt(fd, level, name, &value, sizeof value) != 0)
        fail("setsockopt");
}

// Keep-alive probes turn a host that vanishes into an error after about 20 seconds.
Channel tcp_channel(Descriptor socket) {
    set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, 5);
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, 3);
    set_option(socket.get(), IPPROTO_TCP, TCP_KEEPCNT, 5);
    return Channel(std::move(socket));
}

// Returns 0 or an errno value.
int connect_socket(int fd, const Address& address, const Deadline& deadline) {
    if (::connect(fd, address.get(), address.size()) == 0)
        return 0;
    if (errno != EINPROGRESS)
        return errno;
    if (!wait_for(fd, POLLOUT, deadline))
        return ETIMEDOUT;
    int error = 0;
    socklen_t size = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

void receive_exactly(int fd, void* buffer, std::size_t size, const Deadline& deadline) {
    for (std::size_t done = 0; done < size;) {
        const ssize_t count = recv(fd, static_cast<char*>(buffer) + done, size - done, 0);
        if (count > 0)
            done += count;
        else if (count == 0)
            throw ChannelError("lost the peer: it closed the control channel");
        else if (errno != EAGAIN && errno != EINTR)
            fail("lost the peer");
        else if (!wait_for(fd, POLLIN, deadline))
            throw ChannelError("lost the peer: it did not answer in time");
    }
}

Address socket_address(int fd, int (*query)(int, sockaddr*, socklen_t*)) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    if (query(fd, reinterpret_cast<sockaddr*>(&storage), &size) != 0)
        fail("cannot read a socket's address");
    return Address(reinterpret_cast<sockaddr*>(&storage));
}

} // namespace

Descriptor::~Descriptor() {
    if (fd_ >= 0)
        close(fd_);
}

std::pair<Channel, Channel> Channel::pair() {
    int ends[2];
    if (socketpair(AF_UNIX, socket_type, 0, ends) != 0)
        fail("socketpair");
    return {Channel(Descriptor(ends[0])), Channel(Descriptor(ends[1]))};
}

Channel Channel::connect(const std::string& host, std::uint16_t port, Timeout limit) {
    const std::vector<Address> addresses = resolve(host, port);
    const Deadline deadline(limit);
    for (;;) {
        int error = 0;
        bool refused = false;
        for (const Address& address : addresses) {
            Descriptor socket(::socket(address.family(), socket_type, 0));
            error = socket.get() < 0 ? errno : connect_socket(socket.get(), address, deadline);
            if (error == 0)
                return tcp_channel(std::move(socket));
            refused |= error == ECONNREFUSED;
        }
        if (!refused || deadline.milliseconds_left() == 0)
            fail("cannot connect to " + host + " port " + std::to_string(port),
                 refused ? ECONNREFUSED : error);
        usleep(20'000);
    }
}

void Channel::send(std::string_view message, Timeout limit) {
    if (message.size() > max_message)
        throw ChannelError("a control message of " + std::to_string(message.size()) + " bytes is too long");
    const std::uint32_t length = htonl(message.size());
    std::string frame(reinterpret_cast<const char*>(&length), sizeof length);
    frame += message;
    const Deadline deadline(limit);
    for (std::size_t done = 0; done < frame.size();) {
        const ssize_t count = ::send(fd(), frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
        if (count >= 0)
            done += count;
        else if (errno != EAGAIN && errno != EINTR)
            fail("lost the peer");
        else if (!wait_for(fd(), POLLOUT, deadline))
            throw ChannelError("lost the peer: it stopped reading the control channel");
    }
}

std::string Channel::receive(Timeout limit) {
    const Deadline deadline(limit);
    std::uint32_t length = 0;
    receive_exactly(fd(), &length, sizeof length, deadline);
    length = ntohl(length);
    if (length > max_message)
        throw ChannelError("the peer does not speak this protocol: it announced a message of " +
                           std::to_string(length) + " bytes");
    std::string message(length, '\0');
    receive_exactly(fd(), message.data(), length, deadline);
    return message;
}

bool Channel::readable(Timeout limit) const {
    return wait_for(fd(), POLLIN, Deadline(limit));
}

bool Channel::hung_up() const {
    return wait_for(fd(), POLLRDHUP, Deadline(Timeout::zero()));
}

Address Channel::local_address() const {
    return socket_address(fd(), getsockname);
}

Address Channel::peer_address() const {
    return socket_address(fd(), getpeername);
}

Listener::Listener(const Address& address) : socket_(socket(address.family(), socket_type, 0)) {
    const std::string action =
        "cannot listen on " + address.host() + " port " + std::to_string(address.port());
    if (socket_.get() < 0)
        fail(action);
    set_option(socket_.get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.family() == AF_INET6)
        set_option(socket_.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(socket_.get(), address.get(), address.size()) != 0 || listen(socket_.get(), 16) != 0)
        fail(action);
}

Address Listener::address() const {
    return socket_address(socket_.get(), getsockname);
}

Channel Listener::accept(Timeout limit) {
    const Deadline deadline(limit);
    while (wait_for(socket_.get(), POLLIN, deadline)) {
        Descriptor client(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (client.get() >= 0)
            return tcp_channel(std::move(client));
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED)
            fail("accept");
    }
    throw ChannelError("no client connected in time");
}

} // namespace dapl::tools
