#include "dapl/transport/handshake.hpp"

#include "dapl/support/log.hpp"
#include "dapl/transport/error.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace dapl::transport {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_descriptors = 4;
using ControlSpace = std::array<std::uint64_t, CMSG_SPACE(most_descriptors * sizeof(int)) / 8>;

void enable(int socket, int level, int option) {
    const int on = 1;
    setsockopt(socket, level, option, &on, sizeof on);
}

Address address_by(int (*query)(int, sockaddr*, socklen_t*), int socket) {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    query(socket, reinterpret_cast<sockaddr*>(&storage), &size);
    return Address::from(reinterpret_cast<sockaddr*>(&storage)).value_or(Address());
}

} // namespace

UniqueFd open_stream_socket(int family) {
    UniqueFd fd(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!fd)
        throw_errno(errno, "open a socket");
    if (family != AF_UNIX) {
        enable(fd.get(), IPPROTO_TCP, TCP_NODELAY);
        // Lets a listener take a port on which an old connection, accepted or outgoing, still lingers.
        enable(fd.get(), SOL_SOCKET, SO_REUSEADDR);
    }
    return fd;
}

UniqueFd listen_tcp(const Address& address) {
    UniqueFd fd = open_stream_socket(address.family());
    if (bind(fd.get(), address.get(), address.size()) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
        const int error = errno;
        throw_errno(error, concat("listen on ", address.text(), " port ", address.port()));
    }
    return fd;
}

Address local_address_of(int socket) {
    return address_by(getsockname, socket);
}

Address peer_address_of(int socket) {
    return address_by(getpeername, socket);
}

std::uint16_t fold_to_port(std::uint64_t qualifier) {
    constexpr std::uint64_t first = 20011;
    constexpr std::uint64_t count = 12757; // A prime, ending at 32767.
    return static_cast<std::uint16_t>(first + qualifier % count);
}

void Conversation::dial(const Address& local, const Address& remote, Done done) {
    cancel();
    done_ = std::move(done);
    // Leaves the choice of port to connect(), which can share one between destinations.
    enable(fd(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT);
    const Address source = local.with_port(0);
    if ((source.family() == remote.family() && bind(fd(), source.get(), source.size()) != 0) ||
        (connect(fd(), remote.get(), remote.size()) != 0 && errno != EINPROGRESS)) {
        const int error = errno;
        immediate_ = Timer(0us, [this, error] { finish(error); });
        return;
    }
    watch_ = Watch(fd(), Watch::For::writing, [this] {
        int error = 0;
        socklen_t size = sizeof error;
        getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size);
        // With no listener, TCP may pick the target as the source port and connect the socket to itself.
        const Address here = local_address_of(fd());
        const Address there = peer_address_of(fd());
        finish(error == 0 && here.same_host(there) && here.port() == there.port() ? ECONNREFUSED : error);
    });
}

void Conversation::read(std::span<std::byte> buffer, Done done) {
    cancel();
    unread_ = buffer;
    done_ = std::move(done);
    if (buffer.empty())
        immediate_ = Timer(0us, [this] { finish(0); });
    else
        watch_ = Watch(fd(), Watch::For::reading, [this] { on_readable(); });
}

void Conversation::cancel() {
    watch_.cancel();
    immediate_.cancel();
    done_ = nullptr;
}

void Conversation::on_readable() {
    ControlSpace control{};
    iovec piece{unread_.data(), unread_.size()};
    msghdr header{nullptr, 0, &piece, 1, control.data(), sizeof control, 0};
    const ssize_t got = recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0)
        return finish(got == 0 ? ECONNRESET : errno);

    const cmsghdr* attached = CMSG_FIRSTHDR(&header);
    if (attached != nullptr && attached->cmsg_level == SOL_SOCKET && attached->cmsg_type == SCM_RIGHTS) {
        std::array<int, most_descriptors> numbers{};
        const std::size_t bytes = std::min(attached->cmsg_len - CMSG_LEN(0), sizeof numbers);
        std::memcpy(numbers.data(), CMSG_DATA(attached), bytes);
        std::array<UniqueFd, most_descriptors> owned;
        for (std::size_t i = 0; i < bytes / sizeof(int); ++i)
            owned[i].reset(numbers[i]);
        for (UniqueFd& descriptor : owned)
            if (descriptor && descriptors_.size() < most_descriptors)
                descriptors_.push_back(std::move(descriptor));
    }
    unread_ = unread_.subspan(static_cast<std::size_t>(got));
    if (unread_.empty())
        finish(0);
}

void Conversation::finish(int error) {
    const Done done = std::move(done_);
    cancel();
    done(error);
}

bool Conversation::send(std::span<const std::byte> message, std::span<const int> descriptors) {
    ControlSpace control{};
    iovec piece{const_cast<std::byte*>(message.data()), message.size()};
    msghdr header{nullptr, 0, &piece, 1, nullptr, 0, 0};
    if (!descriptors.empty()) {
        header.msg_control = control.data();
        header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
        cmsghdr* attached = CMSG_FIRSTHDR(&header);
        attached->cmsg_len = CMSG_LEN(descriptors.size_bytes());
        attached->cmsg_level = SOL_SOCKET;
        attached->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(attached), descriptors.data(), descriptors.size_bytes());
    }
    // A handshake is far smaller than any socket buffer, so a short write means a broken connection.
    return sendmsg(fd(), &header, MSG_DONTWAIT | MSG_NOSIGNAL) == static_cast<ssize_t>(message.size());
}

UniqueFd Conversation::release() {
    cancel();
    return socket_.release();
}

Acceptor::Acceptor(UniqueFd listening, Measure measure, Greeted greeted)
    : listening_(std::move(listening)), measure_(std::move(measure)), greeted_(std::move(greeted)) {
    watch_ = Watch(listening_.get(), Watch::For::reading, [this] { accept_one(); });
}

Acceptor::~Acceptor() {
    // A child that is about to exec may still hold the socket; this stops the listening all the same.
    shutdown(listening_.get(), SHUT_RDWR);
}

void Acceptor::accept_one() {
    UniqueFd socket(accept4(listening_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
        if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
            return;
        // Out of descriptors or memory: make room if we can, and otherwise leave the client queued.
        provider_log()(Topic::warning, "cannot accept a connection: ", errno_text(errno));
        if (!clients_.empty())
            clients_.pop_front();
        return watch_.pause(20ms);
    }
    if (clients_.size() >= most_waiting)
        clients_.pop_front();
    const auto client =
        clients_.insert(clients_.end(), Client{std::make_unique<Conversation>(std::move(socket))});
    advance(client);
}

void Acceptor::advance(Clients::iterator client) {
    const std::size_t have = client->greeting.size();
    const std::size_t wanted = measure_(client->greeting);
    if (wanted > have) {
        try {
            if (have == 0)
                client->deadline = Timer(greeting_limit, [this, client] { clients_.erase(client); });
            client->greeting.resize(wanted);
            client->conversation->read(std::span(client->greeting).subspan(have), [this, client](int error) {
                if (error == 0)
                    advance(client);
                else
                    clients_.erase(client);
            });
        } catch (const std::exception&) {
            clients_.erase(client);
            throw;
        }
        return;
    }
    Client done = std::move(*client);
    clients_.erase(client);
    // The callback is copied because it may destroy this acceptor.
    if (wanted != 0)
        Greeted{greeted_}(std::move(done.conversation), done.greeting);
}

} // namespace dapl::transport
