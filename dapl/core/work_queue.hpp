// One direction of an endpoint: the work that is outstanding, and how each piece becomes an event.
#pragma once

#include "dapl/core/event_ring.hpp"
#include "dapl/core/tally.hpp"

#include <array>
#include <span>

namespace dapl::core {

/// What a queue tells its endpoint. These are called under an EVD's lock, without the control mutex.
class QueueEvents {
public:
    /// Something completed with an error other than a flush.
    virtual void on_failed_completion() noexcept = 0;
    /// Something was flushed. Unless the endpoint has stopped its queue pair, that has failed by itself.
    virtual void on_qp_error() noexcept = 0;
    /// It took a buffer from its SRQ, while WorkQueue::reports_shared was set.
    virtual void on_shared_receive() noexcept = 0;
    virtual void on_invalidated(DAT_RMR_CONTEXT key) noexcept = 0;

protected:
    ~QueueEvents() = default;
};

/// What a post is, apart from the request that the transport gets.
struct Post {
    unsigned operation;
    DAT_DTO_COOKIE cookie;
    unsigned flags;
    std::uint32_t length;
    BindStatus* bind = nullptr;
};

/// What became of a completion.
enum class Delivery {
    none,  ///< There is no event, or not yet.
    quiet, ///< There is one, which wakes nobody.
    notifying,
};

/// The slots form a circle through Work::next. From the one after `retired_` up to `tail_` they are
/// outstanding, and a completion retires its own slot together with the suppressed ones before it. The circle
/// starts small and takes in more of the allocated slots when it is full, so a deep queue that is little used
/// touches little memory.
///
/// Thread safety: the posting side works under the endpoint's lock for this queue, and the completing side
/// under the lock of the queue's EVD. They meet at `retired_`, whose store releases the slots before it.
class WorkQueue {
public:
    enum class Mode : std::uint8_t {
        open,     ///< Posts go straight to the transport.
        datagram, ///< So do datagrams, and no other request.
        checked,  ///< So do receives, which may be early, be datagrams or cross a watermark.
        recorded, ///< Posts are copied: receives for a new queue pair, requests until it is established.
        refusing, ///< Posts fail with `refusal`.
        stopped,  ///< Posts wait here, to be flushed after the work that the transport has.
        flushing, ///< Posts complete at once as flushed.
    };

    /// What a queue needs allocated.
    struct Slots {
        Slots() = default;
        Slots(int queue_depth, transport::Direction direction, int segments)
            : depth(static_cast<std::uint32_t>(queue_depth)), work(count(), direction, segments) {}
        /// One is the last that was retired, and one is for a marker.
        [[nodiscard]] std::uint32_t count() const { return depth + 2; }

        std::uint32_t depth = 0;
        Records work;
    };

    WorkQueue(DAT_EP_HANDLE ep, SpinLock& lock, Gate& gate, QueueEvents& events)
        : lock_(lock), gate_(gate), ep_(ep), events_(events) {}
    WorkQueue(const WorkQueue&) = delete;
    WorkQueue& operator=(const WorkQueue&) = delete;
    ~WorkQueue() { drop_early_events(); }

    /// Starts afresh, with both sides locked and nothing outstanding. `exact_flush` is the device's.
    void restart(Slots slots, int segments, DAT_COMPLETION_FLAGS flags, bool exact_flush) noexcept;

    // The posting side.

    [[nodiscard]] SpinLock& lock() const { return lock_; }
    [[nodiscard]] Mode mode() const { return mode_; }
    void set_mode(Mode mode) noexcept;
    /// Lets the next posts skip the tests that this one has made, if the mode allows and this one
    /// leaves the last slot free.
    void open_gate() noexcept { gate_ = mode_ == Mode::open && has_ready_slot() ? Gate::post : Gate::closed; }

