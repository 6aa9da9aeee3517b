// A service point listens on a TCP port and on an abstract Unix socket named after it. The connecting side
// sends a request, the other answers with an accept (and the shared memory) or a reject, and the first
// confirms with a ready. The socket then becomes the link's.
#include "provider_soft/connection.hpp"

#include "dapl/support/log.hpp"
#include "dapl/transport/handshake.hpp"
#include "provider_soft/datagram_qp.hpp"
#include "provider_soft/reliable_qp.hpp"

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace dapl::soft {
namespace {

using namespace std::chrono_literals;
using transport::Address;
using transport::Conversation;
using transport::Ending;
using transport::PrivateData;
using Kind = Greeting::Kind;

/// How long an accept waits for the peer's confirmation.
constexpr auto ready_limit = 30s;

/// The abstract name is scoped like the TCP port: by address and by network namespace.
class LocalName {
public:
    explicit LocalName(const Address& service) {
        const std::string name = concat("dapl-soft/", service.text(), '/', service.port());
        name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
        size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
    }
    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    [[nodiscard]] socklen_t size() const { return size_; }

private:
    sockaddr_un address_{AF_UNIX, {}};
    socklen_t size_;
};

/// The process at the other end of a Unix socket, if it is this user's.
std::optional<pid_t> peer_of_same_user(int socket) {
    ucred peer{};
    socklen_t size = sizeof peer;
    const bool same = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
    return same ? std::optional(peer.pid) : std::nullopt;
}

/// Only an address of this host can be bound.
bool is_on_this_host(const Address& address) {
    const Address any_port = address.with_port(0);
    return bind(transport::open_stream_socket(address.family()).get(), any_port.get(), any_port.size()) == 0;
}

/// Within a host nothing can congest, and an algorithm that paces, such as BBR, only slows the stream.
UniqueFd without_pacing_if(bool within_host, UniqueFd socket) {
    constexpr std::string_view always_allowed = "reno";
    if (within_host)
        setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, always_allowed.data(), always_allowed.size());
    return socket;
}

void put_address(Greeting& greeting, const Address& address, std::uint16_t port) {
    greeting.port = port;
    greeting.family = address.family() == AF_INET ? 4 : 6;
    if (address.family() == AF_INET)
        std::memcpy(greeting.address.data(), &address.v4().sin_addr, sizeof(in_addr));
    else
        std::memcpy(greeting.address.data(), &address.v6().sin6_addr, sizeof(in6_addr));
}

/// `scope` is that of our own address, which a link-local peer shares.
Address address_in(const Greeting& greeting, std::uint32_t scope) {
    sockaddr_in v4{AF_INET};
    sockaddr_in6 v6{AF_INET6, 0, 0, {}, scope};
    std::memcpy(&v4.sin_addr, greeting.address.data(), sizeof v4.sin_addr);
    std::memcpy(&v6.sin6_addr, greeting.address.data(), sizeof v6.sin6_addr);
    const auto* any =
        greeting.family == 4 ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
    return Address::from(any).value_or(Address()).with_port(greeting.port);
}

bool say(Conversation& conversation, Greeting greeting, PrivateData data = {},
         std::span<const int> descriptors = {}) {
    std::array<std::byte, sizeof greeting + max_private_data> message;
    greeting.data_size = static_cast<std::uint16_t>(data.size());
    std::memcpy(message.data(), &greeting, sizeof greeting);
    std::ranges::copy(data, message.begin() + sizeof greeting);
    return conversation.send(std::span(message).first(sizeof greeting + data.size()), descriptors);
}

Ending ending_of(int error) {
    if (error == ECONNREFUSED)
        return Ending::refused;
    return error == EHOSTUNREACH || error == ENETUNREACH || error == ETIMEDOUT || error == EHOSTDOWN ||
                   error == EINVAL
               ? Ending::unreachable
               : Ending::failed;
}

/// Either end of a connection, from its first message on.
class Connection final : public transport::Connection, LinkEvents {
public:
    Connection(const Settings& settings, transport::Qp& qp, transport::ConnectionEvents& events)
        : settings_(settings), qp_(static_cast<QueuePair&>(qp)), events_(events),
          link_events_(static_cast<LinkEvents*>(this), [](LinkEvents*) {}) {}

    void dial(const Address& remote, std::uint64_t qualifier, PrivateData data) {
        service_ = remote.with_port(transport::fold_to_port(qualifier));
        qualifier_ = qualifier;
        data_.assign(data.begin(), data.end());
        const int local_error = settings_.link == LinkChoice::tcp ? ECONNREFUSED : dial_locally();
        if (local_error == 0)
            return send_request();
        if (local_error == EAGAIN)
            return end_soon(Ending::refused, "the listener has no room");
        if (!settings_.allows_tcp()) {
            if (local_error == EPERM)
                return end_soon(Ending::failed,
                                "the listener is another user's, and DAPL_SOFT_LINK rules out TCP");
            if (!is_on_this_host(remote))
                return end_soon(Ending::unreachable,
                                "the peer is on another host, and DAPL_SOFT_LINK rules out TCP");
            return end_soon(Ending::refused, "nothing takes shared-memory links on that qualifier");
        }
        conversation_ = std::make_unique<Conversation>(
            without_pacing_if(remote.is_loopback() || remote.same_host(settings_.address),
                              transport::open_stream_socket(remote.family())));
        conversation_->dial(settings_.address, service_, guarded([this](int error) {
                                if (error != 0)
                                    return end(ending_of(error), errno_text(error));
                                // The listener may have appeared on this host since we looked.
                                if (settings_.link == LinkChoice::automatic)
                                    dial_locally();
                                send_request();
                            }));
    }

    /// Takes the conversation only when nothing can fail any more.
    void answer(std::unique_ptr<Conversation>& conversation, std::optional<pid_t> local_peer,
                const Greeting& request, PrivateData data) {
        answered_ = true;
        if (qp_.is_datagram()) {
            const transport::DatagramPeer peer = resolve(request);
            timer_ = transport::Timer(0us, [this, peer] { events_.on_resolved(peer, {}); });
            say(*conversation, own_greeting(Kind::accept), data);
            return conversation.reset();
        }
        UniqueFd area;
        if (local_peer) {
            area = create_shared_area();
            shm_.emplace(map_shared_area(area.get()), 1, *local_peer, settings_.link != LinkChoice::shm_copy);
        }
        timer_ = transport::Timer(ready_limit,
                                  [this] { end(Ending::failed, "the peer did not confirm the accept"); });
        listen_to(*conversation);
        conversation_ = std::move(conversation);
        const int fd = area.get();
        // If the peer has gone, the read finds that out.
        if (!say(*conversation_, own_greeting(Kind::accept), data, std::span(&fd, area ? 1 : 0)))
            shutdown(conversation_->fd(), SHUT_RDWR);
    }

    [[nodiscard]] bool host_answered() const override { return answered_; }
    [[nodiscard]] std::uint16_t local_port() const override { return port_; }

private:
    /// A step that fails for want of resources ends the attempt, rather than leaving it to hang.
    Conversation::Done guarded(Conversation::Done step) {
        return [this, alive = std::weak_ptr(link_events_), step = std::move(step)](int error) {
            try {
                step(error);
            } catch (const std::exception& failure) {
                if (!alive.expired())
                    end(Ending::failed, failure.what());
            }
        };
    }

    int dial_locally() {
        UniqueFd socket = transport::open_stream_socket(AF_UNIX);
        const LocalName name(service_);
        if (::connect(socket.get(), name.get(), name.size()) != 0)
            return errno;
        const std::optional<pid_t> peer = peer_of_same_user(socket.get());
        if (!peer)
            return EPERM;
        conversation_ = std::make_unique<Conversation>(std::move(socket));
        local_peer_ = peer;
        return 0;
    }

    [[nodiscard]] Greeting own_greeting(Kind kind) const {
        Greeting greeting{.kind = kind, .datagram = qp_.is_datagram(), .qualifier = qualifier_};
        greeting.qp_number = qp_.is_datagram() ? qp_.number() : 0;
        put_address(greeting, settings_.address,
                    qp_.is_datagram() ? static_cast<DatagramQp&>(qp_).port() : port_);
        return greeting;
    }

    transport::DatagramPeer resolve(const Greeting& greeting) {
        const Address address = address_in(greeting, settings_.address.v6().sin6_scope_id);
        return {static_cast<DatagramQp&>(qp_).routes().to(address), greeting.qp_number};
    }

    void send_request() {
        answered_ = true;
        if (qp_.is_datagram())
            port_ = static_cast<DatagramQp&>(qp_).port();
        else if (local_peer_)
            port_ = static_cast<std::uint16_t>(qp_.number() | 0x8000U); // A Unix socket has none.
        else
            port_ = transport::local_address_of(conversation_->fd()).port();
        listen_to(*conversation_);
        if (!say(*conversation_, own_greeting(Kind::request), data_))
            shutdown(conversation_->fd(), SHUT_RDWR);
    }

    /// Reads on until one message is complete.
    void listen_to(Conversation& conversation) {
        const std::size_t have = inbox_.size();
        const std::size_t wanted = measure_greeting(inbox_);
        if (wanted <= have)
            return on_message(parse_greeting(inbox_));
        inbox_.resize(wanted);
        conversation.read(std::span(inbox_).subspan(have), guarded([this, have](int error) {
                              // A listener that closes without a word has dropped the request, as it does
                              // when it is freed.
                              if (error != 0)
                                  return end(have == 0 && dialled() ? Ending::refused : Ending::failed,
                                             "the peer closed the connection");
                              listen_to(*conversation_);
                          }));
    }

    [[nodiscard]] bool dialled() const { return service_.port() != 0; }

    void on_message(const std::optional<Message>& message) {
        const Kind kind = message ? message->greeting.kind : Kind{};
        if (!dialled() && kind == Kind::ready)
            return establish({});
        if (dialled() && kind == Kind::accept)
            return on_accept(*message);
        if (dialled() && kind == Kind::reject)
            return end(Ending::rejected, "the peer rejected the request", message->data);
        if (dialled() && kind == Kind::refuse)
            return end(Ending::refused, "the listener has another qualifier or link, or no room");
        end(Ending::failed, kind == Kind::wrong_version
                                ? concat("the peer speaks version ", message->greeting.version,
                                         " of the soft protocol, and we speak ", wire_version)
                                : "the peer does not speak the soft protocol");
    }

    void on_accept(const Message& message) {
        if (qp_.is_datagram())
            return events_.on_resolved(resolve(message.greeting), message.data);
        if (local_peer_) {
            const std::vector<UniqueFd> descriptors = conversation_->take_descriptors();
            if (descriptors.empty())
                return end(Ending::failed, "the shared memory did not arrive (is `ulimit -n` too low?)");
            shm_.emplace(map_shared_area(descriptors.front().get()), 0, *local_peer_,
                         settings_.link != LinkChoice::shm_copy);
        }
        if (!say(*conversation_, own_greeting(Kind::ready)))
            return end(Ending::failed, "the peer closed the connection");
        establish(message.data);
    }

    void establish(PrivateData data) {
        timer_.cancel();
        auto& qp = static_cast<ReliableQp&>(qp_);
        const char* link_name = "tcp";
        if (shm_) {
            auto link = std::make_unique<ShmLink>(conversation_->release(), std::move(*shm_));
            link_name = link->memory().can_copy() ? "shm" : "shm-copy";
            qp.attach(std::move(link), link_events_);
        } else {
            qp.attach(std::make_unique<TcpLink>(conversation_->release(), settings_.silence_limit),
                      link_events_);
        }
        conversation_.reset();
        provider_log()(Topic::cm, "connected over ", link_name);
        events_.on_established(data);
    }

    void end(Ending ending, std::string_view explanation, PrivateData data = {}) {
        timer_.cancel();
        conversation_.reset();
        events_.on_ended(ending, data, explanation);
    }

    void end_soon(Ending ending, const char* explanation) {
        timer_ = transport::Timer(0us, [this, ending, explanation] { end(ending, explanation); });
    }

    void on_link_ended(Ending ending, const char* explanation) override { end(ending, explanation); }

    Settings settings_;
    QueuePair& qp_;
    transport::ConnectionEvents& events_;
    /// Events are posted with a weak reference to this, which dies with the connection.
    std::shared_ptr<LinkEvents> link_events_;
    Address service_;
    std::uint64_t qualifier_ = 0;
    std::uint16_t port_ = 0;
    bool answered_ = false;
    std::optional<pid_t> local_peer_;
    std::vector<std::byte> data_;
    std::vector<std::byte> inbox_;
    std::optional<ShmEnd> shm_;
    std::unique_ptr<Conversation> conversation_;
    transport::Timer timer_;
};

class Request final : public transport::Request {
public:
    Request(const Settings& settings, std::unique_ptr<Conversation> conversation,
            std::optional<pid_t> local_peer, const Greeting& greeting)
        : settings_(settings), conversation_(std::move(conversation)), local_peer_(local_peer),
          greeting_(greeting) {}
    Request(const Request&) = delete;
    Request& operator=(const Request&) = delete;
    ~Request() override { turn_away(Kind::refuse, {}); }

    std::unique_ptr<transport::Connection> accept(transport::Qp& qp, PrivateData data,
                                                  transport::ConnectionEvents& events) override {
        auto connection = std::make_unique<Connection>(settings_, qp, events);
        connection->answer(conversation_, local_peer_, greeting_, data);
        return connection;
    }

    void reject(PrivateData data) noexcept override { turn_away(Kind::reject, data); }

private:
    void turn_away(Kind kind, PrivateData data) noexcept {
        if (const auto conversation = std::move(conversation_))
            say(*conversation, {.kind = kind}, data);
    }

    Settings settings_;
    std::unique_ptr<Conversation> conversation_;
    std::optional<pid_t> local_peer_;
    Greeting greeting_;
};

class Listener final : public transport::Listener {
public:
    Listener(const Settings& settings, std::uint64_t qualifier, transport::ListenerEvents& events)
        : settings_(settings), qualifier_(qualifier), events_(events) {
        const Address service = settings.address.with_port(transport::fold_to_port(qualifier));
        // The Unix socket comes first, so that a local client which finds the port also finds the name.
        if (settings.link != LinkChoice::tcp) {
            UniqueFd socket = transport::open_stream_socket(AF_UNIX);
            const LocalName name(service);
            if (bind(socket.get(), name.get(), name.size()) != 0 || ::listen(socket.get(), SOMAXCONN) != 0)
                transport::throw_errno(errno, "listen for shared-memory links");
            open(local_, std::move(socket), true);
        }
        // Even when TCP is ruled out, the port is what makes the qualifier ours.
        open(remote_, without_pacing_if(service.is_loopback(), transport::listen_tcp(service)), false);
    }

private:
    void open(std::optional<transport::Acceptor>& acceptor, UniqueFd socket, bool local) {
        acceptor.emplace(
            std::move(socket), measure_greeting,
            [this, local](std::unique_ptr<Conversation> conversation, std::span<const std::byte> bytes) {
                on_greeting(std::move(conversation), bytes, local);
            });
    }

    void on_greeting(std::unique_ptr<Conversation> conversation, std::span<const std::byte> bytes,
                     bool local) {
        const std::optional<Message> message = parse_greeting(bytes);
        if (message && message->greeting.kind == Kind::wrong_version) {
            provider_log()(Topic::warning, "refusing a peer that speaks version ", message->greeting.version);
            say(*conversation, {.kind = Kind::wrong_version});
            // Closing with the rest of its greeting unread would reset the connection, and lose the answer.
            std::array<std::byte, 4096> rest;
            recv(conversation->fd(), rest.data(), rest.size(), MSG_DONTWAIT);
            return;
        }
        if (!message || message->greeting.kind != Kind::request)
            return;
        const Greeting& greeting = message->greeting;
        const std::optional<pid_t> peer = local ? peer_of_same_user(conversation->fd()) : std::nullopt;
        auto request = std::make_unique<Request>(settings_, std::move(conversation), peer, greeting);
        if (greeting.qualifier == qualifier_ && (local ? peer.has_value() : settings_.allows_tcp()))
            events_.on_request(std::move(request),
                               {address_in(greeting, settings_.address.v6().sin6_scope_id), message->data,
                                greeting.datagram != 0});
    }

    Settings settings_;
    std::uint64_t qualifier_;
    transport::ListenerEvents& events_;
    std::optional<transport::Acceptor> local_;
    std::optional<transport::Acceptor> remote_;
};

} // namespace

std::unique_ptr<transport::Listener> listen(const Settings& settings, std::uint64_t qualifier,
                                            transport::ListenerEvents& events) {
    return std::make_unique<Listener>(settings, qualifier, events);
}

std::unique_ptr<transport::Connection> connect(const Settings& settings, transport::Qp& qp,
                                               const Address& remote, std::uint64_t qualifier,
                                               PrivateData data, transport::ConnectionEvents& events) {
    auto connection = std::make_unique<Connection>(settings, qp, events);
    connection->dial(remote, qualifier, data);
    return connection;
}

} // namespace dapl::soft
