// What connected and datagram queue pairs have in common: a slot, receives, and the way to complete work.
#pragma once

#include "dapl/transport/statistics.hpp"
#include "dapl/trust/key.hpp"
#include "provider_soft/queues/completion_queue.hpp"
#include "provider_soft/queues/shared_receive_queue.hpp"

namespace dapl::soft {

/// What a queue pair is made with, apart from the consumer's wishes.
struct QpContext {
    Progress& progress;
    transport::LinkStatistics& statistics;
    const KeyTable& keys;
    const void* domain;
    std::uint32_t number;
};

/// Thread safety: it is made and destroyed under the control mutex. The members of transport::Qp and
/// `post_receive` take the lock of the slot, and the others need it.
class QueuePair : public transport::Qp {
public:
    [[nodiscard]] std::uint32_t number() const override { return protection_.qp_number; }
    [[nodiscard]] std::optional<int> held_receives() const override;
    [[nodiscard]] bool is_datagram() const { return datagram_; }
    [[nodiscard]] bool takes_lazy_acks() const { return takes_lazy_acks_; }

    [[nodiscard]] QpSlot& slot() const { return *slot_; }
    [[nodiscard]] Progress& progress() const { return progress_; }
    [[nodiscard]] transport::LinkStatistics& statistics() const { return statistics_; }
    [[nodiscard]] const Protection& protection() const { return protection_; }
    [[nodiscard]] SpareBuffers& spare_buffers() const { return receive_cq_.spare_buffers(); }
    [[nodiscard]] bool receives_on(const CompletionQueue* cq) const { return cq == &receive_cq_; }
    [[nodiscard]] bool requests_on(const CompletionQueue* cq) const { return cq == &send_cq_; }

    [[gnu::always_inline]] void post_receive(Receive& receive) noexcept {
        const std::lock_guard lock(slot_->lock);
        receives_.push(receive);
        if (awaits_receive_) [[unlikely]]
            on_awaited_receive();
    }

    /// The receive for the message that is arriving, or null. It stays until `complete_receive`.
    [[gnu::always_inline]] const Receive* next_receive() noexcept {
        if (receives_.empty() && shared_ != nullptr)
            shared_->take(receives_);
        return receives_.first();
    }
    /// True if there is a receive. Otherwise the queue pair is served when there is one.
    bool has_receive_or_wait() noexcept;
    /// Null unless its receives come from one.
    [[nodiscard]] SharedReceiveQueue* shared_queue() const { return shared_; }
    /// Whether the message that is arriving has taken its receive from a shared queue.
    [[nodiscard]] bool holds_shared_receive() const { return shared_ != nullptr && !receives_.empty(); }
    /// Lets go of that receive, if any, because its message will be sent again.
    void release_shared_receive() noexcept;

    void warm() const noexcept {
        keep_warm(this, sizeof *this);
        if (!receives_.empty())
            keep_record_warm(receives_.first()->id());
    }

    // Completed work waits here until `deliver`. Its messages are acknowledged before that, since the
    // consumer may end the process as soon as it sees an event.

    [[gnu::always_inline]] Receive& complete_receive(std::uint32_t length, bool solicited) noexcept {
        Receive& receive = receives_.pop();
        receive.length = length;
        receive.number = protection_.qp_number;
        completed_receives_.push(receive);
        if (solicited)
            solicited_ = true;
        return receive;
    }
    [[nodiscard]] bool has_completed_receives() const { return !completed_receives_.empty(); }
    void fail_receive(Status status) noexcept { complete_receive(0, true).set_status(status); }
    [[gnu::always_inline]] WqeList<Wqe>& completed_requests() { return completed_requests_; }
    void fail_request(Wqe& request, Status status) noexcept {
        request.set_status(status);
        completed_requests_.push(request);
        solicited_ = true;
    }
    /// Comes before the slot's lock is released. `polled` is that of the Visit.
    [[gnu::always_inline]] void deliver(const CompletionQueue* polled = nullptr) noexcept {
        slot_->lock.assert_held();
        if (!completed_requests_.empty())
            send_cq_.add(completed_requests_, solicited_, polled);
        if (!completed_receives_.empty())
            receive_cq_.add(completed_receives_, solicited_, polled);
        solicited_ = false;
    }

    QueuePair(const QueuePair&) = delete;
    QueuePair& operator=(const QueuePair&) = delete;
    ~QueuePair() override;

    /// That of the adapter which it is to call, if the consumer has given one.
    std::optional<trust::Key> peer_key;

protected:
    QueuePair(const QpContext& context, const transport::QpConfig& config);

    void flush_receives() noexcept;

private:
    struct GiveBack {
        void operator()(QpSlot* slot) const noexcept { table->give_back(*slot); }
        QpTable* table;
    };

    void on_awaited_receive() noexcept;

    Progress& progress_;
    const std::unique_ptr<QpSlot, GiveBack> slot_;
    const Protection protection_;
    CompletionQueue& send_cq_;
    CompletionQueue& receive_cq_;
    SharedReceiveQueue* const shared_;
    /// With a shared queue, this holds the one receive that has been taken from it.
    WqeList<Receive> receives_;
    WqeList<Wqe> completed_requests_;
    WqeList<Wqe> completed_receives_;
    bool solicited_ = false; ///< One of those is solicited, or has failed.
    bool awaits_receive_ = false;
    const bool datagram_;
    const bool takes_lazy_acks_;
    SharedReceiveQueue::Waiter waiter_;
    transport::LinkStatistics& statistics_;
};

} // namespace dapl::soft
