// Connection set-up through RDMA CM, as OFED's cma provider does it. The queue pairs are our own, so we move
// them through their states. Datagram addresses, which OFED's cma lacks, are traded in the UDP port space.
#include "provider_openib/cm_channel.hpp"
#include "provider_openib/connector.hpp"
#include "provider_openib/wire.hpp"

#include <algorithm>

namespace dapl::openib {
namespace {

using namespace std::chrono_literals;
using transport::Address;
using transport::ConnectionEvents;
using transport::Ending;
using transport::Error;
using transport::Fault;
using transport::PrivateData;

QualifierPorts cm_ports_of(std::uint64_t qualifier) {
    return {qualifier,
            static_cast<std::uint16_t>(qualifier > 0xffff ? qualifier % 32001 + 33534 : qualifier)};
}

/// The statuses with which a peer says that nobody takes the request now.
bool means_refusal(const CmEvent& event, bool datagram) {
    constexpr std::array of_datagrams{1, 2}; // No listener; a reject.
    // No resources; no listener; a reject without our header; see RdmaRequest; and iWARP's two.
    constexpr std::array of_connections{3, 8, 28, 35, -ECONNREFUSED, -ECONNRESET};
    return datagram ? std::ranges::count(of_datagrams, event.status) != 0
                    : std::ranges::count(of_connections, event.status) != 0;
}

std::string describe(const CmEvent& event, std::string_view preface = {}) {
    return text_if_possible([&] {
        return concat(preface, rdma_event_str(event.type), " (",
                      event.status < 0 ? errno_text(-event.status) : concat("status ", event.status), ')');
    });
}

/// Connecting a UDP socket looks up the route, and sends nothing.
bool has_route(const Address& local, const Address& remote) {
    const UniqueFd probe(socket(remote.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return !probe || bind(probe.get(), local.get(), local.size()) != 0 ||
           connect(probe.get(), remote.get(), remote.size()) == 0;
}

/// Private data arrives padded to the size of its message.
PrivateData trimmed(PrivateData data, const CmChannel& channel) {
    return data.first(std::min(data.size(), static_cast<std::size_t>(channel.info().max_private_data)));
}

/// What both ends do alike.
class RdmaConnection : public transport::Connection, protected CmTarget {
public:
    RdmaConnection(CmChannel& channel, VerbsQp& qp, ConnectionEvents& events)
        : channel_(channel), qp_(qp), events_(events) {}

    ~RdmaConnection() override {
        // Destroying the identifier ends an attempt. After the peer's disconnect, this call is our answer.
        if (established_ && DAPL_VERB(rdma_disconnect, id_.get()) == 0 && !ended_)
            channel_.linger(std::move(id_));
    }

    [[nodiscard]] std::uint16_t local_port() const override {
        return id_ ? ntohs(rdma_get_src_port(id_.get())) : 0;
    }

protected:
    /// What RDMA CM wants the queue pair's next state to be.
    struct Transition {
        ibv_qp_attr attributes{};
        int mask = 0;
    };

    [[nodiscard]] Transition transition(ibv_qp_state state) const {
        Transition next{{.qp_state = state}};
        if (DAPL_VERB(rdma_init_qp_attr, id_.get(), &next.attributes, &next.mask) != 0)
            throw Error(Fault::internal, "the peer left during the handshake: " + errno_text(errno));
        return next;
    }

    /// Takes the partition of the path. It can be done again, for another path.
    void join_partition() {
        const auto [attributes, mask] = transition(IBV_QPS_INIT);
        qp_.advance(attributes, mask);
    }

    /// Without `reads`, the depths are those that the peer's answer gave.
    void make_ready(const std::optional<ReadDepths>& reads) {
        for (const ibv_qp_state state : {IBV_QPS_RTR, IBV_QPS_RTS}) {
            auto [attributes, mask] = transition(state);
            if (reads) {
                attributes.max_dest_rd_atomic = reads->in;
                attributes.max_rd_atomic = reads->out;
            }
            if (mask != 0)
                qp_.advance(attributes, mask);
        }
    }

    [[nodiscard]] rdma_conn_param parameters(PrivateData data, ReadDepths reads) const {
        const Settings& settings = channel_.port().settings();
        return {.private_data = data.empty() ? nullptr : data.data(),
                .private_data_len = static_cast<std::uint8_t>(data.size()),
                .responder_resources = reads.in,
                .initiator_depth = reads.out,
                .flow_control = 1,
                .retry_count = settings.ack_retries,
                .rnr_retry_count = settings.rnr_retries,
                .srq = qp_.has_srq(),
                .qp_num = qp_.number()};
    }

    void end(Ending ending, std::string_view explanation, PrivateData data = {}) {
        if (!std::exchange(ended_, true))
            events_.on_ended(ending, data, explanation);
    }

    CmChannel& channel_;
    VerbsQp& qp_;
    ConnectionEvents& events_;
    Owned<rdma_cm_id> id_;

    bool established_ = false;
    bool ended_ = false;
};

class ActiveRdmaConnection final : public RdmaConnection {
public:
    ActiveRdmaConnection(CmChannel& channel, VerbsQp& qp, const Address& remote, std::uint64_t qualifier,
                         PrivateData data, ConnectionEvents& events)
        : RdmaConnection(channel, qp, events), local_(source_for(remote)), remote_(remote),
          ports_(cm_ports_of(qualifier)), data_(data.begin(), data.end()) {
        if (qp.is_datagram()) {
            data_ = wire::encode({qp.address(channel.port().gid().gid), data_});
            ports_.privileged = 0;
        }
        resolve(ports_.ours);
    }

    /// RDMA CM does not tell of the peer's "wait", so a resolved route is all that can be known. It also
    /// resolves any address on an interface without ARP, whether or not the host has a route to it.
    [[nodiscard]] bool host_answered() const override { return resolved_ && has_route(local_, remote_); }

private:
    /// The adapter's address, or for a peer of another kind one of that kind on the same interface.
    [[nodiscard]] Address source_for(const Address& remote) const {
        const Address& own = channel_.info().address;
        const auto reaches = [&remote](const Address& local) {
            return local.family() == remote.family() && local.is_link_local() == remote.is_link_local();
        };
        if (reaches(own))
            return own;
        const auto all = transport::interface_addresses();
        for (const auto& [interface, address] : all)
            for (const auto& other : all)
                if (address.same_host(own) && other.interface == interface && reaches(other.address))
                    return other.address;
        throw Error(Fault::bad_address, concat(channel_.port().text(), " has no address from which ",
                                               remote.text(), " could be reached"));
    }

    void resolve(std::uint16_t port) {
        remote_ = seen_from(local_, remote_).with_port(port);
        CmTarget& target = *this;
        id_ = channel_.create_id(qp_.is_datagram() ? RDMA_PS_UDP : RDMA_PS_TCP, target);
        check(DAPL_VERB(rdma_bind_addr, id_.get(), local_.get()), "bind to the adapter's address");
        const int limit = channel_.port().settings().address_timeout_ms;
        if (DAPL_VERB(rdma_resolve_addr, id_.get(), nullptr, remote_.get(), limit) == 0)
            return;
        const int error = errno;
        if (error == ENOMEM)
            transport::throw_errno(error, "resolve " + remote_.text());
        soon_ = transport::Timer(0us, [this, error] { fail(Ending::unreachable, errno_text(error)); });
    }

    void fail(Ending ending, std::string_view cause, PrivateData data = {}) {
        const std::string explanation = text_if_possible([&] {
            return concat("connecting to ", remote_.text(), " RDMA port ", remote_.port(), ": ", cause);
        });
        end(ending, explanation, data);
    }

    void on_cm_event(CmEvent& event) override {
        if (established_)
            return end(Ending::disconnected, "the peer disconnected");
        if (ended_)
            return;
        const bool is_answer =
            event.type == RDMA_CM_EVENT_CONNECT_RESPONSE || event.type == RDMA_CM_EVENT_ESTABLISHED;
        std::optional<wire::DatagramMessage> answer;
        transport::DatagramPeer peer{};
        try {
            if (!is_answer && proceed(event))
                return;
            if (is_answer && qp_.is_datagram()) {
                answer = wire::parse_datagram_message(event.data());
                if (!answer)
                    throw Error(Fault::internal, "the answer is not a datagram address");
                peer = qp_.pd().datagram_peer(channel_.port().gid(), answer->qp);
            } else if (is_answer) {
                complete(event);
            }
        } catch (const std::exception& error) {
            return fail(Ending::failed, error.what());
        }
        // Each of these may destroy this object.
        if (!is_answer)
            on_failure(event);
        else if (answer)
            events_.on_resolved(peer, trimmed(answer->data, channel_));
        else
            events_.on_established(trimmed(event.data(), channel_));
    }

    /// Takes the next step towards the peer, unless the event is a failure.
    bool proceed(const CmEvent& event) {
        if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
            if (port_of(*id_) != channel_.port().name())
                throw Error(Fault::internal, "the route does not lead through " + channel_.port().text());
            check(DAPL_VERB(rdma_resolve_route, id_.get(), channel_.port().settings().route_timeout_ms),
                  "resolve the route");
        } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
            resolved_ = true;
            if (!qp_.is_datagram())
                join_partition();
            rdma_conn_param request = parameters(data_, qp_.reads());
            check(DAPL_VERB(rdma_connect, id_.get(), &request), "send the request");
        } else if (ports_.privileged != 0 && means_refusal(event, false) &&
                   !wire::parse_reject(event.data())) {
            resolve(std::exchange(ports_.privileged, 0));
        } else {
            return false;
        }
        return true;
    }

    void complete(const CmEvent& event) {
        if (event.type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
            make_ready(std::nullopt);
            check(DAPL_VERB(rdma_establish, id_.get()), "confirm the connection");
        } else {
            // iWARP: the driver has readied the queue pair, and the peer may send only once we have.
            check(qp_.sender.send_nothing(0, 0), "send the first message");
        }
        established_ = true;
    }

    void on_failure(const CmEvent& event) {
        const bool declined =
            event.type == (qp_.is_datagram() ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED);
        const auto reject = declined ? wire::parse_reject(event.data()) : std::nullopt;
        const bool refused = means_refusal(event, qp_.is_datagram());
        if (reject && refused)
            fail(Ending::rejected, "the peer rejected the request", trimmed(*reject, channel_));
        else if (refused)
            fail(Ending::refused, "nothing takes requests on this qualifier");
        else if (event.type == RDMA_CM_EVENT_ADDR_ERROR || event.type == RDMA_CM_EVENT_ROUTE_ERROR ||
                 event.type == RDMA_CM_EVENT_UNREACHABLE || event.status == -ETIMEDOUT)
            fail(Ending::unreachable, describe(event));
        else
            fail(Ending::failed, describe(event));
    }

    Address local_;
    Address remote_;
    QualifierPorts ports_;
    wire::Bytes data_;
    bool resolved_ = false;
    transport::Timer soon_;
};

/// What a request said, beyond its private data.
struct Wish {
    ReadDepths reads; ///< From our side.
    std::optional<QpAddress> datagram_qp;
};

class PassiveRdmaConnection final : public RdmaConnection {
public:
    /// Takes `id` unless it throws.
    PassiveRdmaConnection(CmChannel& channel, VerbsQp& qp, Owned<rdma_cm_id>& id, const Wish& wish,
                          PrivateData data, ConnectionEvents& events)
        : RdmaConnection(channel, qp, events) {
        if (wish.datagram_qp.has_value() != qp.is_datagram())
            throw Error(Fault::bad_argument, "the request is for another service type");
        if (wish.datagram_qp)
            answer_datagram(id, *wish.datagram_qp, data);
        else
            accept(id, wish.reads, data);
    }

