// What all objects share: handles, consumer contexts and queries.
#include "tools/dat-conform/fixture.hpp"

namespace conform {
namespace {

struct Object {
    DAT_HANDLE_TYPE type;
    DAT_HANDLE handle;
    DAT_RETURN (*destroy)(DAT_HANDLE);
};

// One of each kind that needs no peer, in an order in which they can be freed.
std::vector<Object> one_of_each(Adapter& ia) {
    const Endpoint reserved = ia.endpoint();
    const ServicePoint rsp = ia.listen(8, [&](DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd, DAT_HANDLE* made) {
        return dat_rsp_create(ia, qualifier, reserved, evd, made);
    });
    std::vector<Object> objects{{DAT_HANDLE_TYPE_RSP, rsp.handle, dat_rsp_free},
                                {DAT_HANDLE_TYPE_PSP, ia.listen().handle, dat_psp_free},
                                {DAT_HANDLE_TYPE_EP, ia.endpoint(), dat_ep_free},
                                {DAT_HANDLE_TYPE_LMR, ia.buffer().lmr, dat_lmr_free},
                                {DAT_HANDLE_TYPE_EVD, ia.evd(), dat_evd_free},
                                {DAT_HANDLE_TYPE_CNO, ia.cno(), dat_cno_free},
                                {DAT_HANDLE_TYPE_PZ, ia.new_pz(), dat_pz_free}};
    if (ia.attributes.max_srqs > 0)
        objects.push_back({DAT_HANDLE_TYPE_SRQ, ia.srq(), dat_srq_free});
    return objects;
}

#define REFUSES(call) GIVES(call, DAT_INVALID_HANDLE)

// Hands `bad` to the calls that take a handle of this type.
void expect_refused(DAT_HANDLE_TYPE type, DAT_HANDLE bad) {
    union {
        DAT_IA_ATTR ia;
        DAT_EP_PARAM ep;
        DAT_EVD_PARAM evd;
        DAT_CNO_PARAM cno;
        DAT_LMR_PARAM lmr;
        DAT_RMR_PARAM rmr;
        DAT_PZ_PARAM pz;
        DAT_PSP_PARAM psp;
        DAT_RSP_PARAM rsp;
        DAT_SRQ_PARAM srq;
        DAT_CR_PARAM cr;
        DAT_EVENT event;
        DAT_HANDLE handle;
    } out{};
    switch (type) {
    case DAT_HANDLE_TYPE_IA:
        REFUSES(dat_ia_query(bad, nullptr, DAT_IA_FIELD_ALL, &out.ia, 0, nullptr));
        REFUSES(dat_pz_create(bad, &out.handle));
        REFUSES(dat_evd_create(bad, 8, nullptr, DAT_EVD_SOFTWARE_FLAG, &out.handle));
        return REFUSES(dat_ia_close(bad, abruptly));
    case DAT_HANDLE_TYPE_EP:
        REFUSES(dat_ep_query(bad, DAT_EP_FIELD_ALL, &out.ep));
        REFUSES(dat_ep_get_status(bad, &out.ep.ep_state, nullptr, nullptr));
        REFUSES(dat_ep_post_send(bad, 0, nullptr, cookie(0), plain));
        REFUSES(dat_ep_post_recv(bad, 0, nullptr, cookie(0), plain));
        REFUSES(Endpoint{bad}.try_write({}, {}));
        REFUSES(Endpoint{bad}.try_read({}, {}));
        REFUSES(dat_ep_disconnect(bad, abruptly));
        REFUSES(dat_ep_reset(bad));
        return REFUSES(dat_ep_free(bad));
    case DAT_HANDLE_TYPE_EVD:
        REFUSES(dat_evd_query(bad, DAT_EVD_FIELD_ALL, &out.evd));
        REFUSES(dat_evd_dequeue(bad, &out.event));
        REFUSES(Evd{bad}.wait(0));
        REFUSES(Evd{bad}.try_post(0));
        REFUSES(dat_evd_resize(bad, 16));
        REFUSES(dat_evd_enable(bad));
        return REFUSES(dat_evd_free(bad));
    case DAT_HANDLE_TYPE_CNO:
        REFUSES(dat_cno_query(bad, DAT_CNO_FIELD_ALL, &out.cno));
        REFUSES(dat_cno_wait(bad, 0, &out.handle));
        return REFUSES(dat_cno_free(bad));
    case DAT_HANDLE_TYPE_LMR:
        REFUSES(dat_lmr_query(bad, DAT_LMR_FIELD_ALL, &out.lmr));
        return REFUSES(dat_lmr_free(bad));
    case DAT_HANDLE_TYPE_RMR:
        REFUSES(dat_rmr_query(bad, DAT_RMR_FIELD_ALL, &out.rmr));
        return REFUSES(dat_rmr_free(bad));
    case DAT_HANDLE_TYPE_PZ:
        REFUSES(dat_pz_query(bad, DAT_PZ_FIELD_ALL, &out.pz));
        return REFUSES(dat_pz_free(bad));
    case DAT_HANDLE_TYPE_PSP:
        REFUSES(dat_psp_query(bad, DAT_PSP_FIELD_ALL, &out.psp));
        return REFUSES(dat_psp_free(bad));
    case DAT_HANDLE_TYPE_RSP:
        REFUSES(dat_rsp_query(bad, DAT_RSP_FIELD_ALL, &out.rsp));
        return REFUSES(dat_rsp_free(bad));
    case DAT_HANDLE_TYPE_SRQ:
        REFUSES(dat_srq_query(bad, DAT_SRQ_FIELD_ALL, &out.srq));
        REFUSES(dat_srq_post_recv(bad, 0, nullptr, cookie(0)));
        return REFUSES(dat_srq_free(bad));
    default:
        REFUSES(dat_cr_query(bad, DAT_CR_FIELD_ALL, &out.cr));
        return REFUSES(dat_cr_reject(bad, 0, nullptr));
    }
}

void expect_refused_except(int own_type, DAT_HANDLE bad) {
    for (int type = DAT_HANDLE_TYPE_CR; type <= DAT_HANDLE_TYPE_SRQ; ++type)
        if (type != own_type)
            expect_refused(static_cast<DAT_HANDLE_TYPE>(type), bad);
}

CHECK("handle.null", "A NULL handle gives INVALID_HANDLE") {
    t.ia();
    expect_refused_except(-1, nullptr);
}

CHECK("handle.wrong-type", "A handle of another type gives INVALID_HANDLE, and its object is unharmed") {
    for (const Object& object : one_of_each(t.ia())) {
        expect_refused_except(object.type, object.handle);
        OK(object.destroy(object.handle));
    }
}

CHECK("handle.adapter-as-object", "An adapter's handle in place of an object's gives INVALID_HANDLE") {
    expect_refused_except(DAT_HANDLE_TYPE_IA, t.ia());
}

CHECK("handle.freed", "A freed handle gives INVALID_HANDLE, also after new objects have been made") {
    const auto objects = one_of_each(t.ia());
    for (const Object& object : objects) {
        OK(object.destroy(object.handle));
        expect_refused(object.type, object.handle);
    }
    one_of_each(t.ia());
    for (const Object& object : objects)
        expect_refused(object.type, object.handle);
}

CHECK("handle.closed",
      "After an abrupt close, the adapter's handle and all of its objects' give INVALID_HANDLE") {
    Adapter& ia = t.ia();
    auto objects = one_of_each(ia);
    objects.push_back({DAT_HANDLE_TYPE_IA, ia});
    objects.push_back({DAT_HANDLE_TYPE_EVD, ia.async});
    ia.close();
    for (const Object& object : objects)
        expect_refused(object.type, object.handle);
}

CHECK("handle.type", "dat_get_handle_type names the type of every object") {
    auto objects = one_of_each(t.ia());
    objects.push_back({DAT_HANDLE_TYPE_IA, t.ia()});
    for (const Object& object : objects) {
        auto type = DAT_HANDLE_TYPE_CR;
        OK(dat_get_handle_type(object.handle, &type));
        EQUAL(type, object.type);
    }
}

CHECK("handle.context", "Every object keeps a consumer context of its own") {
    auto objects = one_of_each(t.ia());
    objects.push_back({DAT_HANDLE_TYPE_IA, t.ia()});
    constexpr std::uint64_t all_bits = 0xFEDCBA9876543200;
    for (const Object& object : objects)
        OK(dat_set_consumer_context(object.handle, cookie(all_bits + object.type)));
    for (const Object& object : objects) {
        DAT_CONTEXT context{};
        OK(dat_get_consumer_context(object.handle, &context));
        EQUAL(context.as_64, all_bits + object.type);
    }
}

CHECK("handle.null-result", "A query with nowhere to put what it is asked for gives INVALID_PARAMETER") {
    Adapter& ia = t.ia();
    GIVES(dat_pz_query(ia.pz(), DAT_PZ_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
    GIVES(dat_evd_query(ia.evd(), DAT_EVD_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
    GIVES(dat_ep_query(ia.endpoint(), DAT_EP_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
    GIVES(dat_lmr_query(ia.buffer().lmr, DAT_LMR_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
    GIVES(dat_cno_query(ia.cno(), DAT_CNO_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
    GIVES(dat_psp_query(ia.listen().handle, DAT_PSP_FIELD_ALL, nullptr), DAT_INVALID_PARAMETER);
}

PAIRED_CHECK("handle.any-order", "Objects can be freed in any order, ignoring errors, until none is left") {
    Adapter& ia = t.ia();
    const Endpoint ep = ia.endpoint();
    const Buffer buffer = ia.buffer();
    const ServicePoint point = t.rendezvous();
    t.active ? ep.connect(point.target) : ep.accept(point.request());
    ep.established();
    t.sync();
    std::vector<Object> left{{DAT_HANDLE_TYPE_PZ, ia.pz(), dat_pz_free}};
    for (const Evd evd : {ep.receives, ep.requests, ep.connection, point.evd})
        left.push_back({DAT_HANDLE_TYPE_EVD, evd, dat_evd_free});
    left.push_back({DAT_HANDLE_TYPE_LMR, buffer.lmr, dat_lmr_free});
    left.push_back({DAT_HANDLE_TYPE_PSP, point.handle, dat_psp_free});
    left.push_back({DAT_HANDLE_TYPE_EP, ep, dat_ep_free});
    for (int pass = 0; pass < 2; ++pass)
        std::erase_if(
            left, [](const Object& o) { return o.handle == nullptr || o.destroy(o.handle) == DAT_SUCCESS; });
    EQUAL(left.size(), 0);
    ia.close(gracefully);
}

} // namespace
} // namespace conform
