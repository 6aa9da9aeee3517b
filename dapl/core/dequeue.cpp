// From an EVD's completion queue to its ring or straight to the consumer: the receiving half of the data
// path.
#include "dapl/core/calls.hpp"
#include "dapl/core/evd.hpp"
#include "dapl/support/courtesy.hpp"

#include <limits>

namespace dapl::core {

using transport::Completion;
using transport::Polled;
using transport::Wanted;

void Evd::commit(QueuedEvent& slot) noexcept {
    lock().assert_held();
    slot.event.evd_handle = handle_of(this);
    if (role_ == Role::sink)
        return slot.buffer.release();
    ring_.commit();
    header_of(*this).gate = Gate::closed;
}

Delivery Evd::complete(const Completion& completion, QueuedEvent& queued) noexcept {
    Work* const work = work_of(completion);
    if (work == nullptr)
        return Delivery::none;
    if (is_plain_success(completion) && work->traits == 0) {
        queued.buffer = SharedBuffer::none();
        work->queue->complete_plain(*work, completion.length, queued.event);
        return Delivery::notifying;
    }
    if (WorkQueue* queue =
            (work->traits & Work::shared) != 0 ? srq_receiver(completion.qp_number) : work->queue)
        return queue->complete(completion, *work, queued);
    SharedBuffer::completed(*work).release();
    return Delivery::none;
}

bool Evd::enqueue(const Completion& completion) noexcept {
    QueuedEvent* slot = ring_.next_slot();
    if (slot == nullptr) [[unlikely]] {
        // Room for every queue is set aside, so only an EVD that is long overfull and cannot grow gets here.
        QueuedEvent lost;
        if (complete(completion, lost) != Delivery::none)
            lost.buffer.release();
        return false;
    }
    const Delivery delivery = complete(completion, *slot);
    if (delivery != Delivery::none)
        commit(*slot);
    return delivery == Delivery::notifying;
}

bool Evd::drain(std::uint64_t limit) noexcept {
    lock().assert_held();
    bool notifying = false;
    if (!cq_)
        return false;
    for (Polled polled = Polled::part; ring_.size() < limit;) {
        if (!transport::has_completion(*cq_)) {
            // After a poll that took all, asking again would only cost time.
            if (polled == Polled::all || (polled = transport::poll(*cq_, Wanted::all)) < Polled::all)
                break;
            ++counters[DCNT_EVD_DEQUEUE_POLL_FOUND];
        }
        const Completion completion = transport::oldest_completion(*cq_);
        transport::pop_completion(*cq_);
        notifying |= enqueue(completion);
    }
    return notifying;
}

void Evd::collect() noexcept {
    if (drain(length_ + reserved_) && !solicited_only())
        notify();
}

void Evd::collect_all() noexcept {
    if (drain(std::numeric_limits<std::uint64_t>::max()))
        notify();
}

void Evd::flush(Work& work) noexcept {
    lock().assert_held();
    if (enqueue({id_of(work), transport::Status::flushed}))
        notify();
}

void Evd::add_early_events(const std::vector<QueuedEvent>& events) noexcept {
    for (const QueuedEvent& queued : events) {
        if (QueuedEvent* slot = ring_.next_slot())
            commit(*slot = queued);
        else
            queued.buffer.release();
    }
    if (!events.empty())
        notify();
}

/// Makes every test, serves any state, and opens the gate if the next dequeue can do without them.
[[gnu::noinline]] DAT_RETURN Evd::dequeue_any(Header& header, DAT_EVENT* event) noexcept {
    std::unique_lock held(header.lock, std::adopt_lock);
    if (!holds<Evd>(header))
        return error(DAT_INVALID_HANDLE, invalid_handle);
    Evd& evd = object_of<Evd>(header);
    if (event == nullptr)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    if (evd.waiter_ != nullptr)
        return error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_WAITER);
    if (evd.ring_.size() == 0)
        evd.drain(1);
    const bool found = evd.ring_.size() != 0;
    if (found)
        evd.ring_.pop(*event);
    ++evd.counters[found ? DCNT_EVD_DEQUEUE_FOUND : DCNT_EVD_DEQUEUE_NOT_FOUND];
    const bool has_cq = evd.cq() != nullptr;
    if (has_cq && evd.ring_.size() == 0)
        header.gate = Gate::take;
    if (found)
        return DAT_SUCCESS;
    held.unlock();
    give_way();
    return has_cq ? bare(DAT_QUEUE_EMPTY) : error(DAT_QUEUE_EMPTY);
}