    ~PassiveRdmaConnection() override { qp_.on_early_data = nullptr; }

    [[nodiscard]] bool host_answered() const override { return true; }

private:
    void answer_datagram(Owned<rdma_cm_id>& id, const QpAddress& client, PrivateData data) {
        const GidEntry from = channel_.port().gid_towards(client.gid).value_or(channel_.port().gid());
        const transport::DatagramPeer peer = qp_.pd().datagram_peer(from, client);
        const wire::Bytes bytes = wire::encode({qp_.address(from.gid), {data.begin(), data.end()}});
        soon_ = transport::Timer(0us, [this, peer] { events_.on_resolved(peer, {}); });
        rdma_conn_param answer = parameters(bytes, {});
        check(DAPL_VERB(rdma_accept, id.get(), &answer), "answer the request");
        id_ = std::move(id);
        id_->context = nullptr;
    }

    void accept(Owned<rdma_cm_id>& id, ReadDepths asked, PrivateData data) {
        // The client's own depth is what it will use, so we serve all of it that the device can.
        const ReadDepths reads{
            static_cast<std::uint8_t>(std::min<int>(asked.in, channel_.info().max_reads_in)),
            std::min(asked.out, qp_.reads().out)};
        qp_.on_early_data = [this] { DAPL_VERB(rdma_notify, id_.get(), IBV_EVENT_COMM_EST); };
        // The queue pair is about to change, so from here on a failure ends the attempt.
        id_ = std::move(id);
        id_->context = static_cast<CmTarget*>(this);
        try {
            join_partition();
            make_ready(reads);
            rdma_conn_param answer = parameters(data, reads);
            check(DAPL_VERB(rdma_accept, id_.get(), &answer), "answer the request");
        } catch (const std::exception& error) {
            qp_.on_early_data = nullptr;
            soon_ = transport::Timer(
                0us, [this, cause = std::string(error.what())] { end(Ending::failed, cause); });
        }
    }

