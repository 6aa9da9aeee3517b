// The event dispatcher: a ring of events, in front of a completion queue.
//
// Completions are polled in batches and become events only as they are asked for. Whatever is in the ring
// is older than the batch, and the batch is older than the completion queue.
#pragma once

#include "dapl/core/cno.hpp"
#include "dapl/core/work_queue.hpp"

namespace dapl::core {

/// An event, and the SRQ buffer that stays outstanding until the event is dequeued.
struct QueuedEvent {
    DAT_EVENT event;
    Work* shared_work;
    Header* srq;
    std::uint64_t srq_serial;
};

class EventRing {
public:
    [[nodiscard]] std::uint32_t size() const { return size_; }
    [[nodiscard]] QueuedEvent& at(std::uint32_t index) const {
        return slots_[(head_ + index) & (capacity_ - 1)];
    }

    /// Never shrinks. Pages that no event has reached stay untouched.
    void reserve(std::uint64_t capacity);
    /// The slot after the last, which `commit` makes part of the ring. Null if memory has run out.
    QueuedEvent* next_slot() noexcept;
    void commit() { ++size_; }
    void pop() { head_ = --size_ == 0 ? 0 : head_ + 1; }

private:
    std::unique_ptr<QueuedEvent[]> slots_;
    std::uint32_t capacity_ = 0;
    std::uint32_t head_ = 0;
    std::uint32_t size_ = 0;
};

/// The endpoints that take their receives from an SRQ, by queue pair number.
class SrqEndpoints {
public:
    [[nodiscard]] bool empty() const { return all_.empty(); }
    void add(std::uint32_t number, Endpoint& endpoint) { all_[number] = &endpoint; }
    void remove(std::uint32_t number) {
        all_.erase(number);
        latest_ = nullptr;
    }

    /// Null if it has gone. Hashing takes a division, which a run of messages from one peer is spared.
    Endpoint* find(std::uint32_t number) {
        if (latest_ == nullptr || number != latest_number_) {
            const auto found = all_.find(number);
            latest_ = found == all_.end() ? nullptr : found->second;
            latest_number_ = number;
        }
        return latest_;
    }

private:
    std::unordered_map<std::uint32_t, Endpoint*> all_;
    Endpoint* latest_ = nullptr;
    std::uint32_t latest_number_ = 0;
};

class Evd final {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_EVD;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE1;

    enum class Role { consumer, async, sink };

    /// One queue of one endpoint feeding this EVD. It sets room aside for everything that the queue can
    /// flush.
    class Feed {
    public:
        Feed() = default;
        Feed(Evd* evd, std::uint32_t depth, bool solicited);
        Feed(Feed&& other) noexcept = default;
        Feed& operator=(Feed&& other) noexcept;
        ~Feed();

        [[nodiscard]] Evd* get() const { return evd_.get(); }

    private:
        Use<Evd> evd_;
        std::uint32_t depth_ = 0;
        bool solicited_ = false;
    };

    Evd(Ia& ia, DAT_COUNT length, DAT_EVD_FLAGS flags, Role role, Cno* cno = nullptr);
    Evd(const Evd&) = delete;
    Evd& operator=(const Evd&) = delete;
    ~Evd();

    [[nodiscard]] SpinLock& lock() const { return header_of(*this).lock; }
    [[nodiscard]] Role role() const { return role_; }
    [[nodiscard]] transport::Cq* cq() const { return cq_.get(); }
    [[nodiscard]] Cno* cno() const { return cno_.get(); }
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

    // These need the lock.

    DAT_RETURN post_software_event(const DAT_EVENT& event) noexcept;
    /// Turns completions into events until the EVD is full, which gives their queue slots back.
    void collect() noexcept;
    /// The same with no limit. Afterwards nothing refers to the work that has completed.
    void collect_all() noexcept;
    /// Completes work that the transport will not, as flushed.
    void flush(Work& work) noexcept;
    /// Whether work that never reached the transport may be flushed, or the consumer must first dequeue.
    [[nodiscard]] bool has_room_to_flush() const { return ring_.size() < length_ + reserved_; }
    /// Queues the events that were held back until their endpoint was established.
    void release(const std::vector<QueuedEvent>& parked) noexcept;
    void release_waiters() noexcept;

