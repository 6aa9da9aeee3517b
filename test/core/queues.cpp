// What queues, events and binds hold, and when they let go of it.
#include "test/reliability/setting.hpp"

namespace conform {
namespace {

CHECK("queue.exact-depth", "A queue takes exactly its depth, lap after lap, whatever that depth is") {
    const Buffer in = t.ia().buffer(8), out = t.ia().buffer(8);
    for (const int depth : {1, 5, 6, 7, 14, 15, 100}) {
        const Loop loop(t.ia(), {.depth = depth});
        std::uint64_t posted = 0, completed = 0;
        for (const int step : {1, depth, (depth + 1) / 2, depth}) {
            for (; posted < completed + depth; ++posted)
                loop.other.recv(in, posted);
            GIVES(loop.other.try_recv(in), DAT_INSUFFICIENT_RESOURCES);
            for (int i = 0; i < step; ++i, ++completed) {
                loop.one.send(out);
                loop.one.requests.completion();
                loop.other.receives.completion(completed);
            }
        }
    }
}

CHECK("queue.marker-in-full-queue",
      "A status query on a queue full of suppressed sends makes no room and loses none") {
    constexpr int depth = 5;
    const Loop loop(t.ia(), {.depth = depth});
    const Buffer in = t.ia().buffer(8), out = t.ia().buffer(8);
    for (int lap = 0; lap < 3; ++lap) {
        for (int i = 0; i < depth; ++i)
            loop.one.send(out, i, suppressed);
        DAT_BOOLEAN idle = DAT_TRUE;
        const auto is_idle = [&] {
            OK(dat_ep_get_status(loop.one, nullptr, nullptr, &idle));
            return idle == DAT_TRUE;
        };
        HOLDS(!is_idle());
        GIVES(loop.one.try_send(out), DAT_INSUFFICIENT_RESOURCES);
        for (int i = 0; i < depth; ++i) {
            loop.other.recv(in, i);
            loop.other.receives.completion(i);
        }
        await("the sends to finish", is_idle);
    }
    loop.one.requests.expect_nothing();
}

CHECK("queue.suppressed-beside-full-evd",
      "Suppressed writes get their slots back while another endpoint fills the EVD") {
    constexpr int length = 4;
    const Evd evd = t.ia().evd(DAT_EVD_DTO_FLAG, length);
    const Loop filler(t.ia(), {.requests = evd}), quiet(t.ia(), {.depth = 4, .requests = evd});
    const Buffer in = t.ia().buffer(8), out = t.ia().buffer(8);
    for (int i = 0; i < length; ++i)
        filler.one.write(out, in.remote(), i);
    for (int i = 0; i < 100; ++i)
        await("room in the queue",
              [&] { return quiet.one.try_write(out, in.remote(), 0, suppressed) == DAT_SUCCESS; });
    for (int i = 0; i < length; ++i)
        evd.completion(i);
}

PAIRED_CHECK("queue.srq-without-evd",
             "An SRQ gets its buffers back from an endpoint that has no receive EVD") {
    constexpr int depth = 4;
    DAT_SRQ_HANDLE srq = t.ia().srq(depth);
    Endpoint ep = t.ia().endpoint();
    const DAT_EP_ATTR attributes = t.ia().endpoint_attributes();
    if (t.passive)
        OK(dat_ep_create_with_srq(t.ia(), t.ia().pz(), nullptr, ep.requests, ep.connection, srq, &attributes,
                                  &ep.handle));
    t.join(ep);
    DAT_LMR_TRIPLET segment = t.ia().buffer(8);
    for (int i = 0; i < 10 * depth; ++i) {
        if (t.passive)
            await("room in the SRQ",
                  [&] { return dat_srq_post_recv(srq, 1, &segment, cookie(0)) == DAT_SUCCESS; });
        t.sync();
        if (t.active) {
            ep.send(segment);
            ep.requests.completion();
        }
    }
}

CHECK("queue.modify-keeps-receives",
      "Receives that were posted before dat_ep_modify take the first messages") {
    Adapter& ia = t.ia();
    const Endpoint one = ia.endpoint(), other = ia.endpoint();
    const Buffer in = ia.buffer(8), out = ia.buffer(8);
    other.recv(in, 7);
    DAT_EP_PARAM wanted = other.query();
    wanted.ep_attr.max_recv_dtos = 2;
    OK(dat_ep_modify(other, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &wanted));
    const ServicePoint point = ia.listen();
    one.connect(point.target);
    other.accept(point.request());
    one.established();
    one.send(out);
    other.receives.completion(7);
}

CHECK("queue.accept-post-disconnect",
      "A server may accept, post and disconnect gracefully without reading an event") {
    Adapter& ia = t.ia();
    const ServicePoint point = ia.listen();
    const Buffer in = ia.buffer(), out = ia.buffer();
    for (int round = 0; round < 10; ++round) {
        const Endpoint client = ia.endpoint(), server = ia.endpoint();
        out.fill(round);
        client.recv(in);
        client.connect(point.target);
        server.accept(point.request());
        server.send(out, 1, round % 2 == 0 ? plain : suppressed);
        OK(dat_ep_disconnect(server, gracefully));
        client.receives.completion();
        in.expect(round);
        server.established();
        server.disconnected();
        if (round % 2 == 0)
            server.requests.completion(1);
        server.requests.expect_nothing(0);
    }
}

CHECK("event.outlives-endpoint",
      "An event that is still queued when its endpoint is freed or reset points nowhere") {
    Adapter& ia = t.ia();
    const ServicePoint point = ia.listen();
    for (const bool frees : {true, false}) {
        const Endpoint ep = ia.endpoint();
        ep.connect(point.target);
        char reason[] = "no";
        OK(dat_cr_reject(point.request(), sizeof reason, reason));
        ep.connection.await_queued(1);
        OK(frees ? dat_ep_free(ep) : dat_ep_reset(ep));
        const DAT_CONNECTION_EVENT_DATA data = ep.expect(DAT_CONNECTION_EVENT_PEER_REJECTED);
        EQUAL(data.private_data_size, 0);
        EQUAL(data.private_data, nullptr);
    }
}

} // namespace
} // namespace conform
