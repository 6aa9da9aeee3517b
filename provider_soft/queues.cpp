#include "provider_soft/queues.hpp"

#include "dapl/transport/reactor.hpp"

namespace dapl::soft {

void CompletionQueue::Room::grow(std::uint32_t depth) {
    const std::uint64_t promised = cq_.promised_ - depth_ + std::max(depth, depth_);
    // What a queue pair that has gone left behind takes room too.
    const std::uint64_t needed = promised + (cq_.tail_ - cq_.head_);
    if (needed > std::uint64_t{1} << 31)
        throw transport::Error(transport::Fault::exhausted, "too many requests can complete on one EVD");
    if (needed > cq_.mask_) {
        const auto capacity = std::bit_ceil(static_cast<std::uint32_t>(needed + 1));
        auto slots = std::make_unique_for_overwrite<Completion[]>(capacity);
        for (std::uint32_t i = cq_.head_; i != cq_.tail_; ++i)
            slots[i & (capacity - 1)] = cq_.slots_[i & cq_.mask_];
        cq_.slots_ = std::move(slots);
        cq_.mask_ = capacity - 1;
    }
    cq_.promised_ = promised;
    depth_ = std::max(depth, depth_);
}

int CompletionQueue::notification_fd() {
    if (!notification_ && !(notification_ = open_event_fd()))
        transport::throw_errno(errno, "open a descriptor to wait on");
    return notification_.get();
}

void CompletionQueue::arm(bool solicited_only) noexcept {
    const std::lock_guard held(engine_.lock);
    armed_ = std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
    engine_.hand_over();
}

bool CompletionQueue::take_notification() noexcept {
    return notification_ && clear_event_fd(notification_.get());
}

void CompletionQueue::notify(bool solicited) noexcept {
    if (armed_ == Armed::for_any || solicited) {
        armed_ = Armed::no;
        raise_event_fd(notification_.get());
    }
}

unsigned CompletionQueue::poll(Completion* completions, unsigned capacity) noexcept {
    const std::lock_guard held(engine_.lock);
    if (head_ == tail_)
        engine_.poll();
    const unsigned count = std::min(capacity, tail_ - head_);
    for (unsigned i = 0; i < count; ++i)
        completions[i] = slots_[head_++ & mask_];
    // Starting over keeps to the few slots that are in the cache.
    if (head_ == tail_)
        head_ = tail_ = 0;
    return count;
}

SharedQueue::SharedQueue(Engine& engine, std::uint32_t depth, std::uint32_t segments,
                         transport::SrqEvents& events)
    : engine_(engine), queue_(depth, segments), depth_(depth),
      events_(&events, [](transport::SrqEvents*) {}) {}

void SharedQueue::grow(int depth) {
    const std::uint32_t wanted = std::max(static_cast<std::uint32_t>(depth), depth_);
    ReceiveQueue larger(wanted, queue_.max_segments());
    const std::lock_guard held(engine_.lock);
    for (auto& [cq, user] : users_)
        user.room.grow(wanted);
    for (; queue_.size() != 0; queue_.pop())
        larger.push(queue_.front());
    queue_ = std::move(larger);
    depth_ = wanted;
}

void SharedQueue::set_limit(int limit) {
    const std::lock_guard held(engine_.lock);
    limit_ = static_cast<std::uint32_t>(limit);
}

void SharedQueue::post(std::uint64_t id, const Segment* segments, std::uint32_t count) noexcept {
    const std::lock_guard held(engine_.lock);
    queue_.push(id, segments, count);
    if (!starved_.empty()) [[unlikely]] {
        QueuePair& oldest = *starved_.front();
        give(oldest.receives_);
        oldest.feed();
    }
}

void SharedQueue::give(ReceiveQueue& taker) noexcept {
    taker.push(queue_.front());
    queue_.pop();
    if (queue_.size() >= limit_) [[likely]]
        return;
    try {
        transport::post([weak = std::weak_ptr(events_)] {
            if (const auto events = weak.lock())
                events->on_below_limit();
        });
        limit_ = 0;
    } catch (const std::bad_alloc&) {
        // The next receive that is taken tries again.
    }
}

QueuePair::QueuePair(Engine& engine, const void* domain, std::uint32_t number,
                     const transport::QpConfig& config)
    : engine_(engine), protection_{&engine.keys, domain, number},
      send_cq_(static_cast<CompletionQueue&>(*config.send_cq)),
      receive_cq_(static_cast<CompletionQueue&>(*config.receive_cq)),
      shared_(static_cast<SharedQueue*>(config.srq)),
      receives_(static_cast<std::uint32_t>(config.receive_depth),
                shared_ != nullptr ? shared_->queue_.max_segments()
                                   : static_cast<std::uint32_t>(config.receive_segments)),
      datagram_(config.datagram) {
    const std::lock_guard held(engine.lock);
    try {
        // One more for a marker.
        send_room_.emplace(send_cq_, static_cast<std::uint32_t>(config.send_depth) + 1);
        receive_room_.emplace(receive_cq_, static_cast<std::uint32_t>(config.receive_depth));
        if (shared_ != nullptr)
            ++shared_->users_.try_emplace(&receive_cq_, receive_cq_, shared_->depth_)
                  .first->second.queue_pairs;
    } catch (...) {
        release_room();
        throw;
    }
}

void QueuePair::release_room() noexcept {
    send_room_.reset();
    receive_room_.reset();
}

QueuePair::~QueuePair() {
    const std::lock_guard held(engine_.lock);
    release_room();
    if (shared_ != nullptr)
        if (const auto user = shared_->users_.find(&receive_cq_); --user->second.queue_pairs == 0)
            shared_->users_.erase(user);
}

std::optional<int> QueuePair::held_receives() const {
    const std::lock_guard held(engine_.lock);
    return static_cast<int>(receives_.size());
}

void QueuePair::starve() noexcept {
    starved_ = true;
    if (shared_ != nullptr)
        shared_->starved_.splice(shared_->starved_.end(), spare_node_);
}

void QueuePair::feed() noexcept {
    starved_ = false;
    if (shared_ != nullptr)
        spare_node_.splice(spare_node_.end(), shared_->starved_, node_);
    on_fed();
}

void QueuePair::flush_receives() noexcept {
    if (std::exchange(starved_, false) && shared_ != nullptr)
        spare_node_.splice(spare_node_.end(), shared_->starved_, node_);
    while (receives_.size() != 0)
        complete_receive(Status::flushed, 0, false);
}

} // namespace dapl::soft
