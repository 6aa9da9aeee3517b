// Posts receives to a queue pair or a shared queue, from a work request that is built once.
#pragma once

#include "dapl/transport/work.hpp"
#include "provider_openib/verbs.hpp"

namespace dapl::openib {

static_assert(sizeof(transport::Segment) == sizeof(ibv_sge) &&
              offsetof(transport::Segment, address) == offsetof(ibv_sge, addr) &&
              offsetof(transport::Segment, length) == offsetof(ibv_sge, length) &&
              offsetof(transport::Segment, key) == offsetof(ibv_sge, lkey));

/// Drivers only read the list.
inline ibv_sge* as_sges(const transport::Segment* segments) {
    return reinterpret_cast<ibv_sge*>(const_cast<transport::Segment*>(segments));
}

template <class Queue>
class Receiver {
public:
    void attach(Queue* queue) {
        queue_ = queue;
        if constexpr (shared)
            post_ = tracing() ? post_traced : queue->context->ops.post_srq_recv;
        else
            post_ = tracing() ? post_traced : queue->context->ops.post_recv;
    }

    int post(std::uint64_t id, const transport::Segment* segments, std::uint32_t count) noexcept {
        request_.wr_id = id;
        request_.sg_list = as_sges(segments);
        request_.num_sge = static_cast<int>(count);
        const int result = post_(queue_, &request_, &refused_);
        return result == 0 ? 0 : error_of(result);
    }

private:
    static constexpr bool shared = std::is_same_v<Queue, ibv_srq>;

    static int post_traced(Queue* queue, ibv_recv_wr* request, ibv_recv_wr** refused) {
        if constexpr (shared)
            return traced("ibv_post_srq_recv", ibv_post_srq_recv(queue, request, refused), queue,
                          request->wr_id, request->num_sge);
        else
            return traced("ibv_post_recv", ibv_post_recv(queue, request, refused), queue, request->wr_id,
                          request->num_sge);
    }

    int (*post_)(Queue*, ibv_recv_wr*, ibv_recv_wr**) = nullptr;
    Queue* queue_ = nullptr;
    ibv_recv_wr request_{};
    ibv_recv_wr* refused_ = nullptr;
};

} // namespace dapl::openib
