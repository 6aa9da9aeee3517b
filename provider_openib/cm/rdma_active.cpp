#include "provider_openib/cm/rdma_active.hpp"

#include "dapl/transport/ports.hpp"
#include "provider_openib/cm/cm_device.hpp"

#include <algorithm>

namespace dapl::openib {

using transport::Address;
using transport::Ending;
using transport::Error;
using transport::Fault;

namespace {

/// Connecting a UDP socket looks up the route, and sends nothing.
bool has_route(const Address& local, const Address& remote) {
    const UniqueFd probe(socket(remote.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return !probe || !transport::bind_to(probe.get(), local) ||
           connect(probe.get(), remote.get(), remote.size()) == 0;
}

} // namespace

ActiveRdmaConnection::ActiveRdmaConnection(const Call& call, const char* port_kind)
    : RdmaConnection(call.channel, call.qp, call.events), ports_(call.ports),
      request_(call.data.begin(), call.data.end()), port_kind_(port_kind), local_(source_for(call.remote)),
      remote_(call.remote.seen_from(local_).with_port(ports_.ours)) {}

/// RDMA CM does not tell of the peer's "wait", so a resolved route is all that can be known. It also resolves
/// any address on an interface without ARP, whether or not the host has a route to it.
bool ActiveRdmaConnection::host_answered() const {
    return resolved_ && has_route(local_, remote_);
}

/// The adapter's address, or for a peer of another kind one of that kind on the same interface.
Address ActiveRdmaConnection::source_for(const Address& remote) const {
    const Address& own = channel_.info().address;
    const auto reaches = [&remote](const Address& local) {
        return local.family() == remote.family() && local.is_link_local() == remote.is_link_local();
    };
    if (reaches(own))
        return own;
    const auto all = transport::interface_addresses();
    for (const auto& each : all)
        for (const auto& other : all)
            if (each.address.same_host(own) && other.interface == each.interface && reaches(other.address))
                return other.address;
    throw Error(Fault::bad_address, concat(channel_.port().text(), " has no address from which ",
                                           remote.text(), " could be reached"));
}

std::string ActiveRdmaConnection::destination() const {
    return concat(remote_.text(), ' ', port_kind_, " port ", remote_.port());
}

void ActiveRdmaConnection::resolve() {
    assert(!awaiting_peer_ && !established_ && !ended_);
    id_ = channel_.create_id(qp_->is_datagram() ? RDMA_PS_UDP : RDMA_PS_TCP, *this);
    if (bind_cm_id(id_.get(), local_) != 0) {
        const int error = errno;
        throw_verb_error(error, concat("bind to ", local_.text(), " in order to reach ", destination()));
    }
    const int limit = channel_.port().settings().address_timeout_ms;
    if (DAPL_VERB(rdma_resolve_addr, id_.get(), nullptr, remote_.get(), limit) == 0)
        return;
    const int error = errno;
    if (error == ENOMEM)
        transport::throw_errno(error, "resolve " + destination());
    soon_ = transport::Timer({}, [this, error] { fail(Ending::unreachable, errno_text(error)); });
}

void ActiveRdmaConnection::on_cm_event(CmEvent& event) {
    awaiting_peer_ = false;
    if (established_)
        return on_disconnect();
    if (ended_)
        return;
    attempt([this, &event] {
        switch (event.type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
        case RDMA_CM_EVENT_ROUTE_ERROR:
            return on_resolution(event);
        case RDMA_CM_EVENT_CONNECT_RESPONSE:
        case RDMA_CM_EVENT_ESTABLISHED:
            return on_answer(event);
        default:
            return on_failure(event);
        }
    });
}

void ActiveRdmaConnection::on_resolution(const CmEvent& event) {
    const Settings& settings = channel_.port().settings();
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        if (!channel_.is_on_device(id_))
            throw Error(Fault::internal, "the route does not lead through " + channel_.port().text());
        check(DAPL_VERB(rdma_resolve_route, id_.get(), settings.route_timeout_ms), "resolve the route");
    } else if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        resolved_ = true;
        address_tries_ = route_tries_ = 0;
        send_request();
        awaiting_peer_ = true;
    } else if (event.status == -ETIMEDOUT &&
               (event.type == RDMA_CM_EVENT_ADDR_ERROR ? ++address_tries_ < settings.address_tries
                                                       : ++route_tries_ < settings.route_tries)) {
        // A busy link loses ARP's packets, and a subnet manager falls behind when a job starts.
        resolve();
    } else {
        fail(event);
    }
}

bool ActiveRdmaConnection::renew_qp() {
    transport::Qp* fresh = events_.renew_qp();
    if (fresh != nullptr)
        qp_ = static_cast<VerbsQp*>(fresh);
    return fresh != nullptr;
}

bool ActiveRdmaConnection::is_other_service(wire::Mark mark) const {
    return mark == wire::Mark::other || (mark == wire::Mark::absent && remote_.port() != ports_.of_ofed);
}

void ActiveRdmaConnection::on_refusal(bool qp_failed) {
    // Ending::refused promises a queue pair that can connect.
    const bool usable = !qp_failed || renew_qp();
    if (usable && ports_.privileged != 0) {
        remote_ = remote_.with_port(std::exchange(ports_.privileged, 0));
        resolve();
    } else if (met_other_service_) {
        // The core would try again after a refusal, and trouble that service each time.
        fail(Ending::failed, other_service);
    } else {
        fail(usable ? Ending::refused : Ending::failed, "nothing takes requests on this qualifier");
    }
}

void ActiveRdmaConnection::on_other_service(bool qp_failed) {
    met_other_service_ = true;
    on_refusal(qp_failed);
}

void ActiveRdmaConnection::fail(const CmEvent& event) {
    constexpr std::array types{RDMA_CM_EVENT_ADDR_ERROR, RDMA_CM_EVENT_ROUTE_ERROR,
                               RDMA_CM_EVENT_UNREACHABLE};
    constexpr std::array errors{ETIMEDOUT, EHOSTUNREACH, EHOSTDOWN, ENETUNREACH, ENETDOWN};
    const bool unreachable =
        std::ranges::count(types, event.type) != 0 || std::ranges::count(errors, -event.status) != 0;
    fail(unreachable ? Ending::unreachable : Ending::failed, describe(event));
}

void ActiveRdmaConnection::fail(Ending ending, std::string_view cause, transport::PrivateData data) {
    end(ending, text_if_possible([&] { return concat("connecting to ", destination(), ": ", cause); }), data);
}

} // namespace dapl::openib
