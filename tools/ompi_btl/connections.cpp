#include "tools/ompi_btl/connections.hpp"

#include <algorithm>
#include <cstring>

namespace dapl::btl {
namespace {

using tools::check;

// A listener whose EVD is full refuses for a moment; one that has gone refuses for ever.
constexpr int max_refusals = 5;

// The private data of a call.
struct Hello {
    std::uint32_t version;
    opal_process_name_t name;
};

std::uint64_t number_of(opal_process_name_t name) {
    return std::uint64_t{name.jobid} << 32 | name.vpid;
}

} // namespace

std::string describe(const Peer& peer) {
    const bool our_job = peer.name.jobid == OPAL_PROC_MY_NAME.jobid;
    return "rank " + std::to_string(peer.name.vpid) + (our_job ? "" : " of another job");
}

Connections::Connections(const Adapter& adapter, const Settings& settings)
    : adapter_(adapter), settings_(settings) {
    size_evds(1);
    DAT_SRQ_ATTR shape{static_cast<DAT_COUNT>(settings.receive_buffers), 1, DAT_SRQ_LW_DEFAULT};
    check(dat_srq_create(adapter.ia.get(), adapter.pz.get(), &shape, srq_.out()),
          "cannot create the receive queue");
    check(dat_psp_create_any(adapter.ia.get(), &card_.qualifier, events_.handle.get(), DAT_PSP_CONSUMER_FLAG,
                             listener_.out()),
          "cannot listen on " + adapter.name);
    card_.version = wire_version;
    card_.max_send_size = settings.max_send_size;
    adapter.provider.copy(card_.provider, sizeof card_.provider - 1);
    card_.address = adapter.address;
}

void Connections::make_room(GrowingEvd& evd, DAT_EVD_FLAGS flags, std::size_t needed) {
    if (needed <= evd.length)
        return;
    const auto most = static_cast<std::size_t>(adapter_.limits.max_evd_qlen);
    if (needed > most)
        throw std::runtime_error(adapter_.name +
                                 " has no EVD long enough for this many peers: lower btl_dapl_send_depth");
    const auto length = static_cast<DAT_COUNT>(std::min(std::max(needed, 2 * evd.length), most));
    if (evd.handle) {
        check(dat_evd_resize(evd.handle.get(), length), "cannot resize an EVD");
        note("resized an EVD from " + std::to_string(evd.length) + " to " + std::to_string(length));
    } else {
        check(dat_evd_create(adapter_.ia.get(), length, DAT_HANDLE_NULL, flags, evd.handle.out()),
              "cannot create an EVD");
    }
    evd.length = length;
}

void Connections::size_evds(std::size_t endpoints) {
    make_room(transfers_, DAT_EVD_DTO_FLAG, settings_.receive_buffers + endpoints * settings_.send_depth);
    // Every rank may call at once, and each endpoint has an event at its start and one at its end.
    make_room(events_, DAT_EVD_FLAGS(DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG),
              std::min<std::size_t>(settings_.job_size + 2 * endpoints + 8, adapter_.limits.max_evd_qlen));
}

Peer& Connections::peer(opal_process_name_t name) {
    Peer& found = peers_[number_of(name)];
    found.name = name;
    return found;
}

void Connections::create_endpoint(Peer& peer, tools::EpHandle& ep) {
    size_evds(owners_.size() + 1);
    const DAT_IA_ATTR& limits = adapter_.limits;
    const DAT_COUNT reads = std::min({limits.max_rdma_read_per_ep_in, limits.max_rdma_read_per_ep_out, 16});
    const DAT_EP_ATTR attributes{.service_type = DAT_SERVICE_TYPE_RC,
                                 .max_message_size = limits.max_message_size,
                                 .max_rdma_size = limits.max_rdma_size,
                                 .max_recv_dtos = 1,
                                 .max_request_dtos = static_cast<DAT_COUNT>(settings_.send_depth),
                                 .max_recv_iov = 1,
                                 .max_request_iov = 1,
                                 .max_rdma_read_in = reads,
                                 .max_rdma_read_out = reads,
                                 .srq_soft_hw = DAT_HW_DEFAULT,
                                 .max_rdma_read_iov = 1,
                                 .max_rdma_write_iov = 1};
    check(dat_ep_create_with_srq(adapter_.ia.get(), adapter_.pz.get(), transfer_evd(), transfer_evd(),
                                 events_.handle.get(), srq(), &attributes, ep.out()),
          "cannot create an endpoint for " + describe(peer));
    owners_[ep.get()] = &peer;
    handshakes_.insert(ep.get());
}

void Connections::free_endpoint(tools::EpHandle& ep) {
    owners_.erase(ep.get());
    handshakes_.erase(ep.get());
    ep.reset();
}

void Connections::reach(Peer& peer) {
    if (peer.ended && !peer.outgoing && !peer.incoming)
        throw std::runtime_error("a message is addressed to " + describe(peer) + ", which has finalized");
    if (peer.outgoing || peer.incoming || peer.expecting_call)
        return;
    create_endpoint(peer, peer.outgoing);
    // The scope of a link-local address is an interface of the host that uses it.
    tools::Address address = peer.card.address;
    if (address.family() == AF_INET6 && card_.address.family() == AF_INET6)
        reinterpret_cast<sockaddr_in6*>(address.get())->sin6_scope_id =
            reinterpret_cast<const sockaddr_in6*>(card_.address.get())->sin6_scope_id;
    // The peer answers when it next calls MPI, which may be hours away.
    Hello hello{wire_version, OPAL_PROC_MY_NAME};
    check(dat_ep_connect(peer.outgoing.get(), address.get(), peer.card.qualifier, DAT_TIMEOUT_INFINITE,
                         sizeof hello, &hello, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG),
          "cannot connect to " + describe(peer));
}

void Connections::answer(DAT_CR_HANDLE request) {
    DAT_CR_PARAM call{};
    check(dat_cr_query(request, DAT_CR_FIELD_ALL, &call), "cannot query a connection request");
    Hello hello{};
    if (call.private_data_size >= static_cast<DAT_COUNT>(sizeof hello))
        std::memcpy(&hello, call.private_data, sizeof hello);
    if (hello.version != wire_version) {
        dat_cr_reject(request, 0, nullptr);
        return;
    }
    Peer& caller = peer(hello.name);
    const bool ours_wins = caller.outgoing && number_of(OPAL_PROC_MY_NAME) < number_of(hello.name);
    if (ours_wins || caller.incoming || caller.ended) {
        note("rejected a crossed call from " + describe(caller));
        dat_cr_reject(request, 0, nullptr);
        return;
    }
    caller.expecting_call = false;
    create_endpoint(caller, caller.incoming);
    check(dat_cr_accept(request, caller.incoming.get(), 0, nullptr), "cannot accept " + describe(caller));
}

// Returns whether the event made the peer usable.
bool Connections::follow(DAT_EVENT_NUMBER event, DAT_EP_HANDLE ep, Peer& peer) {
    if (event == DAT_CONNECTION_EVENT_DISCONNECTED || event == DAT_CONNECTION_EVENT_BROKEN) {
        if (!std::exchange(peer.ended, true))
            ended_.push_back(&peer);
        return false;
    }
    handshakes_.erase(ep);
    if (event == DAT_CONNECTION_EVENT_ESTABLISHED) {
        if (peer.ep)
            return false; // the second end of a connection to ourselves
        note("connected to " + describe(peer));
        peer.ep = ep;
        peer.free_slots = settings_.send_depth;
        return true;
    }

    const bool we_called = ep == peer.outgoing.get();
    free_endpoint(we_called ? peer.outgoing : peer.incoming);
    if (peer.outgoing || peer.incoming)
        return false;
    if (event == DAT_CONNECTION_EVENT_PEER_REJECTED) {
        peer.expecting_call = true;
        return false;
    }
    // A provider may give up on a peer that is merely busy, and then the caller tries again.
    const bool may_pass = !we_called || event == DAT_CONNECTION_EVENT_TIMED_OUT ||
                          (event == DAT_CONNECTION_EVENT_NON_PEER_REJECTED && ++peer.refusals < max_refusals);
    if (!may_pass)
        throw std::runtime_error("cannot connect to " + describe(peer) + " at " + peer.card.address.host() +
                                 ": " + tools::event_text(event));
    if (!peer.backlog.empty())
        reach(peer);
    return false;
}

Peer* Connections::poll() {
    for (DAT_EVENT event; dat_evd_dequeue(events_.handle.get(), &event) == DAT_SUCCESS;) {
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT) {
            answer(event.event_data.cr_arrival_event_data.cr_handle);
            continue;
        }
        DAT_EP_HANDLE ep = event.event_data.connect_event_data.ep_handle;
        const auto owner = owners_.find(ep);
        Peer* const subject = owner == owners_.end() ? nullptr : owner->second;
        if (subject && follow(event.event_number, ep, *subject))
            return subject;
    }
    return nullptr;
}

void Connections::settle() {
    for (Peer* peer : std::exchange(ended_, {})) {
        if (!peer->said_goodbye)
            throw std::runtime_error("lost the connection to " + describe(*peer) + ", which may have died");
        peer->ep = DAT_HANDLE_NULL;
        peer->free_slots = 0;
        free_endpoint(peer->outgoing);
        free_endpoint(peer->incoming);
    }
}

} // namespace dapl::btl
