// What the peer of a connected queue pair sends: reading its frames, and carrying out its requests.
#include "provider_soft/reliable_qp.hpp"

#include <arpa/inet.h>

namespace dapl::soft {
namespace {

using transport::Ending;
using Kind = Frame::Kind;
namespace access = transport::access;

/// A request that finds no receive blocks the link for this many polls, in case one is about to be posted.
constexpr std::uint32_t stall_limit = 512;
/// Below this length, two system calls cost more than two cores gain.
constexpr std::size_t shared_copy_length = 48 * 1024;

bool is_send(Kind kind) {
    return kind == Kind::send || kind == Kind::send_invalidate;
}

template <class Plain>
Plain read_plain(const std::byte* bytes) {
    Plain value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
}

} // namespace

/// How many frames to take from a streaming peer. Following it frame by frame would make it wait for every
/// cache line, so it is left to run ahead by about half of what it has in flight. A poll takes about half
/// as long as a post.
unsigned ReliableQp::next_batch() noexcept {
    const unsigned count = shm_->fetch_sent(frames_per_serve);
    const unsigned in_flight = frame_.flags & Frame::streaming;
    if (std::exchange(caught_up_, count == 0) && count == 0)
        frame_.flags = 0;
    else if (count < frames_per_serve && count < in_flight)
        ring_holdoff_ = static_cast<std::uint16_t>(in_flight - count);
    return count;
}

/// The common case in one step: a short send or write that fits one segment. Anything else it leaves alone.
[[gnu::always_inline]] inline bool ReliableQp::take_short(ShmLink& link) noexcept {
    Frame frame;
    if (!link.next_frame(frame) || frame.size != frame.length || frame.size - 1 >= ShmLink::single_frame ||
        (frame.flags & Frame::by_reference) != 0)
        return false;
    Segment target{frame.address, frame.length, frame.key};
    std::uint32_t needed = access::remote_write;
    if (frame.kind == Kind::send) {
        const Posted* receive = next_receive();
        if (receive == nullptr || receive->segment_count != 1 || receive->segments->length < frame.length)
            return false;
        target = {receive->segments->address, receive->segments->length, receive->segments->key};
        needed = local_use | access::local_write;
    } else if (frame.kind != Kind::write) {
        return false;
    }
    if (protection_.key_for(target, needed) == nullptr ||
        (take_ack(frame.accepted), phase_ != Phase::running))
        return false;
    place(reinterpret_cast<std::byte*>(target.address), link.payload(), frame.length);
    if (frame.kind == Kind::send)
        complete_receive(Status::success, frame.length, (frame.flags & Frame::solicited) != 0);
    link.end_frame();
    frame_.flags = frame.flags;
    ++accepted_;
    return true;
}

/// What a polling consumer does for a shared-memory link that has frames and nothing else in hand.
Activity ReliableQp::receive_polled() noexcept {
    ShmLink& link = *shm_;
    const bool streaming = (frame_.flags & Frame::streaming) != 0;
    const unsigned limit = streaming ? next_batch() : 1;
    unsigned taken = 0;
    if (!ignoring_)
        while (taken < limit && take_short(link))
            ++taken;
    if (taken < limit) [[unlikely]]
        return std::max(serve_fully(Pace::polling, streaming ? limit - taken : frames_per_serve),
                        taken != 0 ? Activity::worked : Activity::idle);
    if (taken == 0)
        return Activity::idle;
    replies_expected_ = true;
    link.report(accepted_);
    return Activity::worked;
}

Activity ReliableQp::receive(Pace pace, unsigned limit) noexcept {
    Activity activity = Activity::idle;
    const std::uint32_t quantum = work_left_;
    for (unsigned frames = 0; phase_ == Phase::running; activity = Activity::worked) {
        if (frames == limit || work_left_ == 0)
            return Activity::unfinished;
        if (arrival_.by_reference) [[unlikely]] {
            if (copy_by_reference() == Step::blocked)
                return work_left_ != quantum ? Activity::worked : activity;
            continue;
        }
        if (reading_ == Reading::header) {
            if (!(shm_ ? shm_->next_frame(frame_) : tcp_->next_frame(frame_)))
                break;
            take_ack(frame_.accepted);
            unread_ = frame_.size;
            sink_ = nullptr;
            reading_ = Reading::undecided;
        }
        if (reading_ == Reading::undecided) {
            if (phase_ != Phase::running || begin_frame(pace) == Step::blocked)
                break;
            reading_ = Reading::payload;
        }
        if (phase_ != Phase::running ||
            ((unread_ != 0 || sink_ != nullptr) && read_payload() == Step::blocked)) {
            activity = work_left_ != quantum ? Activity::worked : activity;
            break;
        }
        shm_ ? shm_->end_frame() : tcp_->end_frame();
        reading_ = Reading::header;
        ++frames;
    }
    backlog_ = backlog_ || reading_ != Reading::header;
    return activity;
}

/// Acts on a frame's header. Whatever it leaves `unread_` then goes to `sink_`.
[[gnu::always_inline]] inline ReliableQp::Step ReliableQp::begin_frame(Pace pace) noexcept {
    if (frame_.kind >= Kind::send && frame_.kind <= Kind::compare_swap) [[likely]]
        return ignoring_ ? Step::advanced : begin_request(pace);
    switch (frame_.kind) {
    case Kind::more:
        if (ignoring_)
            break;
        if (!arrival_.active || frame_.size > arrival_.placement.length - arrival_.placement.done)
            protocol_error();
        sink_ = &arrival_.placement;
        break;
    case Kind::response:
        begin_response();
        break;
    case Kind::ack:
        break;
    case Kind::not_ready:
        paused_ = true;
        break;
    case Kind::resume:
        owes_restart_ = backlog_ = true;
        break;
    case Kind::restart:
        // A restart that we did not ask for could have a starved queue pair wait in line twice.
        if (!std::exchange(restart_allowed_, false))
            protocol_error();
        ignoring_ = false;
        break;
    case Kind::goodbye:
        on_goodbye();
        break;
    default:
        protocol_error();
    }
    return Step::advanced;
}

[[gnu::always_inline]] inline ReliableQp::Step ReliableQp::begin_request(Pace pace) noexcept {
    const Kind kind = frame_.kind;
    const bool by_reference = (frame_.flags & Frame::by_reference) != 0;
    const bool malformed = by_reference ? !shm_ || frame_.size != sizeof(Reference) || kind > Kind::read ||
                                              frame_.length <= sizeof(Tail)
                                        : kind < Kind::read && frame_.size > frame_.length;
    if (malformed || arrival_.active) [[unlikely]] {
        protocol_error();
        return Step::advanced;
    }
    replies_expected_ = true;
    if (kind >= Kind::read) {
        begin_fetch(pace);
        return Step::advanced;
    }

    const Posted* receive = kind != Kind::write ? next_receive() : nullptr;
    if (kind != Kind::write && receive == nullptr) [[unlikely]]
        return lack_receive(pace);
    stalls_ = 0;
    Buffer buffer{&arrival_.target, 1, access::remote_write};
    bool shareable = true;
    if (is_send(kind)) {
        buffer = receive->buffer();
        if (frame_.length > receive->capacity() || (frame_.length != 0 && !protection_.allows(buffer)))
            [[unlikely]] {
            fail_receive(frame_.length > receive->capacity() ? Status::local_length
                                                             : Status::local_protection);
            return Step::advanced;
        }
    } else if (frame_.length != 0) {
        const Key* key = check_target(access::remote_write, pace);
        if (key == nullptr) [[unlikely]]
            return Step::advanced;
        shareable = (key->access & local_use) != 0;
    }

    const std::byte* payload = whole_payload();
    if (!by_reference && frame_.size == frame_.length && payload != nullptr &&
        (frame_.length == 0 || frame_.length <= buffer.segments->length)) [[likely]] {
        if (frame_.length != 0)
            place(reinterpret_cast<std::byte*>(buffer.segments->address), payload, frame_.length);
        work_left_ -= std::min(work_left_, std::exchange(unread_, 0));
        accept(frame_);
    } else {
        begin_transfer(buffer, shareable);
    }
    return Step::advanced;
}

ReliableQp::Step ReliableQp::lack_receive(Pace pace) noexcept {
    if (pace == Pace::polling && ++stalls_ < stall_limit)
        return Step::blocked;
    stalls_ = 0;
    ignoring_ = owes_not_ready_ = backlog_ = true;
    starve();
    return Step::advanced;
}

/// Checks the range that the frame names, and keeps it as the arrival's target. Null after refusing it.
[[gnu::always_inline]] inline Key* ReliableQp::check_target(std::uint32_t needed, Pace pace) noexcept {
    arrival_.target = {frame_.address, frame_.length, frame_.key};
    Key* key = protection_.key_for(arrival_.target, needed);
    if (key == nullptr) [[unlikely]] {
        refuse(Status::remote_access, "the peer named memory that its key does not grant");
    } else if (pace == Pace::unattended && shm_ && (key->access & local_use) != 0) [[unlikely]] {
        // Waking us costs the peer far more than copying by itself would.
        shm_->memory().grant(*key);
        shm_->memory().set_absent(true);
    }
    return key;
}

void ReliableQp::begin_transfer(const Buffer& buffer, bool shareable) noexcept {
    arrival_.active = backlog_ = true;
    arrival_.first = frame_;
    arrival_.placement = {buffer, frame_.length};
    if ((frame_.flags & Frame::by_reference) == 0) {
        sink_ = &arrival_.placement;
        return;
    }
    const auto reference = read_plain<Reference>(whole_payload());
    unread_ = 0;
    arrival_.by_reference = true;
    arrival_.shareable = shareable;
    arrival_.peer_address = reference.address;
    arrival_.placement.tail = reference.tail;
}

void ReliableQp::begin_fetch(Pace pace) noexcept {
    const bool atomic = frame_.kind != Kind::read;
    const bool by_reference = (frame_.flags & Frame::by_reference) != 0;
    if (response_tail_ - response_head_ == max_responses ||
        (!by_reference && frame_.size != (atomic ? sizeof(AtomicOperands) : 0)) ||
        (atomic && frame_.length != sizeof(std::uint64_t)))
        return protocol_error();
    if (atomic && frame_.address % sizeof(std::uint64_t) != 0)
        return refuse(Status::remote_invalid_request, "the peer's atomic operation is not aligned");
    const Key* key = nullptr;
    if (frame_.length != 0 &&
        (key = check_target(atomic ? access::remote_atomic : access::remote_read, pace)) == nullptr)
        return;
    if (by_reference)
        return begin_transfer({&arrival_.target, 1, access::remote_read},
                              key != nullptr && (key->access & local_use) != 0);

    Segment source{frame_.address, frame_.length, frame_.key};
    if (atomic) {
        auto operands = read_plain<AtomicOperands>(whole_payload());
        const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(frame_.address));
        if (frame_.kind == Kind::fetch_add)
            operands.compare_or_add = word.fetch_add(operands.compare_or_add);
        else
            word.compare_exchange_strong(operands.compare_or_add, operands.swap);
        source = {operands.compare_or_add, frame_.length, 0};
        unread_ = 0;
    }
    responses_[response_tail_++ % max_responses] = {source, ++accepted_};
    backlog_ = true;
}