    void on_cm_event(CmEvent& event) override {
        if (established_)
            return end(Ending::disconnected, "the peer disconnected");
        if (ended_)
            return;
        if (event.type != RDMA_CM_EVENT_ESTABLISHED && event.type != RDMA_CM_EVENT_DISCONNECTED)
            return end(Ending::failed, describe(event, "the client left before it was accepted: "));
        // A disconnect that overtook the confirmation shows that the client was connected.
        if (event.type == RDMA_CM_EVENT_DISCONNECTED) {
            const auto disconnect = [this] { end(Ending::disconnected, "the peer disconnected"); };
            try {
                soon_ = transport::Timer(0us, disconnect);
            } catch (const std::bad_alloc&) {
                return disconnect();
            }
        }
        established_ = true;
        events_.on_established({});
    }

    transport::Timer soon_;
};

class RdmaRequest final : public transport::Request {
public:
    RdmaRequest(CmChannel& channel, Owned<rdma_cm_id> id, const Wish& wish)
        : channel_(channel), id_(std::move(id)), wish_(wish) {}

    ~RdmaRequest() override {
        // The one reason that we can give besides "consumer", which OFED would take for dat_cr_reject.
        if (id_)
            DAPL_VERB(rdma_reject_ece, id_.get(), nullptr, 0);
    }

