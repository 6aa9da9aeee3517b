#include "provider_openib/cm/rdma_passive.hpp"

#include <algorithm>

namespace dapl::openib {

using transport::Ending;

void PassiveRdmaConnection::accept(CmId& id, ReadDepths asked, wire::Bytes reply) {
    assert(!qp_->is_datagram() && !id_);
    // The client's own depth is what it will use, so we serve all of it that the device can.
    reads_ = {static_cast<std::uint8_t>(std::min<int>(asked.in, channel_.info().max_reads_in)),
              std::min(asked.out, qp_->reads().out)};
    reply_ = std::move(reply);
    qp_->on_early_data = [this] { DAPL_VERB(rdma_notify, id_.get(), IBV_EVENT_COMM_EST); };
    id_ = std::move(id);
    set_target(id_, this);
    try {
        if (cm_moves_qps())
            return send_reply(0);
        join_partition();
        make_ready(reads_, [this](int error) { send_reply(error); });
    } catch (const std::exception& error) {
        fail_soon(error);
    }
}

void PassiveRdmaConnection::send_reply(int routing_error) {
    try {
        Routing::require_success(routing_error);
        rdma_conn_param answer = parameters(reply_, reads_);
        id_->qp = cm_moves_qps() ? qp_->get() : nullptr;
        const int result = DAPL_VERB(rdma_accept, id_.get(), &answer);
        id_->qp = nullptr;
        check(result, "answer the request");
        if (cm_moves_qps())
            set_rnr_timer();
        awaiting_peer_ = true;
    } catch (const std::exception& error) {
        fail_soon(error);
    }
}

void PassiveRdmaConnection::fail_soon(const std::exception& error) {
    qp_->on_early_data = nullptr;
    soon_ = transport::Timer({}, [this, cause = std::string(error.what())] { end(Ending::failed, cause); });
}

void PassiveRdmaConnection::on_cm_event(CmEvent& event) {
    awaiting_peer_ = false;
    if (reported_)
        return on_disconnect();
    if (ended_)
        return;
    if (event.type == RDMA_CM_EVENT_ESTABLISHED) {
        established_ = true;
        return on_confirmed();
    }
    soon_.cancel();
    if (event.type != RDMA_CM_EVENT_DISCONNECTED || !was_connected())
        return end(Ending::failed, describe(event, "the client left before it was accepted: "));
    // The disconnect has overtaken the confirmation.
    established_ = true;
    disconnect_after([this] { report(); });
}

void PassiveRdmaConnection::report() {
    assert(established_ && !reported_);
    reported_ = true;
    events_.on_established({});
}

RdmaRequest::~RdmaRequest() {
    // The one reason that we can give besides "consumer", which OFED would take for dat_cr_reject.
    // Without this call, destroying the identifier refuses the request as the consumer.
    if (id_ && newer_calls().reject_ece != nullptr)
        DAPL_NEWER_VERB(rdma_, reject_ece, id_.get(), nullptr, 0);
}

void RdmaRequest::reject(transport::PrivateData data) noexcept {
    try {
        const wire::Bytes bytes = wire::encode_reject(data);
        DAPL_VERB(rdma_reject, id_.get(), bytes.data(), static_cast<std::uint8_t>(bytes.size()));
        id_.reset();
    } catch (const std::bad_alloc&) {
        // The destructor refuses the request.
    }
}

} // namespace dapl::openib
