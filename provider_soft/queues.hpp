// Completion queues, receive queues, and what both kinds of queue pair have in common.
#pragma once

#include "dapl/transport/device.hpp"
#include "provider_soft/engine.hpp"

#include <bit>
#include <list>
#include <map>

namespace dapl::soft {

using transport::Completion;
using transport::Status;

/// It always has room for everything that its queue pairs can have outstanding, so it cannot overrun.
class CompletionQueue final : public transport::Cq {
public:
    /// Room for the completions of one queue. Made and destroyed under the engine's lock.
    class Room {
    public:
        Room(CompletionQueue& cq, std::uint32_t depth) : cq_(cq) { grow(depth); }
        Room(const Room&) = delete;
        Room& operator=(const Room&) = delete;
        ~Room() { cq_.promised_ -= depth_; }
        void grow(std::uint32_t depth);

    private:
        CompletionQueue& cq_;
        std::uint32_t depth_ = 0;
    };

    explicit CompletionQueue(Engine& engine) : engine_(engine) {}

    /// The length that the consumer asks for has no bearing on the room.
    void resize(int /*length*/) override {}
    int notification_fd() override;
    void arm(bool solicited_only) noexcept override;
    bool take_notification() noexcept override;

    unsigned poll(Completion* completions, unsigned capacity) noexcept;

    /// Needs the engine's lock. The caller fills in the rest, if it is a receive.
    [[gnu::always_inline]] Completion& push(std::uint64_t id, Status status,
                                            bool solicited = false) noexcept {
        Completion& completion = slots_[tail_++ & mask_];
        completion.id = id;
        completion.status = status;
        completion.flags = 0;
        if (armed_ != Armed::no) [[unlikely]]
            notify(solicited || status != Status::success);
        return completion;
    }

private:
    enum class Armed : std::uint8_t { no, for_solicited, for_any };

    void notify(bool solicited) noexcept;

    Engine& engine_;
    std::unique_ptr<Completion[]> slots_;
    std::uint32_t mask_ = 0;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
    Armed armed_ = Armed::no;
    std::uint64_t promised_ = 0;
    UniqueFd notification_;
};

/// A ring whose entries each have a list of segments. Its pages are touched only as they are used.
template <class Entry>
class SegmentRing {
public:
    SegmentRing(std::uint32_t depth, std::uint32_t segments)
        : mask_(std::bit_ceil(std::max(depth, 1U)) - 1), stride_(segments),
          entries_(std::make_unique_for_overwrite<Entry[]>(mask_ + 1)),
          segments_(std::make_unique_for_overwrite<Segment[]>(std::size_t{mask_ + 1} * segments)) {}

    [[nodiscard]] std::uint32_t stride() const { return stride_; }
    Entry& operator[](std::uint32_t index) const { return entries_[index & mask_]; }

    /// Copies the segments into the entry's own list.
    Entry& fill(std::uint32_t index, const Segment* segments, std::uint32_t count,
                std::uint32_t access) const {
        Segment* own = &segments_[std::size_t{index & mask_} * stride_];
        if (count == 1) [[likely]]
            *own = {segments->address, segments->length, segments->key};
        else
            std::copy_n(segments, count, own);
        Entry& entry = (*this)[index];
        entry.segments = own;
        entry.segment_count = count;
        entry.access = access;
        return entry;
    }

private:
    std::uint32_t mask_;
    std::uint32_t stride_;
    std::unique_ptr<Entry[]> entries_;
    std::unique_ptr<Segment[]> segments_;
};

/// What every entry of a SegmentRing has.
struct Posted {
    std::uint64_t id;
    const Segment* segments;
    std::uint32_t segment_count;
    std::uint32_t access;

    [[nodiscard]] Buffer buffer() const { return {segments, segment_count, access}; }
    [[nodiscard]] std::uint64_t capacity() const {
        std::uint64_t total = 0;
        for (const Segment& segment : std::span(segments, segment_count))
            total += segment.length;
        return total;
    }
};

/// Needs the engine's lock.
class ReceiveQueue {
public:
    ReceiveQueue(std::uint32_t depth, std::uint32_t segments) : ring_(depth, segments) {}

