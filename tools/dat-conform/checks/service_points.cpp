// Public, reserved and common service points.
#include "tools/dat-conform/fixture.hpp"

namespace conform {
namespace {

Listen reserving(Adapter& ia, DAT_EP_HANDLE ep) {
    return [&ia, ep](DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd, DAT_HANDLE* made) {
        return dat_rsp_create(ia, qualifier, ep, evd, made);
    };
}

Listen providing(Adapter& ia) {
    require(ia.provider.ep_creator != DAT_PSP_CREATES_EP_NEVER,
            "endpoints made by the provider (ep_creator)");
    return [&ia](DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd, DAT_HANDLE* made) {
        return dat_psp_create(ia, qualifier, evd, DAT_PSP_PROVIDER_FLAG, made);
    };
}

DAT_EP_HANDLE endpoint_of(DAT_CR_HANDLE request) {
    DAT_CR_PARAM param{};
    OK(dat_cr_query(request, DAT_CR_FIELD_LOCAL_EP_HANDLE, &param));
    return param.local_ep_handle;
}

// Gives the endpoint that came with the request a PZ and the EVDs of `ep`, which then stands for it.
void adopt(Adapter& ia, DAT_CR_HANDLE request, Endpoint& ep) {
    OK(dat_ep_free(ep));
    ep.handle = endpoint_of(request);
    DAT_EP_PARAM param = ep.query();
    EQUAL(param.pz_handle, nullptr);
    EQUAL(param.connect_evd_handle, nullptr);
    param.pz_handle = ia.pz();
    param.recv_evd_handle = ep.receives;
    param.request_evd_handle = ep.requests;
    param.connect_evd_handle = ep.connection;
    OK(dat_ep_modify(ep,
                     DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE |
                         DAT_EP_FIELD_CONNECT_EVD_HANDLE,
                     &param));
    EQUAL(ep.state(), DAT_EP_STATE_TENTATIVE_CONNECTION_PENDING);
    GIVES(dat_ep_free(ep), DAT_INVALID_STATE);
}

void connect_to_provided(Side& t, const Listen& create) {
    Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous(8, create);
    if (t.active) {
        ep.connect(point.target);
    } else {
        DAT_CR_HANDLE request = point.request();
        adopt(t.ia(), request, ep);
        OK(dat_cr_accept(request, nullptr, 0, nullptr));
    }
    ep.established();
    t.converse(ep);
}

// A common service point is named by an address that carries the qualifier as its port.
Target with_port(Target target) {
    target.address.sin6_port = htons(static_cast<std::uint16_t>(target.qualifier));
    return target;
}

DAT_COMM stream_of(const Adapter& ia) {
    return {ia.attributes.ia_address_ptr->sa_family, SOCK_STREAM, IPPROTO_TCP};
}

Listen in_common(Adapter& ia) {
    return [&ia](DAT_CONN_QUAL port, DAT_EVD_HANDLE evd, DAT_HANDLE* made) {
        DAT_COMM comm = stream_of(ia);
        return dat_csp_create(ia, &comm, with_port(target_at(ia.attributes.ia_address_ptr, port)).pointer(),
                              evd, made);
    };
}

CHECK("psp.create", "A qualifier belongs to one service point until that is freed") {
    Adapter& ia = t.ia();
    const ServicePoint point = ia.listen();
    const DAT_CONN_QUAL qualifier = point.target.qualifier;
    DAT_PSP_PARAM param{};
    OK(dat_psp_query(point.handle, DAT_PSP_FIELD_ALL, &param));
    EQUAL(param.ia_handle, ia.handle);
    EQUAL(param.conn_qual, qualifier);
    EQUAL(param.evd_handle, point.evd);
    EQUAL(param.psp_flags, DAT_PSP_CONSUMER_FLAG);
    DAT_HANDLE made = nullptr;
    Adapter other(t.adapter);
    GIVES(dat_psp_create(ia, qualifier, point.evd, DAT_PSP_CONSUMER_FLAG, &made), DAT_CONN_QUAL_IN_USE);
    GIVES(dat_rsp_create(ia, qualifier, ia.endpoint(), point.evd, &made), DAT_CONN_QUAL_IN_USE);
    GIVES(dat_psp_create(other, qualifier, other.evd(DAT_EVD_CR_FLAG), DAT_PSP_CONSUMER_FLAG, &made),
          DAT_CONN_QUAL_IN_USE);
    OK(dat_psp_free(point.handle));
    GIVES(dat_psp_create(ia, qualifier, point.evd, static_cast<DAT_PSP_FLAGS>(0x40), &made),
          DAT_INVALID_PARAMETER);
    GIVES(dat_psp_create(ia, qualifier, ia.evd(), DAT_PSP_CONSUMER_FLAG, &made), DAT_INVALID_HANDLE);
    OK(dat_psp_create(ia, qualifier, point.evd, DAT_PSP_CONSUMER_FLAG, &made));
}

PAIRED_CHECK("psp.any", "dat_psp_create_any picks free, unprivileged qualifiers that can be connected to") {
    const Endpoint ep = t.ia().endpoint();
    ServicePoint point{target_at(t.ia().attributes.ia_address_ptr, 0), t.ia().evd(DAT_EVD_CR_FLAG)};
    if (t.active) {
        ep.connect(t.hear<Target>());
    } else {
        DAT_CONN_QUAL first = 0;
        OK(dat_psp_create_any(t.ia(), &first, point.evd, DAT_PSP_CONSUMER_FLAG, &point.handle));
        OK(dat_psp_create_any(t.ia(), &point.target.qualifier, point.evd, DAT_PSP_CONSUMER_FLAG,
                              &point.handle));
        HOLDS(first >= 1024 && point.target.qualifier >= 1024 && first != point.target.qualifier);
        t.tell(point.target);
        ep.accept(point.request());
    }
    ep.established();
}

PAIRED_CHECK("psp.unusual-qualifiers",
             "Qualifiers below 1024 or above 65535 work and are reported unchanged") {
    for (const DAT_CONN_QUAL high_bits : {0ULL, 1ULL << 22, 1ULL << 40}) {
        const auto unusual = [&](DAT_CONN_QUAL usual) {
            return high_bits == 0 ? 600 + usual % 400 : high_bits + usual;
        };
        const Endpoint ep = t.ia().endpoint();
        ServicePoint point = t.rendezvous(8, [&](DAT_CONN_QUAL usual, DAT_EVD_HANDLE evd, DAT_HANDLE* made) {
            return dat_psp_create(t.ia(), unusual(usual), evd, DAT_PSP_CONSUMER_FLAG, made);
        });
        point.target.qualifier = unusual(point.target.qualifier);
        if (t.active) {
            ep.connect(point.target);
        } else {
            const auto arrival = point.arrival();
            EQUAL(arrival.conn_qual, point.target.qualifier);
            ep.accept(arrival.cr_handle);
        }
        ep.established();
    }
}

PAIRED_CHECK("psp.backlog",
             "A request beyond the length of the service point's EVD gives NON_PEER_REJECTED") {
    const ServicePoint point = t.rendezvous(2);
    const int backlog = t.exchange(t.passive ? point.evd.query().evd_qlen : 0);
    if (t.active) {
        const Evd events = t.ia().evd(DAT_EVD_CONNECTION_FLAG, backlog + 1);
        for (int i = 0; i <= backlog; ++i)
            t.ia().endpoint({.depth = 2, .connection = events}).connect(point.target);
        events.expect(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        events.expect_nothing();
    }
}

PAIRED_CHECK("psp.free-keeps-requests", "Requests and connections outlive their service point") {
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous();
    if (t.active) {
        ep.connect(point.target);
    } else {
        DAT_CR_HANDLE request = point.request();
        OK(dat_psp_free(point.handle));
        ep.accept(request);
    }
    ep.established();
    t.converse(ep);
}

PAIRED_CHECK("psp.provided-endpoint",
             "With PSP_PROVIDER_FLAG a request brings an endpoint, to be completed by ep_modify") {
    connect_to_provided(t, providing(t.ia()));
}

PAIRED_CHECK("psp.provided-rejected",
             "Rejecting a request destroys the endpoint that the provider made for it") {
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous(8, providing(t.ia()));
    if (t.active) {
        ep.connect(point.target);
        ep.expect(DAT_CONNECTION_EVENT_PEER_REJECTED);
        return;
    }
    DAT_CR_HANDLE request = point.request();
    DAT_EP_HANDLE provided = endpoint_of(request);
    GIVES(dat_cr_accept(request, ep, 0, nullptr), DAT_INVALID_HANDLE);
    OK(dat_cr_reject(request, 0, nullptr));
    GIVES(dat_ep_free(provided), DAT_INVALID_HANDLE);
}

CHECK("rsp.reserve", "An RSP reserves its endpoint, which cannot connect or be freed until the RSP is") {
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.ia().listen(8, reserving(t.ia(), ep));
    DAT_RSP_PARAM param{};
    OK(dat_rsp_query(point.handle, DAT_RSP_FIELD_ALL, &param));
    EQUAL(param.ia_handle, t.ia().handle);
    EQUAL(param.conn_qual, point.target.qualifier);
    EQUAL(param.evd_handle, point.evd);
    EQUAL(param.ep_handle, ep.handle);
    EQUAL(ep.state(), DAT_EP_STATE_RESERVED);
    GIVES(ep.try_connect(point.target), DAT_INVALID_STATE);
    GIVES(dat_ep_free(ep), DAT_INVALID_STATE);
    OK(dat_rsp_free(point.handle));
    EQUAL(ep.state(), DAT_EP_STATE_UNCONNECTED);
    OK(dat_ep_free(ep));
}

PAIRED_CHECK("rsp.one-request", "An RSP delivers one request, which brings its endpoint") {
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous(8, reserving(t.ia(), ep));
    if (t.active) {
        ep.connect(point.target);
    } else {
        DAT_CR_HANDLE request = point.request();
        EQUAL(endpoint_of(request), ep.handle);
        EQUAL(ep.state(), DAT_EP_STATE_PASSIVE_CONNECTION_PENDING);
        GIVES(dat_ep_free(ep), DAT_INVALID_STATE);
        OK(dat_cr_accept(request, nullptr, 0, nullptr));
    }
    ep.established();
    if (t.active) {
        const Endpoint second = t.ia().endpoint();
        second.connect(point.target);
        second.expect(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    }
    t.converse(ep);
    if (t.passive)
        point.evd.expect_nothing(0);
}

PAIRED_CHECK("rsp.reject",
             "A pending reserved endpoint can be modified, and a reject leaves it unconnected") {
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous(8, reserving(t.ia(), ep));
    if (t.active) {
        ep.connect(point.target);
        ep.expect(DAT_CONNECTION_EVENT_PEER_REJECTED);
        return;
    }
    DAT_CR_HANDLE request = point.request();
    DAT_EP_PARAM param = ep.query();
    param.connect_evd_handle = t.ia().evd(DAT_EVD_CONNECTION_FLAG);
    GIVES(dat_ep_modify(ep, DAT_EP_FIELD_PZ_HANDLE, &param), DAT_INVALID_STATE);
    OK(dat_ep_modify(ep, DAT_EP_FIELD_CONNECT_EVD_HANDLE, &param));
    OK(dat_cr_reject(request, 0, nullptr));
    EQUAL(ep.state(), DAT_EP_STATE_UNCONNECTED);
}

PAIRED_CHECK("rsp.provided-endpoint", "An RSP without an endpoint has the provider make one") {
    connect_to_provided(t, reserving(t.ia(), nullptr));
}

CHECK("csp.create", "A CSP holds its port until it is freed, and a query shows what it was made with") {
    Adapter& ia = t.ia();
    const ServicePoint point = ia.listen(8, in_common(ia));
    DAT_CSP_PARAM param{};
    OK(dat_csp_query(point.handle, DAT_CSP_FIELD_ALL, &param));
    EQUAL(param.ia_handle, ia.handle);
    EQUAL(param.evd_handle, point.evd);
    EQUAL(param.comm->type, SOCK_STREAM);
    HOLDS(same_host(param.address_ptr, ia.attributes.ia_address_ptr));
    EQUAL(target_at(param.address_ptr, 0).address.sin6_port, with_port(point.target).address.sin6_port);
    DAT_HANDLE made = nullptr;
    GIVES(in_common(ia)(point.target.qualifier, point.evd, &made), DAT_PORT_IN_USE);
    OK(dat_csp_free(point.handle));
    GIVES(dat_csp_free(point.handle), DAT_INVALID_HANDLE);
    DAT_COMM foreign{AF_UNIX, SOCK_RAW, 0};
    GIVES(dat_csp_create(ia, &foreign, with_port(point.target).pointer(), point.evd, &made),
          DAT_COMM_NOT_SUPPORTED);
    OK(in_common(ia)(point.target.qualifier, point.evd, &made));
}

PAIRED_CHECK("csp.connect", "dat_ep_common_connect reaches a CSP by its socket address") {
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous(8, in_common(t.ia()));
    if (t.active) {
        DAT_EP_PARAM param{};
        param.comm = stream_of(t.ia());
        OK(dat_ep_modify(ep, DAT_EP_FIELD_COMM, &param));
        OK(dat_ep_common_connect(ep, with_port(point.target).pointer(), patience(), 0, nullptr));
    } else {
        const auto arrival = point.arrival();
        EQUAL(arrival.sp_handle.csp_handle, point.handle);
        ep.accept(arrival.cr_handle);
    }
    ep.established();
    t.converse(ep);
}

} // namespace
} // namespace conform