ReliableQp::Step ReliableQp::read_payload() noexcept {
    std::array<std::byte, 16 * 1024> discarded;
    while (unread_ != 0) {
        const Bytes room = sink_ != nullptr ? sink_->next(protection_) : Bytes(discarded);
        if (room.empty()) {
            sink_ == &response_ ? fail_request(responding_, Status::local_protection) : fail_arrival();
            return Step::blocked;
        }
        const Bytes piece = room.first(std::min<std::size_t>(room.size(), unread_));
        const auto count = static_cast<std::uint32_t>(shm_ ? shm_->read(piece) : tcp_->read(piece));
        if (count == 0) {
            if (tcp_->ended()) {
                frame_ = tcp_->last_words();
                on_goodbye();
            }
            return Step::blocked;
        }
        unread_ -= count;
        work_left_ -= std::min(work_left_, count);
        if (sink_ != nullptr)
            sink_->done += count;
    }
    if (sink_ != nullptr && sink_->done == sink_->length)
        sink_ == &response_ ? end_response() : end_transfer();
    // A sender that has filled the ring can go on while we read the next piece.
    if (shm_)
        shm_->report(accepted_);
    return Step::advanced;
}

/// One round of a large copy between the two processes. Half of it is put on offer, so that a requester
/// with nothing else to do doubles the speed.
ReliableQp::Step ReliableQp::copy_by_reference() noexcept {
    PeerMemory& memory = shm_->memory();
    Side::Offer& offer = memory.my_offer();
    Placement& placement = arrival_.placement;
    const bool reading = arrival_.first.kind == Kind::read;

    bool peer_helps = true;
    if (arrival_.offered != 0) {
        std::uint32_t state = offer.state.load();
        if (state == Side::Offer::open)
            offer.state.compare_exchange_strong(state, Side::Offer::none);
        if (state == Side::Offer::taken && !shm_->ended())
            return Step::blocked;
        peer_helps = state == Side::Offer::done && arrival_.offer_counts;
        placement.done += peer_helps ? arrival_.offered : 0;
        arrival_.offered = 0;
    }
    const std::uint32_t end = reading ? placement.length : body_length(placement.length);
    if (placement.done == end) {
        end_transfer();
        // The requester can make its next buffer ready while we turn to the next request.
        shm_->report(accepted_);
        return Step::advanced;
    }

    const Bytes room = protection_.piece(placement.buffer, placement.done);
    if (room.empty()) {
        fail_arrival();
        return Step::advanced;
    }
    const std::size_t left = std::min<std::size_t>(room.size(), end - placement.done);
    std::size_t own = std::min<std::size_t>(left, PeerMemory::largest_copy);
    if (peer_helps && arrival_.shareable && left >= shared_copy_length && memory.peer_can_copy()) {
        own = std::min(own, (left / 2 + cache_line - 1) / cache_line * cache_line);
        arrival_.offered = static_cast<std::uint32_t>(std::min(left - own, own));
        offer.request.store(accepted_ + 1, std::memory_order_relaxed);
        offer.offset.store(placement.done + static_cast<std::uint32_t>(own), std::memory_order_relaxed);
        offer.length.store(arrival_.offered, std::memory_order_relaxed);
        offer.address.store(reinterpret_cast<std::uintptr_t>(room.data() + own), std::memory_order_relaxed);
        offer.state.store(Side::Offer::open, std::memory_order_release);
    }
    const Copied copied = !memory.can_copy()
                              ? Copied::denied
                              : memory.copy(reading ? Direction::to_peer : Direction::from_peer,
                                            room.first(own), arrival_.peer_address + placement.done);
    work_left_ -= std::min(work_left_, static_cast<std::uint32_t>(own));
    arrival_.offer_counts = copied == Copied::all;
    if (copied == Copied::all)
        placement.done += static_cast<std::uint32_t>(own);
    // After a failure the buffer is not ours again until the offer is settled. The copy is then tried alone.
    if (copied == Copied::all || arrival_.offered != 0)
        return Step::advanced;
    if (copied == Copied::faulted) {
        refuse(Status::remote_operation, "registered memory is no longer mapped");
    } else {
        // A peer that refused is on its way out, and its goodbye follows. After a denial it sends the
        // request again, through the ring.
        arrival_.active = arrival_.by_reference = false;
        ignoring_ = true;
        owes_not_ready_ = owes_resume_ = copied == Copied::denied;
    }
    return Step::advanced;
}