/// The next most common completion: an ordinary receive from an SRQ, which needs no stay in the ring either.
[[gnu::noinline]] DAT_RETURN Evd::take_shared(Header& header, DAT_EVENT* event) noexcept {
    Evd& evd = object_of<Evd>(header);
    const Completion oldest = transport::oldest_completion(*evd.cq_);
    Work* const work = work_of(oldest);
    WorkQueue* const queue = is_plain_success(oldest) && work->traits == Work::shared
                                 ? evd.srq_receiver(oldest.qp_number)
                                 : nullptr;
    if (queue == nullptr || !queue->is_plain())
        return dequeue_any(header, event);
    transport::pop_completion(*evd.cq_);
    event->evd_handle = &header;
    queue->complete_shared(*work, oldest.length, *event);
    ++evd.counters[DCNT_EVD_DEQUEUE_FOUND];
    header.lock.unlock();
    return DAT_SUCCESS;
}

/// The usual completion goes straight from its record to the consumer's event.
[[gnu::always_inline]] inline DAT_RETURN Evd::take_polled(Header& header, DAT_EVENT* event) noexcept {
    Evd& evd = object_of<Evd>(header);
    const Completion oldest = transport::oldest_completion(*evd.cq_);
    Work* const work = work_of(oldest);
    if (!is_plain_success(oldest) || work->traits != 0) [[unlikely]]
        return take_shared(header, event);
    transport::pop_completion(*evd.cq_);
    event->evd_handle = &header;
    work->queue->complete_plain(*work, oldest.length, *event);
    ++evd.counters[DCNT_EVD_DEQUEUE_FOUND];
    header.lock.unlock();
    return DAT_SUCCESS;
}

/// Kept out of `dequeue_locked`, so that that calls nothing and need save no register.
[[gnu::noinline]] DAT_RETURN Evd::poll_and_take(Header& header, DAT_EVENT* event) noexcept {
    Evd& evd = object_of<Evd>(header);
    const Polled polled = transport::poll(*evd.cq_, Wanted::one);
    if (polled >= Polled::all) {
        ++evd.counters[DCNT_EVD_DEQUEUE_POLL_FOUND];
        return take_polled(header, event);
    }
    ++evd.counters[DCNT_EVD_DEQUEUE_NOT_FOUND];
    header.lock.unlock();
    if (polled == Polled::nothing_for_long) [[unlikely]]
        give_way();
    return DAT_QUEUE_EMPTY;
}

[[gnu::always_inline]] inline DAT_RETURN Evd::dequeue_locked(Header& header, DAT_EVENT* event) noexcept {
    if (header.gate != Gate::take || event == nullptr) [[unlikely]]
        return dequeue_any(header, event);
    return transport::has_completion(*object_of<Evd>(header).cq_) ? take_polled(header, event)
                                                                  : poll_and_take(header, event);
}

[[gnu::always_inline]] inline DAT_RETURN Evd::dequeue(Header& header, DAT_EVENT* event) noexcept {
    if (header.lock.try_lock_quickly()) [[likely]]
        return dequeue_locked(header, event);
    const auto contended = [](Header & evd, DAT_EVENT * result) __attribute__((noinline)) {
        evd.lock.lock();
        return dequeue_locked(evd, result);
    };
    return contended(header, event);
}

DAT_RETURN evd_dequeue(DAT_EVD_HANDLE handle, DAT_EVENT* event) {
    return Evd::dequeue(*static_cast<Header*>(handle), event);
}

} // namespace dapl::core