    /// These two take the lock themselves.
    static DAT_RETURN dequeue(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN wait(Header& header, DAT_TIMEOUT timeout, DAT_COUNT threshold, DAT_EVENT* event,
                           DAT_COUNT* more, int cancel_state);

    /// Endpoints, service points and IAs that send events here, under the control mutex.
    int users = 0;
    SrqEndpoints srq_endpoints; ///< Under the lock.
    std::array<std::uint64_t, DCNT_EVD_ALL_COUNTERS> counters{};
    std::vector<std::uint64_t> counter_bases;

private:
    class Waiter;
    enum class Outcome { nothing, quiet, notifying };
    static constexpr unsigned batch_size = 64;

    [[nodiscard]] unsigned poll_batch() noexcept;
    void begin_batch(unsigned count) noexcept;
    [[nodiscard]] bool translate_plain(const transport::Completion& completion, DAT_EVENT& event) noexcept;
    Outcome translate(const transport::Completion& completion, QueuedEvent& queued) noexcept;
    /// The ways on which a dequeue ends. Each releases the lock, so that it can be jumped to.
    static DAT_RETURN dequeue_from_batch(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN dequeue_shared(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN dequeue_from_new_batch(Header& header, unsigned count) noexcept;
    static DAT_RETURN dequeue_slowly(Header& header, DAT_EVENT* event) noexcept;
    static DAT_RETURN dequeue_contended(Header& header, DAT_EVENT* event) noexcept;
    /// Steps past the batch's oldest completion, which the consumer now has, and releases the lock.
    [[nodiscard]] DAT_RETURN report_found(const transport::Completion* oldest) noexcept;
    [[nodiscard]] DAT_RETURN report_empty() noexcept;
    /// Makes the ring's next slot its last event.
    void commit() noexcept {
        ring_.commit();
        header_of(*this).express = Express::none;
    }
    bool enqueue(const transport::Completion& completion) noexcept;
    /// Says whether any of the new events notifies.
    bool drain(std::uint32_t limit) noexcept;
    /// Drains before a sleep. A full ring hides what else has arrived, so that notifies too.
    bool refill() noexcept;
    void push(const DAT_EVENT& event) noexcept;
    void pop(DAT_EVENT& event) noexcept;
    /// Tells the waiter, or else the CNO, that a notifying event has been queued.
    void notify() noexcept;
    void wake_waiter() noexcept;
    /// Deals with a notification from the completion queue, if there is one.
    void answer_notification() noexcept;
    void arm() noexcept;
    /// Only solicited receives notify if nothing else feeds the EVD.
    [[nodiscard]] bool solicited_only() const { return solicited_feeds_ != 0 && solicited_feeds_ == feeds_; }
    bool note_overflow() noexcept;
    static DAT_RETURN block(std::unique_lock<SpinLock>& lock, Evd& evd, DAT_TIMEOUT timeout,
                            std::uint32_t threshold, int cancel_state);

    const transport::Completion* next_ = nullptr; ///< What is left of the batch.
    const transport::Completion* end_ = nullptr;
    DAT_EVENT* destination_ = nullptr; ///< A dequeue's, across its poll: cheaper than saving a register.
    Waiter* waiter_ = nullptr;
    std::unique_ptr<transport::Cq> cq_;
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
    Use<Cno> cno_;
    transport::Watch cq_watch_; ///< With a CNO, the control thread watches for completions.
    std::array<transport::Completion, batch_size> batch_;
};

/// The thread in dat_evd_wait. The EVD points to it for as long as both live.
class Evd::Waiter {
public:
    Waiter(Evd& evd, std::unique_lock<SpinLock>& lock, std::uint32_t wanted)
        : threshold(wanted), evd_(evd), lock_(lock) {
        evd.waiter_ = this;
        header_of(evd).express = Express::none;
    }
    Waiter(const Waiter&) = delete;
    Waiter& operator=(const Waiter&) = delete;

    ~Waiter() {
        // A cancellation arrives here without the lock.
        if (!lock_.owns_lock())
            lock_.lock();
        if (!aborted)
            evd_.waiter_ = nullptr;
    }

    std::uint32_t threshold;
    int wake_fd = -1; ///< Set only while it sleeps, so that nobody pays to wake a thread that spins.
    bool notified = false;
    bool dismissed = false; ///< The EVD was made unwaitable.
    bool aborted = false;   ///< The EVD is gone.

private:
    Evd& evd_;
    std::unique_lock<SpinLock>& lock_;
};

} // namespace dapl::core