    [[nodiscard]] std::uint32_t depth() const { return slots_.depth; }
    [[nodiscard]] std::uint32_t max_segments() const { return max_segments_; }
    [[nodiscard]] bool idle() const { return &oldest() == tail_; }
    /// Counts no further than `most`, since it has to walk the slots.
    [[nodiscard]] std::uint32_t outstanding(std::uint32_t most = ~0U) const;
    [[nodiscard]] Work& oldest() const { return *retired_.load(std::memory_order_acquire)->next; }
    /// The slot that the next post takes.
    [[nodiscard]] Work* tail() const { return tail_; }
    /// Grows by one with each piece of work, modulo 2^32.
    [[nodiscard]] std::uint32_t position() const;
    [[nodiscard]] bool holds_suppressed() const;
    /// Whether suppressed requests follow the last one that is sure to complete.
    [[nodiscard]] bool ends_unsignalled() const { return until_signal_ != signal_interval_ && !idle(); }
    /// Whether a completion is due that the consumer has no reason to poll for.
    [[nodiscard]] bool awaits_hidden() const {
        return hidden_posted_ != hidden_completed_.load(std::memory_order_relaxed);
    }

    /// Enough while the gate is open. Where it is false, `find_room` may still find some.
    [[nodiscard]] bool has_ready_slot() const {
        // In this order a post reads the tail only once.
        const Work* const retired = retired_.load(std::memory_order_acquire);
        return tail_->next != retired;
    }
    [[nodiscard]] bool find_room() noexcept;

    // These take the next slot, in a queue that has room.