    std::unique_ptr<transport::Connection> accept(transport::Qp& qp, PrivateData data,
                                                  ConnectionEvents& events) override {
        return std::make_unique<PassiveRdmaConnection>(channel_, static_cast<VerbsQp&>(qp), id_, wish_, data,
                                                       events);
    }

    void reject(PrivateData data) noexcept override {
        try {
            const wire::Bytes bytes = wire::encode_reject(data);
            DAPL_VERB(rdma_reject, id_.get(), bytes.data(), static_cast<std::uint8_t>(bytes.size()));
            id_.reset();
        } catch (const std::bad_alloc&) {
            // The destructor refuses the request.
        }
    }

private:
    CmChannel& channel_;
    Owned<rdma_cm_id> id_;
    Wish wish_;
};

class RdmaListener final : public transport::Listener, private CmTarget {
public:
    RdmaListener(CmChannel& channel, std::uint64_t qualifier, transport::ListenerEvents& events)
        : channel_(channel), events_(events) {
        const QualifierPorts ports = cm_ports_of(qualifier);
        listen(RDMA_PS_TCP, ports.ours);
        if (channel.info().datagrams)
            listen(RDMA_PS_UDP, ports.ours);
        try {
            if (ports.privileged != 0)
                listen(RDMA_PS_TCP, ports.privileged);
        } catch (const Error& error) {
            provider_log()(Topic::cm, "OFED's clients cannot reach qualifier ", qualifier, ": ",
                           error.what());
        }
    }

private:
    void listen(rdma_port_space space, std::uint16_t port) {
        Owned<rdma_cm_id> id = channel_.create_id(space, *this);
        Address address = channel_.info().address.with_port(port);
        // A backlog of zero is the kernel's largest.
        if (DAPL_VERB(rdma_bind_addr, id.get(), address.get()) != 0 ||
            DAPL_VERB(rdma_listen, id.get(), 0) != 0) {
            const int error = errno;
            transport::throw_errno(error, concat("listen on ", address.text(), " RDMA port ", port));
        }
        if (port_of(*id) != channel_.port().name())
            throw Error(Fault::no_device, concat("RDMA CM does not serve ", address.text(), " through ",
                                                 channel_.port().text()));
        ids_.push_back(std::move(id));
    }

