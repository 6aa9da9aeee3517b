// The IB extension's unreliable datagrams.
#include "tools/dat-conform/checks/extension.hpp"

namespace conform {
namespace {

constexpr std::size_t route_header = 40;

Endpoint datagram_endpoint(Adapter& ia) {
    require(ia.has(DAT_IB_ATTR_UD), DAT_IB_ATTR_UD);
    DAT_EP_ATTR attributes = ia.endpoint_attributes();
    attributes.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
    attributes.max_message_size = 256;
    attributes.max_rdma_size = attributes.max_rdma_read_in = attributes.max_rdma_read_out = 0;
    return ia.endpoint({.attributes = &attributes});
}

DAT_CR_HANDLE datagram_request(const ServicePoint& point) {
    const DAT_EVENT event = point.evd.expect(DAT_IB_UD_CONNECTION_REQUEST_EVENT);
    EQUAL(extension_of(event).type, DAT_IB_UD_CONNECT_REQUEST);
    return event.event_data.cr_arrival_event_data.cr_handle;
}

DAT_IB_EXTENSION_EVENT_DATA resolve(Side& t, const Endpoint& ep, const ServicePoint& point) {
    t.active ? ep.connect(point.target) : ep.accept(datagram_request(point), "accepted");
    const DAT_EVENT event = ep.connection.expect(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED);
    EQUAL(extension_of(event).type, t.active ? DAT_IB_UD_REMOTE_AH : DAT_IB_UD_PASSIVE_REMOTE_AH);
    const auto& connection = event.event_data.connect_event_data;
    if (t.active)
        HOLDS(connection.private_data_size >= 8 && std::memcmp(connection.private_data, "accepted", 8) == 0);
    return extension_of(event);
}

void exchange_datagrams(Side& t, const Endpoint& ep, DAT_IB_ADDR_HANDLE peer) {
    const Buffer in = t.ia().buffer(KiB), out = t.ia().buffer(200);
    out.fill(t.active ? 1 : 2);
    ep.recv(in, 1);
    t.sync();
    DAT_LMR_TRIPLET segment = out;
    OK(dat_ib_post_send_ud(ep.handle, 1, &segment, &peer, cookie(2), plain));
    expect_extended(ep.requests, 2, DAT_IB_UD_SEND, DAT_IB_DTO_SEND_UD);
    const DAT_EVENT event = expect_extended(ep.receives, 1, DAT_IB_UD_RECV, DAT_IB_DTO_RECV_UD);
    EQUAL(event.event_data.dto_completion_event_data.transfered_length, route_header + out.size);
    in.part(route_header, out.size).expect(t.active ? 2 : 1);
}

PAIRED_CHECK("datagram.exchange",
             "Connect and accept resolve addresses, and a datagram lands 40 bytes into its buffer") {
    const Endpoint ep = datagram_endpoint(t.ia());
    exchange_datagrams(t, ep, resolve(t, ep, t.rendezvous()).remote_ah);
    HOLDS(ep.try_send(t.ia().buffer(8)) != DAT_SUCCESS);
}

PAIRED_CHECK("datagram.many-peers", "One datagram endpoint resolves and reaches several others") {
    const Endpoint first = datagram_endpoint(t.ia()), second = t.active ? first : datagram_endpoint(t.ia());
    const ServicePoint point = t.rendezvous();
    const DAT_IB_ADDR_HANDLE one = resolve(t, first, point).remote_ah,
                             two = resolve(t, second, point).remote_ah;
    exchange_datagrams(t, second, two);
    exchange_datagrams(t, first, one);
}

PAIRED_CHECK("datagram.free", "An address outlives its event's context and a duplicate, as dtestx expects") {
    const Endpoint ep = datagram_endpoint(t.ia());
    const ServicePoint point = t.rendezvous();
    const auto kept = resolve(t, ep, point);
    auto duplicate = resolve(t, ep, point);
    t.sync();
    OK(dat_ib_ud_cm_free(ep.handle, kept.context));
    OK(dat_ib_ud_ah_free(ep.handle, &duplicate.remote_ah));
    exchange_datagrams(t, ep, kept.remote_ah);
}

PAIRED_CHECK("datagram.reject",
             "A rejected resolution gives UD_CONNECTION_REJECT_EVENT and can be tried again") {
    const Endpoint ep = datagram_endpoint(t.ia());
    const ServicePoint point = t.rendezvous();
    if (t.active) {
        ep.connect(point.target);
        ep.connection.expect(DAT_IB_UD_CONNECTION_REJECT_EVENT);
    } else {
        OK(dat_cr_reject(datagram_request(point), 0, nullptr));
    }
    exchange_datagrams(t, ep, resolve(t, ep, point).remote_ah);
}

} // namespace
} // namespace conform
