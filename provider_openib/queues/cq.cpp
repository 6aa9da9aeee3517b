#include "provider_openib/queues/cq.hpp"

#include "dapl/transport/inlining.hpp"
#include "provider_openib/queues/srq.hpp"

#include <algorithm>

namespace dapl::openib {

using transport::Completion;

static_assert(Completion::has_immediate == IBV_WC_WITH_IMM &&
              (Completion::has_invalidated & IBV_WC_WITH_INV) != 0);

namespace {

constexpr bool same(transport::Status ours, ibv_wc_status theirs) {
    return static_cast<int>(ours) == theirs;
}

using enum transport::Status;
static_assert(same(success, IBV_WC_SUCCESS) && same(local_length, IBV_WC_LOC_LEN_ERR) &&
              same(local_qp, IBV_WC_LOC_QP_OP_ERR) && same(local_protection, IBV_WC_LOC_PROT_ERR) &&
              same(flushed, IBV_WC_WR_FLUSH_ERR) && same(bind_failed, IBV_WC_MW_BIND_ERR) &&
              same(bad_response, IBV_WC_BAD_RESP_ERR) && same(local_access, IBV_WC_LOC_ACCESS_ERR) &&
              same(remote_invalid_request, IBV_WC_REM_INV_REQ_ERR) &&
              same(remote_access, IBV_WC_REM_ACCESS_ERR) && same(remote_operation, IBV_WC_REM_OP_ERR) &&
              same(retries_exceeded, IBV_WC_RETRY_EXC_ERR) &&
              same(receiver_not_ready, IBV_WC_RNR_RETRY_EXC_ERR));

} // namespace

std::int64_t VerbsCq::Queue::demand() const {
    std::int64_t total = seated_depth;
    for (const auto& [srq, users] : srqs)
        total += srq->depth();
    return total;
}

VerbsCq::Seat::Seat(VerbsCq& owner, int depth, VerbsSrq* srq)
    : owner_(owner), queue_(owner.queue_with_room(depth, srq)), depth_(depth), srq_(srq) {
    if (srq != nullptr)
        ++queue_.srqs[srq];
    ++queue_.seats;
    queue_.seated_depth += depth;
}

VerbsCq::Seat::~Seat() {
    assert(queue_.seats > 0 && queue_.seated_depth >= depth_);
    if (srq_ != nullptr && --queue_.srqs.at(srq_) == 0)
        queue_.srqs.erase(srq_);
    --queue_.seats;
    queue_.seated_depth -= depth_;
}

VerbsCq::VerbsCq(Adapter& adapter, int length, SpinLock& lock)
    : adapter_(adapter), lock_(lock), length_(capped(length)),
      channel_(
          own(DAPL_VERB(ibv_create_comp_channel, adapter.port.context()), "create a completion channel")) {
    make_non_blocking(channel_->fd);
    add_queue(length_);
}

VerbsCq::~VerbsCq() {
    assert(!has_seats() && reordered_.empty());
    adapter_.async.forget(*this);
}

void VerbsCq::on_async_event(ibv_event_type) {
    adapter_.events.on_cq_overrun(*this);
}

int VerbsCq::capped(std::int64_t entries) const {
    return static_cast<int>(std::clamp<std::int64_t>(entries, 1, adapter_.port.limits().max_cqe));
}

bool VerbsCq::has_seats() const {
    return std::ranges::any_of(queues_, [](const Queue& queue) { return queue.seats != 0; });
}

void VerbsCq::add_queue(int entries) {
    AsyncTarget* target = this;
    std::list<Queue> added;
    added.push_back(
        {own(DAPL_VERB(ibv_create_cq, adapter_.port.context(), entries, target, channel_.get(), 0),
             "create a completion queue"),
         entries});
    // Queues without a seat are empty: the core turned the completions of each queue pair into events as it
    // destroyed it. They are destroyed once the lock has been released.
    std::list<Queue> replaced;
    const std::lock_guard lock(lock_);
    if (armed_solicited_only_)
        check(DAPL_VERB(ibv_req_notify_cq, added.front().cq.get(), *armed_solicited_only_),
              "arm a completion queue");
    if (!has_seats())
        replaced.swap(queues_);
    queues_.splice(queues_.end(), added);
    choose_poll();
}

void VerbsCq::resize(int length) {
    const int wanted = capped(length);
    int refusal = 0;
    bool honoured = true;
    for (Queue& queue : queues_) {
        // Never below what can be pending: some drivers damage a queue when they refuse that.
        const int demand = capped(queue.demand());
        if (const int error = resize(queue, std::max(wanted, demand))) {
            refusal = error;
            honoured = honoured && queue.length >= std::min(wanted, demand);
        }
    }
    if (refusal != 0 && !has_seats())
        add_queue(wanted);
    else if (!honoured)
        throw transport::Error(transport::Fault::busy,
                               concat(adapter_.port.name().device,
                                      " cannot resize a completion queue that is in use (",
                                      errno_text(refusal),
                                      "), and a shared receive queue has outgrown this one; free its "
                                      "endpoints first"));
    length_ = wanted;
}

int VerbsCq::resize(Queue& queue, int entries) const noexcept {
    if (!adapter_.port.driver().resize_is_safe)
        return EOPNOTSUPP;
    if (const int result = DAPL_VERB(ibv_resize_cq, queue.cq.get(), entries); result != 0)
        return error_of(result);
    queue.length = entries;
    return 0;
}

bool VerbsCq::grow(Queue& queue, std::int64_t demand) const noexcept {
    if (queue.length >= capped(demand))
        return true;
    const int entries = capped(std::max(demand, std::int64_t{2} * queue.length));
    return adapter_.info.native_cq_resize && resize(queue, entries) == 0;
}

VerbsCq::Queue& VerbsCq::queue_with_room(int depth, const VerbsSrq* srq) {
    const auto demand_with_seat = [&](const Queue& queue) {
        return queue.demand() + depth + (srq != nullptr && !queue.srqs.contains(srq) ? srq->depth() : 0);
    };
    for (Queue& queue : queues_)
        if (grow(queue, demand_with_seat(queue)))
            return queue;
    // Doubling keeps the number of queues, and so the cost of a poll, logarithmic.
    const int entries = capped(std::max(
        {demand_with_seat(Queue()), std::int64_t{length_}, std::int64_t{2} * queues_.back().length}));
    add_queue(entries);
    return queues_.back();
}

void VerbsCq::arm(bool solicited_only) noexcept {
    lock_.assert_held();
    armed_solicited_only_ = solicited_only && adapter_.notifies_solicited;
    for (Queue& queue : queues_)
        if (const int result = DAPL_VERB(ibv_req_notify_cq, queue.cq.get(), *armed_solicited_only_);
            result != 0)
            adapter_.report_failure("arm a completion queue", error_of(result));
}

bool VerbsCq::take_notification() noexcept {
    bool taken = false;
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    while (DAPL_VERB(ibv_get_cq_event, channel_.get(), &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        taken = true;
    }
    return taken;
}

void VerbsCq::choose_poll() noexcept {
    lock_.assert_held();
    first_ = queues_.front().cq.get();
    next_polled_ = queues_.begin();
    poll_ = queues_.size() == 1 && !tracing() ? first_->context->ops.poll_cq : poll_all;
    if (adapter_.port.driver().overtakes_reads)
        poll_ = poll_in_order;
}

// Drivers do not say why, and may have consumed completions that they never return.
void VerbsCq::on_poll_failure() noexcept {
    adapter_.report_failure("poll a completion queue", EIO);
}

int VerbsCq::poll_all(ibv_cq* first, int capacity, ibv_wc* completions) noexcept {
    auto& self = *static_cast<VerbsCq*>(static_cast<AsyncTarget*>(first->cq_context));
    int count = 0;
    // Each call starts where the last one stopped, so that a busy queue starves no other.
    for (std::size_t left = self.queues_.size(); left != 0 && count < capacity; --left) {
        ibv_cq* cq = self.next_polled_->cq.get();
        if (++self.next_polled_ == self.queues_.end())
            self.next_polled_ = self.queues_.begin();
        const int taken = ibv_poll_cq(cq, capacity - count, completions + count);
        if (taken != 0 && traced("ibv_poll_cq", taken, cq, capacity - count) < 0)
            self.on_poll_failure();
        else
            count += taken;
    }
    return count;
}

int VerbsCq::poll_in_order(ibv_cq* first, int capacity, ibv_wc* completions) noexcept {
    auto& ready = static_cast<VerbsCq*>(static_cast<AsyncTarget*>(first->cq_context))->reordered_;
    const std::span room(completions, static_cast<std::size_t>(capacity));
    // One at a time, so that requests and receives stay in the order in which they could be handed on.
    for (std::size_t count = 0;;) {
        count += CompletionOrder::release(ready, room.subspan(count));
        if (count == room.size() || poll_all(first, 1, &room[count]) == 0)
            return static_cast<int>(count);
        if (!CompletionOrder::take(room[count], ready))
            ++count;
    }
}

} // namespace dapl::openib

namespace dapl::transport {

std::size_t record_extension(Direction /*direction*/, int /*segments*/) noexcept {
    return 0;
}

DAPL_INLINE_ACROSS_FILES Polled poll(Cq& cq, Wanted /*wanted*/) noexcept {
    return static_cast<openib::VerbsCq&>(cq).poll();
}

DAPL_INLINE_ACROSS_FILES bool has_completion(const Cq& cq) noexcept {
    return static_cast<const openib::VerbsCq&>(cq).has_completion();
}

DAPL_INLINE_ACROSS_FILES Completion oldest_completion(const Cq& cq) noexcept {
    const ibv_wc& oldest = static_cast<const openib::VerbsCq&>(cq).oldest();
    return {oldest.wr_id,    static_cast<Status>(oldest.status),
            oldest.wc_flags, oldest.byte_len,
            oldest.imm_data, oldest.qp_num};
}

DAPL_INLINE_ACROSS_FILES void pop_completion(Cq& cq) noexcept {
    static_cast<openib::VerbsCq&>(cq).pop();
}

} // namespace dapl::transport