void ReliableQp::end_transfer() noexcept {
    if (arrival_.first.kind != Kind::read && !arrival_.placement.finish(protection_))
        return fail_arrival();
    arrival_.active = arrival_.by_reference = false;
    accept(arrival_.first);
}

/// A request's data is in place.
[[gnu::always_inline]] inline void ReliableQp::accept(const Frame& first) noexcept {
    const bool solicited = (first.flags & Frame::solicited) != 0;
    if (first.kind == Kind::send) [[likely]] {
        complete_receive(Status::success, first.length, solicited);
    } else if (first.kind == Kind::write_immediate) {
        complete_receive(Status::success, first.length, solicited, Completion::has_immediate,
                         htonl(first.immediate));
    } else if (first.kind == Kind::send_invalidate) {
        Key* key = protection_.keys->find(first.key);
        if (key == nullptr || key->only_qp != protection_.qp_number)
            return refuse(Status::remote_access,
                          "the peer tried to invalidate a key that is not this endpoint's");
        *key = {};
        complete_receive(Status::success, first.length, solicited, Completion::has_invalidated, first.key);
    }
    ++accepted_;
}

/// The memory that a request is filling has been withdrawn.
void ReliableQp::fail_arrival() noexcept {
    if (is_send(arrival_.first.kind))
        fail_receive(Status::local_protection);
    else
        refuse(Status::remote_access, "memory was freed while the peer was using it");
}

