// The calling end of the handshake, and the choice of link.
#include "dapl/support/descriptor_state.hpp"
#include "dapl/support/log.hpp"
#include "provider_soft/cm/connection.hpp"

namespace dapl::soft {
namespace {

using transport::Address;
using transport::Conversation;
using transport::Ending;

/// Only an address of this host can be bound.
bool is_on_this_host(const Address& address) {
    return transport::bind_to(transport::open_stream_socket(address.family()).get(), address.with_port(0));
}

/// A listener that closes without a word has dropped the caller, as it does when it is freed.
Ending ending_of(int error) {
    if (error == ECONNREFUSED || error == ECONNRESET)
        return Ending::refused;
    return error == EHOSTUNREACH || error == ENETUNREACH || error == ETIMEDOUT || error == EHOSTDOWN ||
                   error == EINVAL
               ? Ending::unreachable
               : Ending::failed;
}

class Connector final : public Connection {
public:
    Connector(Adapter& adapter, transport::Qp& qp, transport::ConnectionEvents& events, const Address& remote,
              std::uint64_t qualifier, transport::PrivateData data)
        : Connection(adapter, qp, events), service_(remote.with_port(transport::fold_to_port(qualifier))),
          qualifier_(qualifier), data_(data.begin(), data.end()), may_share_(adapter.settings.allows_shm()) {}

    void dial() {
        if (!dial_locally())
            dial_tcp();
    }

    [[nodiscard]] bool host_answered() const override { return answered_; }
    [[nodiscard]] std::uint16_t local_port() const override { return port_; }
    [[nodiscard]] std::uint16_t remote_port() const override { return service_.port(); }

private:
    using Kind = Greeting::Kind;

    /// Says whether a listener on this host has taken the call, or will.
    bool dial_locally() {
        if (!may_share_)
            return false;
        UniqueFd socket;
        try {
            socket = transport::open_stream_socket(AF_UNIX);
            const LocalName name(service_);
            if (::connect(socket.get(), name.get(), name.size()) == 0)
                peer_ = require_sharing_peer(adapter_, socket.get());
            else if (errno == ECONNREFUSED)
                return false;
            else if (errno == EAGAIN)
                socket.reset();
            else
                transport::throw_errno(errno, "reach a listener on this host");
        } catch (const transport::Error& error) {
            give_up_sharing(error.what());
            return false;
        }
        answered_ = true;
        if (!socket) {
            // The listener's backlog is full, because it is busy or stopped.
            conversation_.reset();
            timer_ = transport::Timer(tunable::backlog_retry, guarded([this] { dial(); }));
            return true;
        }
        conversation_ = std::make_unique<Conversation>(std::move(socket));
        local_ = true;
        ask({.kind = Kind::hello, .qualifier = qualifier_});
        return true;
    }

    void give_up_sharing(std::string_view reason) {
        may_share_ = local_ = requested_ = false;
        obstacle_ = reason;
        memory_.reset();
        note_no_memory(adapter_, reason);
    }

    void dial_tcp() {
        const Settings& settings = adapter_.settings;
        if (!settings.allows_tcp())
            return end_without_tcp();
        conversation_ = std::make_unique<Conversation>(transport::open_stream_socket(service_.family()));
        prepare_tcp(conversation_->fd(), settings, is_surely_local());
        const std::optional<int> outcome = conversation_->start_dial(settings.address, service_);
        if (outcome == 0)
            return on_dialled();
        conversation_->finish_dial(outcome, guarded([this](int error) {
                                       error == 0 ? on_dialled() : end(ending_of(error), errno_text(error));
                                   }));
    }

    [[nodiscard]] bool is_surely_local() const {
        return service_.is_loopback() || service_.same_host(adapter_.settings.address);
    }

    void on_dialled() {
        answered_ = true;
        // The listener may have appeared on this host since we looked.
        if (!is_surely_local() || !dial_locally())
            greet_over_tcp();
    }

    void greet_over_tcp() {
        proof_.emplace(adapter_.identity, trust::Proof::Role::caller, conversation_->fd(), qualifier_,
                       qp_.peer_key);
        ask({.kind = Kind::hello, .qualifier = qualifier_, .claim = proof_->hello(wants_proof_)});
        adapter_.seccomp.review();
    }

    void on_challenge(const trust::Claim& challenge) {
        if (const std::optional<trust::Claim> answer = proof_->answer(challenge)) {
            Greeting greeting = request();
            greeting.claim = *answer;
            return ask(greeting, data_);
        }
        // The kernel cannot vouch for a listener that has dropped us meanwhile.
        if (shows(conversation_->fd(), POLLRDHUP))
            return end(Ending::refused, "the peer closed the connection");
        // The listener's kernel vouches for us, but this process cannot see as much.
        if (challenge.wants_proof == 0 && !std::exchange(wants_proof_, true))
            return dial_tcp();
        say(*conversation_, {.kind = Kind::distrust});
        end_loudly(proof_->refusal());
    }

