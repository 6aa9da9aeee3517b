#include "dapl/core/work_queue.hpp"

#include <algorithm>

namespace dapl::core {
namespace {

using transport::Completion;
using transport::Status;

/// The circle starts with this many slots, and doubles.
constexpr std::uint32_t first_slots = 8;
/// One that no request has, so that markers stay out of the consumer's counters.
constexpr unsigned marker_operation = DAT_DTO_RECEIVE_WITH_INVALIDATE;

DAT_DTO_COMPLETION_STATUS status_of(Status status) {
    switch (status) {
    case Status::success:
        return DAT_DTO_SUCCESS;
    case Status::flushed:
        return DAT_DTO_ERR_FLUSHED;
    case Status::local_length:
        return DAT_DTO_ERR_LOCAL_LENGTH;
    case Status::local_qp:
        return DAT_DTO_ERR_LOCAL_EP;
    case Status::local_protection:
    case Status::local_access:
        return DAT_DTO_ERR_LOCAL_PROTECTION;
    case Status::bind_failed:
        return DAT_RMR_OPERATION_FAILED;
    case Status::bad_response:
        return DAT_DTO_ERR_BAD_RESPONSE;
    case Status::remote_access:
        return DAT_DTO_ERR_REMOTE_ACCESS;
    case Status::remote_invalid_request:
    case Status::remote_operation:
        return DAT_DTO_ERR_REMOTE_RESPONDER;
    case Status::receiver_not_ready:
        return DAT_DTO_ERR_RECEIVER_NOT_READY;
    default:
        return DAT_DTO_ERR_TRANSPORT;
    }
}

DAT_IB_EXT_TYPE extension_type_of(unsigned operation) {
    switch (operation) {
    case DAT_IB_DTO_FETCH_ADD:
        return DAT_IB_FETCH_AND_ADD;
    case DAT_IB_DTO_CMP_SWAP:
        return DAT_IB_CMP_AND_SWAP;
    case DAT_IB_DTO_RDMA_WRITE_IMMED:
        return DAT_IB_RDMA_WRITE_IMMED;
    case DAT_IB_DTO_RECV_IMMED:
        return DAT_IB_RDMA_WRITE_IMMED_DATA;
    case DAT_IB_DTO_SEND_UD:
        return DAT_IB_UD_SEND;
    default:
        return DAT_IB_UD_RECV;
    }
}

} // namespace

void WorkQueue::restart(Slots slots, int segments, DAT_COMPLETION_FLAGS flags, bool exact_flush) noexcept {
    slots_ = std::move(slots);
    max_segments_ = static_cast<std::uint32_t>(segments);
    until_signal_ = signal_interval_ = exact_flush ? std::max((depth() + 1) / 2, 1U) : 1;
    markers_ = hidden_completed_ = hidden_posted_ = 0;
    discarding = failed = false;
    set_mode(Mode::refusing);
    quiet_flag_ = flags & DAT_COMPLETION_UNSIGNALLED_FLAG;

    Work* const first = &slots_.work[0];
    *first = {.ep = ep_, .next = first, .queue = this};
    linked_ = 1;
    tail_ = first;
    link_more_slots();
    retired_.store(first, std::memory_order_relaxed);
    tail_ = first->next;
}

/// Only the posting side reads the links, and the slots after the tail are free.
void WorkQueue::link_more_slots() noexcept {
    const std::uint32_t wanted = std::min(std::max(2 * linked_, first_slots), slots_.count());
    for (Work* last = tail_; linked_ < wanted; ++linked_) {
        Work& added = slots_.work[linked_];
        added = {.ep = ep_, .next = last->next, .queue = this};
        last = last->next = &added;
    }
}

void WorkQueue::set_mode(Mode mode) noexcept {
    lock_.assert_held();
    mode_ = mode;
    gate_ = Gate::closed;
}

std::uint32_t WorkQueue::outstanding(std::uint32_t most) const {
    lock_.assert_held();
    std::uint32_t count = 0;
    for (const Work* work = &oldest(); work != tail_ && count < most; work = work->next)
        ++count;
    return count;
}

std::uint32_t WorkQueue::position() const {
    lock_.assert_held();
    std::uint64_t total = 0;
    for (const Tally& tally : posted)
        total += tally.count;
    return static_cast<std::uint32_t>(total);
}

bool WorkQueue::holds_suppressed() const {
    lock_.assert_held();
    for (const Work* work = &oldest(); work != tail_; work = work->next)
        if ((work->traits & Work::suppressed) != 0)
            return true;
    return false;
}

bool WorkQueue::find_room() noexcept {
    lock_.assert_held();
    if (tail_ == retired_.load(std::memory_order_acquire))
        return false;
    if (!has_ready_slot())
        link_more_slots();
    if (has_ready_slot())
        return true;
    if (!holds_marker())
        return false;
    // The marker counts for nothing against the depth, so this request gets the slot that was kept for it.
    until_signal_ = 1;
    return true;
}

Work& WorkQueue::add_marker() noexcept {
    // The test that an open gate leaves would not see that the last slot is taken.
    if (!find_room() || !has_ready_slot())
        gate_ = Gate::closed;
    ++markers_;
    until_signal_ = signal_interval_;
    ++hidden_posted_;
    return add({marker_operation}, Work::marker | Work::suppressed | Work::hidden);
}

void WorkQueue::remove_newest() noexcept {
    lock_.assert_held();
    until_signal_ = signal_interval_;
    Work* work = &oldest();
    for (; work->next != tail_; work = work->next)
        until_signal_ = work->signalled() ? signal_interval_ : until_signal_ - 1;
    hidden_posted_ -= (work->traits & Work::hidden) != 0 ? 1 : 0;
    markers_ -= (work->traits & Work::marker) != 0 ? 1 : 0;
    Tally& tally = posted[work->operation];
    tally = {tally.count - 1, tally.bytes - work->length};
    tail_ = work;
}

/// What the work turned out to be, which for a receive only its completion tells.
unsigned WorkQueue::operation_of(const Completion& completion, const Work& work) const {
    if (work.operation != DAT_DTO_RECEIVE || completion.status != Status::success)
        return work.operation;
    if (datagrams)
        return DAT_IB_DTO_RECV_UD;
    if ((completion.flags & Completion::has_immediate) != 0)
        return DAT_IB_DTO_RECV_IMMED;
    return (completion.flags & Completion::has_invalidated) != 0 ? DAT_DTO_RECEIVE_WITH_INVALIDATE
                                                                 : DAT_DTO_RECEIVE;
}

void WorkQueue::fill_transfer_event(const Completion& completion, const Work& work, DAT_EVENT& event) {
    const DAT_DTO_COMPLETION_STATUS status = status_of(completion.status);
    const unsigned operation = operation_of(completion, work);
    std::uint32_t length = 0;
    if (status == DAT_DTO_SUCCESS) {
        length = work.operation == DAT_DTO_RECEIVE ? completion.length : work.length;
        completed[operation].add(length);
    }
    DAT_RMR_CONTEXT invalidated = 0;
    if (operation == DAT_DTO_RECEIVE_WITH_INVALIDATE) {
        invalidated = completion.value;
        events_.on_invalidated(invalidated);
    }
    event.event_number = DAT_DTO_COMPLETION_EVENT;
    event.event_data.dto_completion_event_data = {ep_,    {.as_64 = work.cookie},           status,
                                                  length, static_cast<DAT_DTOS>(operation), invalidated};
    if (operation >= DAT_DTO_EXTENSION_BASE) {
        DAT_IB_EXTENSION_EVENT_DATA extension{extension_type_of(operation)};
        // Programs expect the DTO status here too, although the field's type has fewer values.
        static_assert(sizeof extension.status == sizeof status);
        std::memcpy(&extension.status, &status, sizeof status);
        if (operation == DAT_IB_DTO_RECV_IMMED)
            extension.val.immed.data = completion.value;
        set_extension(event, DAT_IB_DTO_EVENT, extension);
    }
}

Delivery WorkQueue::complete(const Completion& completion, Work& work, QueuedEvent& queued) noexcept {
    const bool succeeded = completion.status == Status::success;
    const std::uint32_t traits = work.traits;
    const bool shared = (traits & Work::shared) != 0;
    // A buffer of the SRQ outlives the endpoint, so the consumer must get it back in any case.
    const bool wanted = succeeded ? (traits & Work::suppressed) == 0
                                  : (traits & Work::marker) == 0 && (shared || !discarding);

    if (work.operation == DAT_DTO_BIND_MW) {
        queued.event.event_number = DAT_RMR_BIND_COMPLETION_EVENT;
        queued.event.event_data.rmr_completion_event_data = {
            work.bind->rmr, {.as_64 = work.cookie}, status_of(completion.status)};
        work.bind->outcome = succeeded ? BindStatus::Outcome::succeeded : BindStatus::Outcome::failed;
    } else if (wanted) {
        fill_transfer_event(completion, work, queued.event);
    }
    if ((traits & Work::hidden) != 0)
        hidden_completed_.store(hidden_completed_.load(std::memory_order_relaxed) + 1,
                                std::memory_order_relaxed);
    if ((traits & Work::marker) != 0)
        --markers_;
    queued.buffer = shared ? SharedBuffer::completed(work) : SharedBuffer::none();
    if (!shared)
        retired_.store(&work, std::memory_order_release);

    if (completion.status == Status::flushed)
        events_.on_qp_error();
    else if (!succeeded && !std::exchange(failed, true))
        events_.on_failed_completion();
    if (shared && succeeded && reports_shared)
        events_.on_shared_receive();
    if (!wanted)
        return Delivery::none;
    if (!succeeded)
        ++failures[status_of(completion.status)];
    if (early) {
        try {
            early_events_.push_back(queued);
            return Delivery::none;
        } catch (const std::bad_alloc&) {
            // Early is better than lost.
        }
    }
    return succeeded && (traits & Work::quiet) != 0 ? Delivery::quiet : Delivery::notifying;
}

std::vector<QueuedEvent> WorkQueue::take_early_events() noexcept {
    early = false;
    return std::exchange(early_events_, {});
}

void WorkQueue::drop_early_events() noexcept {
    for (const QueuedEvent& queued : std::exchange(early_events_, {}))
        queued.buffer.release();
}

} // namespace dapl::core
