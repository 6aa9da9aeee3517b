// Ways to connect that the fixture lacks: one end at a time, and two ends of different shapes in one process.
#pragma once

#include "test/reliability/setting.hpp"

namespace conform {

inline Endpoint dial(Adapter& ia, const Target& server, const Shape& shape = {}) {
    const Endpoint ep = ia.endpoint(shape);
    ep.connect(server);
    ep.established();
    return ep;
}

inline Endpoint accept_next(Adapter& ia, const ServicePoint& point, const Shape& shape = {}) {
    const Endpoint ep = ia.endpoint(shape);
    ep.accept(point.request());
    ep.established();
    return ep;
}

/// Gives the client's end and the server's.
inline std::pair<Endpoint, Endpoint> join(Adapter& client, const Shape& client_shape, Adapter& server,
                                          const Shape& server_shape, const ServicePoint& point) {
    const Endpoint out = client.endpoint(client_shape), in = server.endpoint(server_shape);
    out.connect(point.target);
    in.accept(point.request());
    out.established();
    in.established();
    return {out, in};
}

inline void post_shared(DAT_SRQ_HANDLE srq, DAT_LMR_TRIPLET segment, std::uint64_t number = 0) {
    OK(dat_srq_post_recv(srq, 1, &segment, cookie(number)));
}

} // namespace conform