    /// For what only the user can mend, and a program's "connection refused" would not explain.
    void end_loudly(const std::string& explanation) {
        notice_once(explanation);
        end(Ending::failed, explanation);
    }

    void end_without_tcp() {
        conversation_.reset();
        Ending ending = Ending::failed;
        if (may_share_) {
            ending = is_on_this_host(service_) ? Ending::refused : Ending::unreachable;
            obstacle_ = ending == Ending::refused ? "nothing takes shared-memory links on that qualifier"
                                                  : "the peer is on another host";
        }
        timer_ =
            transport::Timer({}, [this, ending, text = obstacle_ + ", and DAPL_SOFT_LINK rules out TCP"] {
                end(ending, text);
            });
    }

    Greeting request() {
        // A Unix socket has no port.
        Greeting greeting =
            own_greeting(Kind::request, local_ ? static_cast<std::uint16_t>(qp_.number() | 0x8000U)
                                               : transport::local_address_of(conversation_->fd()).port());
        requested_ = true;
        port_ = greeting.port;
        return greeting;
    }

    void await_answer() {
        conversation_->receive(measure_greeting, guarded([this](int error, ConstBytes bytes) {
                                   if (error != 0 && error != EPROTO)
                                       return end(ending_of(error), error == ECONNRESET
                                                                        ? "the peer closed the connection"
                                                                        : errno_text(error));
                                   on_answer(error == 0 ? parse_greeting(bytes) : std::nullopt);
                               }));
    }

    void ask(const Greeting& greeting, ConstBytes data = {}) {
        // If the peer has gone, the read finds that out.
        if (!say(*conversation_, greeting, data))
            shutdown(conversation_->fd(), SHUT_RDWR);
        await_answer();
    }

    void on_answer(const std::optional<Message>& message) {
        const Kind kind = message ? message->greeting.kind : Kind{};
        if (kind == Kind::segment && local_ && !requested_)
            return on_segment();
        if (kind == Kind::challenge && !local_ && !requested_)
            return on_challenge(message->greeting.claim);
        if (kind == Kind::distrust && !local_)
            return end_loudly(proof_->refusal());
        if (kind == Kind::no_memory && local_) {
            give_up_sharing(concat(
                "at the listener, ",
                std::string_view(reinterpret_cast<const char*>(message->data.data()), message->data.size())));
            return dial_tcp();
        }
        if (kind == Kind::accept && requested_)
            return on_accept(*message);
        if (kind == Kind::reject && requested_)
            return end(Ending::rejected, "the peer rejected the request", message->data);
        if (kind == Kind::refuse)
            return end(Ending::refused, "the listener has another qualifier or link, or no room");
        if (kind == Kind::wrong_version)
            return end_loudly(concat("the service at ", service_.text(), " speaks version ",
                                     message->greeting.version, " of the soft protocol, and we speak ",
                                     wire_version));
        end(Ending::failed, "the peer does not speak the soft protocol");
    }

    void on_segment() {
        try {
            std::shared_ptr<const Mapping> peer_adapter =
                adapter_.segment.map_peer(take_files(*conversation_, 1).front().get());
            const UniqueFd file = LinkSegment::create_file();
            announce(memory_.emplace(SharedMemory{{file.get(), 0}, std::move(peer_adapter), peer_}));
            const std::array files{adapter_.segment.fd(), file.get()};
            if (say(*conversation_, request(), data_, files))
                return await_answer();
            if (errno == EPIPE || errno == ECONNRESET)
                return end(Ending::refused, "the peer closed the connection");
            transport::throw_errno(errno, "send shared memory to the peer");
        } catch (const transport::Error& error) {
            give_up_sharing(error.what());
        }
        dial_tcp();
    }

    void on_accept(const Message& message) {
        if (qp_.is_datagram())
            return events_.on_resolved(
                resolve(service_.seen_from(adapter_.settings.address), message.greeting), message.data);
        if (!say(*conversation_, own_greeting(Kind::ready, port_)))
            return end(Ending::failed, "the peer closed the connection");
        establish(message.data);
    }

    const Address service_;
    const std::uint64_t qualifier_;
    const std::vector<std::byte> data_;
    std::uint16_t port_ = 0;
    bool answered_ = false;
    bool local_ = false; ///< The conversation is on a Unix socket, with the process `peer_`.
    pid_t peer_ = 0;
    std::optional<trust::Proof> proof_; ///< For a conversation on TCP.
    bool wants_proof_ = false;
    bool requested_ = false; ///< The listener has been trusted with the request.
    bool may_share_;
    std::string obstacle_; ///< Why it may not.
};

} // namespace

std::unique_ptr<transport::Connection> connect(Adapter& adapter, transport::Qp& qp, const Address& remote,
                                               std::uint64_t qualifier, transport::PrivateData data,
                                               transport::ConnectionEvents& events) {
    auto connector = std::make_unique<Connector>(adapter, qp, events, remote, qualifier, data);
    connector->dial();
    return connector;
}

} // namespace dapl::soft