void ReliableQp::refuse(Status status, const char* explanation) noexcept {
    goodbye_.length = accepted_ + 1;
    goodbye_.key = static_cast<std::uint32_t>(status);
    end(Ending::failed, explanation, true);
}

void ReliableQp::fail_receive(Status status) noexcept {
    const bool too_long = status == Status::local_length;
    goodbye_.length = accepted_ + 1;
    goodbye_.key =
        static_cast<std::uint32_t>(too_long ? Status::remote_invalid_request : Status::remote_operation);
    end(Ending::failed, too_long ? "a message is longer than its receive"
                                 : "a receive names memory that its key does not grant");
    complete_receive(status, 0, true);
}

ReliableQp::Step ReliableQp::send_response() noexcept {
    const Response& response = responses_[response_head_ % max_responses];
    const Segment& source = response.source;
    ConstBytes piece;
    if (source.length != 0 && source.key == 0) {
        piece = std::as_bytes(std::span(&source.address, 1));
    } else if (source.length != 0) {
        piece = protection_.piece({&source, 1, access::remote_read}, response_offset_);
        if (piece.empty()) {
            refuse(Status::remote_access, "memory was freed while the peer was reading it");
            goodbye_.length = response.request;
            return Step::blocked;
        }
    }
    const auto sent = send_frame({.kind = Kind::response, .length = source.length}, piece);
    if (!sent)
        return Step::blocked;
    frame_is_response_ = true;
    work_left_ -= std::min(work_left_, *sent);
    if ((response_offset_ += *sent) == source.length) {
        response_offset_ = 0;
        ++response_head_;
    }
    return Step::advanced;
}

} // namespace dapl::soft