    [[nodiscard]] std::uint32_t size() const { return tail_ - head_; }
    [[nodiscard]] const Posted& front() const { return ring_[head_]; }
    void pop() { ++head_; }
    void push(std::uint64_t id, const Segment* segments, std::uint32_t count) {
        ring_.fill(tail_++, segments, count, local_use | transport::access::local_write).id = id;
    }
    void push(const Posted& receive) { push(receive.id, receive.segments, receive.segment_count); }
    [[nodiscard]] std::uint32_t max_segments() const { return ring_.stride(); }

private:
    SegmentRing<Posted> ring_;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
};

class QueuePair;

class SharedQueue final : public transport::Srq {
public:
    SharedQueue(Engine& engine, std::uint32_t depth, std::uint32_t segments, transport::SrqEvents& events);

    void grow(int depth) override;
    void set_limit(int limit) override;
    void post(std::uint64_t id, const Segment* segments, std::uint32_t count) noexcept;

private:
    friend class QueuePair;

    struct User {
        User(CompletionQueue& cq, std::uint32_t depth) : room(cq, depth) {}
        CompletionQueue::Room room;
        int queue_pairs = 0;
    };

    /// Moves the oldest receive to a queue pair's own queue.
    void give(ReceiveQueue& taker) noexcept;

    Engine& engine_;
    ReceiveQueue queue_;
    std::uint32_t depth_;
    std::uint32_t limit_ = 0;
    /// Events are posted with a weak reference to this, which dies with the queue.
    std::shared_ptr<transport::SrqEvents> events_;
    std::map<CompletionQueue*, User> users_;
    std::list<QueuePair*> starved_; ///< Oldest first. The queue is empty while there are any.
};

/// What it overrides of transport::Qp takes the engine's lock. The rest needs it, unless it says otherwise.
class QueuePair : public Member, public transport::Qp {
public:
    [[nodiscard]] std::uint32_t number() const override { return protection_.qp_number; }
    [[nodiscard]] std::optional<int> held_receives() const override;
    [[nodiscard]] Engine& engine() const { return engine_; }
    [[nodiscard]] bool is_datagram() const { return datagram_; }

    void post_receive(std::uint64_t id, const Segment* segments, std::uint32_t count) noexcept {
        receives_.push(id, segments, count);
        if (starved_) [[unlikely]]
            feed();
    }

    /// Without the lock.
    ~QueuePair() override;

protected:
    /// Without the lock.
    QueuePair(Engine& engine, const void* domain, std::uint32_t number, const transport::QpConfig& config);

    /// The receive for the message that is arriving, or null. It stays until `complete_receive`.
    const Posted* next_receive() noexcept {
        if (receives_.size() == 0) {
            if (shared_ == nullptr || shared_->queue_.size() == 0)
                return nullptr;
            shared_->give(receives_);
        }
        return &receives_.front();
    }

    [[gnu::always_inline]] void complete_receive(Status status, std::uint32_t length, bool solicited,
                                                 std::uint32_t flags = 0, std::uint32_t value = 0) noexcept {
        Completion& completion = receive_cq_.push(receives_.front().id, status, solicited);
        completion.length = length;
        completion.value = value;
        completion.qp_number = protection_.qp_number;
        completion.flags = flags;
        receives_.pop();
    }

    void complete_request(std::uint64_t id, Status status) noexcept { send_cq_.push(id, status); }

    /// Asks for `on_fed` once there is a receive. One from a shared queue is then kept for this queue pair.
    void starve() noexcept;
    virtual void on_fed() noexcept {}
    /// Flushes the receives that it holds, and takes no more.
    void flush_receives() noexcept;

    Engine& engine_;
    Protection protection_;

private:
    friend class SharedQueue;
    void feed() noexcept;
    void release_room() noexcept;

    CompletionQueue& send_cq_;
    CompletionQueue& receive_cq_;
    SharedQueue* shared_;
    /// With a shared queue, this holds the one receive that has been taken from it.
    ReceiveQueue receives_;
    bool starved_ = false;
    bool datagram_;
    /// Its node for the shared queue's list, so that joining that allocates nothing.
    std::list<QueuePair*> spare_node_{this};
    std::list<QueuePair*>::iterator node_ = spare_node_.begin();
    std::optional<CompletionQueue::Room> send_room_;
    std::optional<CompletionQueue::Room> receive_room_;
};

} // namespace dapl::soft