    /// Also gives the flags for the transport.
    [[gnu::always_inline]] Work& add_request(const Post& post, std::uint32_t& send_flags) noexcept {
        namespace flag = transport::send_flag;
        Work& work = add(post, post.operation > DAT_DTO_RECEIVE ? Work::unusual : 0);
        if (post.operation == DAT_DTO_BIND_MW)
            work.bind = post.bind;
        send_flags = flag::signalled;
        if (post.flags != 0) {
            work.traits |= (post.flags & quiet_flag_) != 0 ? Work::quiet : 0;
            send_flags |= ((post.flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0 ? flag::solicited : 0) |
                          ((post.flags & DAT_COMPLETION_BARRIER_FENCE_FLAG) != 0 ? flag::fence : 0);
            if ((post.flags & DAT_COMPLETION_SUPPRESS_FLAG) != 0) {
                work.traits |= Work::suppressed;
                // Slots come back only with a completion, and so do the regions that a bind holds.
                if (post.operation != DAT_DTO_BIND_MW && --until_signal_ != 0) [[likely]] {
                    send_flags &= ~flag::signalled;
                    return work;
                }
                ++hidden_posted_;
                work.traits |= Work::hidden;
            }
        }
        until_signal_ = signal_interval_;
        return work;
    }

    /// Gives what the transport's post gives. The slot is taken either way.
    [[gnu::always_inline]] int post_receive(const Post& post, std::span<const transport::Segment> segments,
                                            std::uint32_t traits) noexcept {
        Work& work = add(post, traits);
        if ((post.flags & quiet_flag_) != 0) [[unlikely]]
            work.traits |= Work::quiet;
        return transport::post_receive(*qp, id_of(work), segments.data(),
                                       static_cast<std::uint32_t>(segments.size()));
    }

    /// For work that will only be flushed.
    Work& add_unposted(const Post& post) noexcept {
        Work& work = add(post, Work::unusual);
        work.bind = post.bind;
        return work;
    }

    /// Whether a marker has yet to complete.
    [[nodiscard]] bool holds_marker() const { return markers_.load(std::memory_order_relaxed) != 0; }
    /// Needs no room: a request that takes the last slot is signalled, so a full queue needs no marker.
    Work& add_marker() noexcept;
    /// Takes back the last of these, which the transport has refused.
    void remove_newest() noexcept;

    transport::Qp* qp = nullptr;
    DAT_RETURN refusal = 0;

private:
    [[gnu::always_inline]] Work& add(const Post& post, std::uint32_t traits) noexcept {
        lock_.assert_held();
        Work& work = *std::exchange(tail_, tail_->next);
        work.cookie = post.cookie.as_64;
        work.length = post.length;
        // As one store, which the compiler does not find by itself.
        const std::array<std::uint32_t, 2> kind{post.operation, traits};
        std::memcpy(reinterpret_cast<std::byte*>(&work) + offsetof(Work, operation), &kind, sizeof kind);
        posted[post.operation].add(post.length);
        return work;
    }
    void link_more_slots() noexcept;

    Work* tail_ = nullptr;
    std::uint32_t until_signal_ = 1;
    std::uint32_t signal_interval_ = 1; ///< At least one request in so many is signalled.
    unsigned quiet_flag_ = 0; ///< UNSIGNALLED, which counts only on an endpoint that is configured for it.

public:
    Tallies posted{};

private:
    Slots slots_;
    std::uint32_t linked_ = 0;
    std::uint32_t max_segments_ = 0;
    std::uint32_t hidden_posted_ = 0;
    Mode mode_ = Mode::refusing;
    SpinLock& lock_;
    Gate& gate_;

public:
    // The completing side.

    /// Completes a plain success without traits.
    [[gnu::always_inline]] void complete_plain(Work& work, std::uint32_t length, DAT_EVENT& event) noexcept {
        work.copy_to(event);
        if (work.operation == DAT_DTO_RECEIVE) {
            completed[DAT_DTO_RECEIVE].add(length);
            event.event_data.dto_completion_event_data.transfered_length = length;
        }
        retired_.store(&work, std::memory_order_release);
    }

    /// Whether `complete_shared` will do for a plain success of a buffer of the SRQ.
    [[nodiscard]] bool is_plain() const { return !(early || datagrams || reports_shared); }
    /// The buffer goes back to the SRQ at once.
    [[gnu::always_inline]] void complete_shared(Work& work, std::uint32_t length, DAT_EVENT& event) noexcept {
        completed[DAT_DTO_RECEIVE].add(length);
        event.event_number = DAT_DTO_COMPLETION_EVENT;
        event.event_data.dto_completion_event_data = {ep_,    {.as_64 = work.cookie}, DAT_DTO_SUCCESS,
                                                      length, DAT_DTO_RECEIVE,        0};
        BufferPool& pool = *work.pool;
        const std::lock_guard lock(pool.srq().lock);
        pool.give_back(work);
    }

    /// Completes anything: a slot of its own, or a buffer that its queue pair took from the SRQ. It fills all
    /// of `queued` but the EVD's handle.
    Delivery complete(const transport::Completion& completion, Work& work, QueuedEvent& queued) noexcept;

    [[nodiscard]] const std::vector<QueuedEvent>& early_events() const { return early_events_; }
    /// Ends `early`, and hands out the events that it held back.
    std::vector<QueuedEvent> take_early_events() noexcept;
    void drop_early_events() noexcept;

private:
    [[nodiscard]] unsigned operation_of(const transport::Completion& completion, const Work& work) const;
    void fill_transfer_event(const transport::Completion& completion, const Work& work, DAT_EVENT& event);

    alignas(cache_line) std::atomic<Work*> retired_{nullptr};
    std::atomic<std::uint32_t> hidden_completed_{0};
    std::atomic<std::uint32_t> markers_{0};
    DAT_EP_HANDLE ep_;

public:
    bool early = false; ///< The endpoint has yet to report its connection, so events are held back.
    bool datagrams = false;
    bool reports_shared = false;
    bool discarding = false; ///< Failures make no event: the work is being moved or abandoned.
    bool failed = false;     ///< Something completed with an error other than a flush.
    Tallies completed{};
    Failures failures{};

private:
    QueueEvents& events_;
    std::vector<QueuedEvent> early_events_;
};

} // namespace dapl::core
