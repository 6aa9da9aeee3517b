// The event dispatcher: a ring of events, in front of a completion queue.
//
// Completions are polled in batches and become events only as they are asked for. Whatever is in the ring
// is older than the batch, and the batch is older than what has yet to be polled.
#pragma once

#include "dapl/core/cno.hpp"
#include "dapl/core/work_queue.hpp"

#include <unordered_map>

namespace dapl::core {

/// Thread safety: each group of members says what it needs. The lock is that of the EVD's header.
class Evd final : CnoSource {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_EVD;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE1;

    enum class Role { consumer, async, sink };
    /// The receive queues of its endpoints that take their buffers from an SRQ, by queue pair number.
    using SrqReceivers = std::unordered_map<std::uint32_t, WorkQueue*>;

    /// One queue of one endpoint feeding this EVD. It sets room aside for everything that the queue can
    /// flush.
    class Feed {
    public:
        Feed() = default;
        Feed(Evd& evd, std::uint32_t depth, bool solicited);
        Feed(Feed&& other) noexcept = default;
        Feed& operator=(Feed&& other) noexcept;
        ~Feed();

        [[nodiscard]] Evd& evd() const { return *evd_; }

    private:
        Use<Evd> evd_;
        std::uint32_t depth_ = 0;
        bool solicited_ = false;
    };

    Evd(Ia& ia, DAT_COUNT length, DAT_EVD_FLAGS flags, Role role, Cno* cno = nullptr);
    Evd(const Evd&) = delete;
    Evd& operator=(const Evd&) = delete;
    ~Evd();

    // These need nothing.

    [[nodiscard]] SpinLock& lock() const { return header_of(*this).lock; }
    [[nodiscard]] Role role() const { return role_; }
    [[nodiscard]] transport::Cq* cq() const { return cq_.get(); }
    /// Refuses an EVD that was not created for this kind of event.
    void require_stream(DAT_EVD_FLAGS flag, DAT_RETURN_SUBTYPE subtype) const;

    // These need the control mutex, and take the lock themselves.

    /// Queues a connection or async event, even beyond the EVD's length.
    void deliver(const DAT_EVENT& event) noexcept;
    /// Whether a connection request may be queued. If not, that counts as an overflow.
    bool admits_request() noexcept;
    void resize(DAT_COUNT length);
    void set_cno(Cno* cno);
    void set_enabled(bool enabled);
    void set_waitable(bool waitable);
    [[nodiscard]] DAT_EVD_PARAM describe();
    /// The connection requests that the consumer has not dequeued.
    [[nodiscard]] std::vector<DAT_CR_HANDLE> queued_requests();
    /// Takes the private data out of an endpoint's queued events, or of those that point to `data`.
    void withdraw_private_data(DAT_EP_HANDLE ep, const void* data = nullptr) noexcept;

    // These need the lock.

    [[nodiscard]] SrqReceivers& srq_receivers() { return srq_receivers_; }
    DAT_RETURN post_software_event(const DAT_EVENT& event) noexcept;
    /// Turns completions into events, which gives their queue slots back, as far as room was set aside.
    void collect() noexcept;
    /// The same with no limit. Afterwards nothing refers to the work that has completed.
    void collect_all() noexcept;
    /// Completes work that the transport will not, as flushed.
    void flush(Work& work) noexcept;
    /// Whether work that never reached the transport may be flushed, or the consumer must first dequeue.
    [[nodiscard]] bool has_room_to_flush() const { return ring_.size() < length_ + reserved_; }
    /// Queues the events that were held back until their endpoint was established.
    void add_early_events(const std::vector<QueuedEvent>& events) noexcept;
    void release_waiters() noexcept;

    // These take the lock themselves.

    static DAT_RETURN dequeue(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN wait(Header& header, DAT_TIMEOUT timeout, DAT_COUNT threshold, DAT_EVENT* event,
                           DAT_COUNT* more, int cancel_state);

    /// Endpoints, service points and IAs that send events here, under the control mutex.
    int users = 0;
    /// Under the lock.
    std::array<std::uint64_t, DCNT_EVD_ALL_COUNTERS> counters{};
    std::vector<std::uint64_t> counter_bases;

private:
    class Sleeper;

    // The steps of a dequeue. Each releases the lock, so that it can be jumped to.
    static DAT_RETURN dequeue_locked(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN poll_and_take(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN take_polled(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN take_shared(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN dequeue_any(Header& header, DAT_EVENT* event) noexcept;

    void poll_for_cno() noexcept override;
    void arm_for_cno() noexcept override;
    void take_notification() noexcept override;
    void review_listeners() noexcept override;

    // The rest needs the lock.

    /// Null if it has gone.
    [[nodiscard]] WorkQueue* srq_receiver(std::uint32_t qp_number) const {
        const auto found = srq_receivers_.find(qp_number);
        return found == srq_receivers_.end() ? nullptr : found->second;
    }
    /// Makes the ring's next slot its last event.
    void commit(QueuedEvent& slot) noexcept;
    void push(const DAT_EVENT& event) noexcept;
    /// Has the work's own queue make its event.
    Delivery complete(const transport::Completion& completion, QueuedEvent& queued) noexcept;
    /// These say whether any of the new events notifies.
    bool enqueue(const transport::Completion& completion) noexcept;
    bool drain(std::uint64_t limit) noexcept;
    /// Drains for somebody who waits. A full ring hides what else has arrived, so that notifies too.
    bool refill() noexcept;
    /// Tells the waiter, or else the CNO, that a notifying event has been queued.
    void notify() noexcept;
    void arm() noexcept;
    [[nodiscard]] bool needs_notifications() const;
    /// Only solicited receives notify if nothing else feeds the EVD.
    [[nodiscard]] bool solicited_only() const { return solicited_feeds_ != 0 && solicited_feeds_ == feeds_; }
    /// The waiter's threshold, or zero.
    [[nodiscard]] std::uint32_t awaited_events() const;
    bool note_overflow() noexcept;

    std::unique_ptr<transport::Cq> cq_; ///< Null in an EVD that takes no completions.
    Sleeper* waiter_ = nullptr;
    Cno* cno_ = nullptr;
    EventRing ring_;
    std::uint32_t length_;
    std::uint64_t reserved_ = 0;
    std::uint32_t feeds_ = 0;
    std::uint32_t solicited_feeds_ = 0;
    DAT_EVD_FLAGS flags_;
    Role role_;
    bool enabled_ = true;
    bool waitable_ = true;
    bool overflowing_ = false;
    SrqReceivers srq_receivers_;
};

/// Queues an async event, if the IA has an EVD for it. Needs the control mutex, and no EVD may be locked.
void raise_async(Ia& ia, DAT_EVENT_NUMBER number, DAT_HANDLE subject, int reason) noexcept;
/// The EVD that swallows the completions of an IA's endpoints which have none. Needs the control mutex.
Evd& sink_evd(Ia& ia);

} // namespace dapl::core