    void on_cm_event(CmEvent& event) override {
        if (!event.request)
            return;
        const Address remote = Address::from(rdma_get_peer_addr(event.request.get())).value_or(Address());
        const bool datagram = event.request->ps == RDMA_PS_UDP;
        const auto message = datagram ? wire::parse_datagram_message(event.data()) : std::nullopt;
        if (datagram && !message)
            return;
        const Wish wish = message ? Wish{.datagram_qp = message->qp}
                                  : Wish{.reads = {event.responder_resources, event.initiator_depth}};
        const PrivateData data = trimmed(message ? PrivateData(message->data) : event.data(), channel_);
        events_.on_request(std::make_unique<RdmaRequest>(channel_, std::move(event.request), wish),
                           {remote, data, datagram});
    }

    CmChannel& channel_;
    transport::ListenerEvents& events_;
    std::vector<Owned<rdma_cm_id>> ids_;
};

class RdmaConnector final : public Connector {
public:
    RdmaConnector(Adapter& adapter, AsyncTarget& device) : channel_(adapter, device) {}

    // On iWARP, what librdmacm's 8-bit length leaves after the header of a reject.
    [[nodiscard]] int max_private_data() const override { return channel_.port().is_iwarp() ? 248 : 56; }

    std::unique_ptr<transport::Listener> listen(std::uint64_t qualifier,
                                                transport::ListenerEvents& events) override {
        return std::make_unique<RdmaListener>(channel_, qualifier, events);
    }

    std::unique_ptr<transport::Connection> connect(VerbsQp& qp, const Address& remote,
                                                   std::uint64_t qualifier, PrivateData data,
                                                   ConnectionEvents& events) override {
        return std::make_unique<ActiveRdmaConnection>(channel_, qp, remote, qualifier, data, events);
    }

private:
    CmChannel channel_;
};

} // namespace

std::unique_ptr<Connector> make_rdma_connector(Adapter& adapter, AsyncTarget& device) {
    return std::make_unique<RdmaConnector>(adapter, device);
}

} // namespace dapl::openib
