// The transport's data path, for the soft provider.
#include "dapl/transport/inlining.hpp"
#include "provider_soft/memory/region.hpp"
#include "provider_soft/rc/reliable_qp.hpp"
#include "provider_soft/ud/datagram_qp.hpp"

namespace dapl::transport {

std::size_t record_extension(Direction direction, int segments) noexcept {
    return direction == Direction::request ? soft::Request::size_for(segments)
                                           : soft::Receive::size_for(segments);
}

DAPL_INLINE_ACROSS_FILES int post_send(Qp& qp, const SendRequest& request) noexcept {
    static_cast<soft::ReliableQp&>(qp).post(request);
    return 0;
}

int post_datagram(Qp& qp, const SendRequest& request, const DatagramPeer& peer) noexcept {
    static_cast<soft::DatagramQp&>(qp).post(request, peer);
    return 0;
}

int post_bind(Qp& qp, const BindRequest& request, std::uint32_t& key) noexcept {
    auto& reliable = static_cast<soft::ReliableQp&>(qp);
    key = static_cast<soft::MemoryWindow*>(request.window)->bind(request, reliable.number());
    reliable.post_local(request.id, request.flags);
    return 0;
}

int post_marker(Qp& qp, std::uint64_t id) noexcept {
    static_cast<soft::ReliableQp&>(qp).post_local(id, send_flag::signalled);
    return 0;
}

DAPL_INLINE_ACROSS_FILES int post_receive(Qp& qp, std::uint64_t id, const Segment* segments,
                                          std::uint32_t count) noexcept {
    static_cast<soft::QueuePair&>(qp).post_receive(soft::Receive::record(id, segments, count));
    return 0;
}

int post_receive(Srq& srq, std::uint64_t id, const Segment* segments, std::uint32_t count) noexcept {
    static_cast<soft::SharedReceiveQueue&>(srq).post(soft::Receive::record(id, segments, count));
    return 0;
}

DAPL_INLINE_ACROSS_FILES Polled poll(Cq& cq, Wanted wanted) noexcept {
    return static_cast<soft::CompletionQueue&>(cq).poll(wanted);
}

DAPL_INLINE_ACROSS_FILES bool has_completion(const Cq& cq) noexcept {
    return !static_cast<const soft::CompletionQueue&>(cq).batch.empty();
}

DAPL_INLINE_ACROSS_FILES Completion oldest_completion(const Cq& cq) noexcept {
    const soft::Wqe& oldest = *static_cast<const soft::CompletionQueue&>(cq).batch.first();
    return {oldest.id(),
            static_cast<Status>(oldest.traits.status),
            oldest.traits.completion_flags,
            oldest.length,
            oldest.immediate,
            oldest.number};
}

DAPL_INLINE_ACROSS_FILES void pop_completion(Cq& cq) noexcept {
    static_cast<soft::CompletionQueue&>(cq).batch.pop();
}

} // namespace dapl::transport
