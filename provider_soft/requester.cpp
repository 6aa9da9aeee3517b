// A connected queue pair's own requests: sending them, and completing them in order.
#include "provider_soft/reliable_qp.hpp"

namespace dapl::soft {
namespace {

using transport::Ending;
using transport::Opcode;
using Kind = Frame::Kind;
namespace send_flag = transport::send_flag;

/// From this length on, one copy by the kernel beats two through the ring.
constexpr std::uint32_t reference_length = 64 * 1024;
/// About as many polls as a reply takes.
constexpr std::uint16_t polls_for_reply = 96;
/// What a frame counts for against the work quantum, whatever its size.
constexpr std::uint32_t frame_cost = 1024;

constexpr Kind kind_of(Opcode opcode) {
    switch (opcode) {
    case Opcode::write:
        return Kind::write;
    case Opcode::write_immediate:
        return Kind::write_immediate;
    case Opcode::read:
        return Kind::read;
    case Opcode::compare_swap:
        return Kind::compare_swap;
    case Opcode::fetch_add:
        return Kind::fetch_add;
    case Opcode::send_invalidate:
        return Kind::send_invalidate;
    case Opcode::send:
        break;
    }
    return Kind::send;
}

template <class Plain>
ConstBytes bytes_of(const Plain& value) {
    return std::as_bytes(std::span(&value, 1));
}

void spend(std::uint32_t& work_left, std::uint32_t bytes) {
    work_left -= std::min(work_left, std::max(bytes, frame_cost));
}

} // namespace

[[gnu::always_inline]] inline Frame ReliableQp::frame_for(const Request& request) const noexcept {
    const unsigned flags = ((request.flags & send_flag::solicited) != 0 ? Frame::solicited : 0) |
                           (std::min(numbered_ - acked_, 0xFFU) & Frame::streaming);
    return {.kind = request.kind,
            .flags = static_cast<std::uint8_t>(flags),
            .length = request.length,
            .address = request.remote_address,
            .key = request.remote_key,
            .immediate = request.immediate};
}

/// The common case in one step: a short send or write that nothing holds up.
[[gnu::always_inline]] inline bool ReliableQp::post_short(Request& request) noexcept {
    if (!shm_ || backlog_ || next_ != tail_ || request.fetches() || request.segment_count != 1 ||
        request.length > ShmLink::single_frame || (request.flags & send_flag::fence) != 0 || paused_ ||
        (request.kind == Kind::write && shm_->memory().peer_is_absent()) ||
        protection_.key_for(*request.segments, local_use) == nullptr)
        return false;
    Frame frame = frame_for(request);
    frame.accepted = accepted_;
    if (!shm_->send(frame, {reinterpret_cast<const std::byte*>(request.segments->address), request.length}))
        return false;
    request.route = Request::Route::stream;
    request.number = ++numbered_;
    next_ = ++tail_;
    return true;
}

void ReliableQp::post(const transport::SendRequest& posted) noexcept {
    const Kind kind = kind_of(posted.opcode);
    Request& request =
        requests_.fill(tail_, posted.segments, posted.segment_count,
                       kind >= Kind::read ? local_use | transport::access::local_write : local_use);
    request.id = posted.id;
    request.remote_address = posted.remote_address;
    request.remote_key = posted.remote_key;
    request.immediate = posted.immediate;
    request.length = posted.length;
    request.kind = kind;
    request.flags = static_cast<std::uint8_t>(posted.flags);
    request.awaits_response = false;
    if (kind > Kind::read)
        request.operands = {posted.compare_or_add, posted.swap};
    if (replies_expected_ && numbered_ == acked_)
        ack_holdoff_ = polls_for_reply;
    ring_holdoff_ = 0;

    Activity activity = Activity::worked;
    if (phase_ != Phase::running || !post_short(request)) [[unlikely]] {
        request.route = Request::Route::stream;
        ++tail_;
        if (phase_ != Phase::running)
            return;
        activity = transmit();
        replying_ = true;
    }
    push_out(engine_.pace(), true);
    engine_.after_post(*this, activity);
}

void ReliableQp::post_local(std::uint64_t id, std::uint32_t flags) noexcept {
    if (phase_ == Phase::stopped)
        return complete_request(id, Status::flushed);
    Request& request = requests_.fill(tail_++, nullptr, 0, 0);
    request.id = id;
    request.kind = Kind::send;
    request.flags = static_cast<std::uint8_t>(flags);
    request.route = Request::Route::local;
    request.awaits_response = false;
    if (phase_ != Phase::running)
        return;
    const Activity activity = transmit();
    push_out(Pace::settling, true);
    engine_.after_post(*this, activity);
}

/// Moves past the next request, all of which is on its way.
void ReliableQp::note_sent(Request& request, Request::Route route) noexcept {
    request.route = route;
    request.number = route == Request::Route::local ? numbered_ : ++numbered_;
    request.awaits_response = route == Request::Route::stream && request.fetches();
    if (fetches_ == 0)
        responding_ = next_;
    fetches_ += request.fetches() ? 1 : 0;
    references_ += route == Request::Route::reference ? 1 : 0;
    ++next_;
    next_offset_ = 0;
    next_started_ = false;
    if (route == Request::Route::local)
        retire();
}

ReliableQp::Step ReliableQp::doom() noexcept {
    doomed_ = true;
    if (mid_frame())
        fail_request(next_, Status::local_protection);
    else
        retire();
    return Step::advanced;
}

ReliableQp::Step ReliableQp::send_request() noexcept {
    Request& request = requests_[next_];
    if (next_started_)
        return continue_request(request);
    if (((request.flags & send_flag::fence) != 0 && fetches_ != 0) ||
        (request.fetches() && fetches_ == max_responses))
        return Step::blocked;
    if (request.route == Request::Route::local) {
        note_sent(request, Request::Route::local);
        return Step::advanced;
    }
    if (!protection_.allows(request.buffer()))
        return doom();
    return copy_directly(request) ? Step::advanced : start_request(request);
}

/// Writes or reads a piece of the peer's memory ourselves, when its consumer is not there to do it.
bool ReliableQp::copy_directly(Request& request) noexcept {
    if (!shm_ || (request.kind != Kind::write && request.kind != Kind::read) || request.segment_count != 1 ||
        request.length == 0 || !shm_->memory().can_copy() || !shm_->memory().peer_is_absent())
        return false;
    // It must not overtake what is still in the ring.
    if (head_ != next_)
        take_ack(shm_->peer_accepted());
    if (head_ != next_ || phase_ != Phase::running)
        return phase_ != Phase::running;
    // The last piece is never so short that it splits the tail.
    const std::uint32_t left = request.length - next_offset_;
    const std::uint32_t size =
        left <= PeerMemory::largest_copy ? left : std::min(PeerMemory::largest_copy, body_length(left));
    const Bytes local(reinterpret_cast<std::byte*>(request.segments->address + next_offset_), size);
    if (shm_->memory().copy_granted(request.kind == Kind::write ? Direction::to_peer : Direction::from_peer,
                                    local, {request.remote_address, request.length, request.remote_key},
                                    next_offset_) != Copied::all)
        return false;
    spend(work_left_, size);
    if ((next_offset_ += size) == request.length)
        note_sent(request, Request::Route::local);
    return true;
}

ReliableQp::Step ReliableQp::start_request(Request& request) noexcept {
    Frame frame = frame_for(request);
    next_offset_ = 0;
    const bool by_reference = request.length >= reference_length && request.segment_count == 1 && shm_ &&
                              shm_->memory().peer_can_copy();
    if (!by_reference && !request.fetches())
        return continue_request(request);

    Reference reference{};
    ConstBytes payload;
    if (by_reference) {
        frame.flags |= Frame::by_reference;
        reference.address = request.segments->address;
        if (!request.fetches())
            std::memcpy(reference.tail.data(),
                        reinterpret_cast<const void*>(reference.address + body_length(request.length)),
                        sizeof(Tail));
        payload = bytes_of(reference);
    } else if (request.kind != Kind::read) {
        payload = bytes_of(request.operands);
    }
    if (!send_frame(frame, payload))
        return Step::blocked;
    frame_is_response_ = false;
    spend(work_left_, 0);
    note_sent(request, by_reference ? Request::Route::reference : Request::Route::stream);
    return Step::advanced;
}

/// Sends the next frame of a send or write.
ReliableQp::Step ReliableQp::continue_request(Request& request) noexcept {
    const Bytes piece = protection_.piece(request.buffer(), next_offset_);
    if (piece.empty() && request.length != 0)
        return doom();
    Frame frame = frame_for(request);
    if (next_started_)
        frame.kind = Kind::more;
    const auto sent = send_frame(frame, piece);
    if (!sent)
        return Step::blocked;
    frame_is_response_ = false;
    spend(work_left_, *sent);
    next_started_ = true;
    if ((next_offset_ += *sent) == request.length)
        note_sent(request, Request::Route::stream);
    return Step::advanced;
}

bool ReliableQp::advance_ack(std::uint32_t accepted) noexcept {
    if (accepted - acked_ > numbered_ - acked_) [[unlikely]] {
        protocol_error();
        return false;
    }
    acked_ = accepted;
    retire();
    return true;
}

void ReliableQp::retire() noexcept {
    if (phase_ != Phase::running) [[unlikely]]
        return;
    for (; head_ != next_; ++head_) {
        const Request& request = requests_[head_];
        if (static_cast<std::int32_t>(acked_ - request.number) < 0 || request.awaits_response)
            return;
        fetches_ -= request.fetches() ? 1 : 0;
        references_ -= request.route == Request::Route::reference ? 1 : 0;
        if ((request.flags & send_flag::signalled) != 0)
            complete_request(request.id, Status::success);
    }
    if (doomed_) [[unlikely]]
        fail_request(head_, Status::local_protection);
}

/// Goes back to the first request that the peer has not accepted.
void ReliableQp::rewind() noexcept {
    while (next_ != head_ && static_cast<std::int32_t>(requests_[next_ - 1].number - acked_) > 0) {
        Request& request = requests_[--next_];
        fetches_ -= request.fetches() ? 1 : 0;
        references_ -= request.route == Request::Route::reference ? 1 : 0;
        request.awaits_response = false;
    }
    flushed_ = numbered_ = acked_;
    responding_ = head_;
    next_offset_ = 0;
    next_started_ = paused_ = owes_restart_ = doomed_ = false;
}

/// Takes over the half of a large copy that the peer has put on offer.
bool ReliableQp::share_copy() noexcept {
    PeerMemory& memory = shm_->memory();
    Side::Offer& offer = memory.their_offer();
    std::uint32_t state = Side::Offer::open;
    if (offer.state.load(std::memory_order_relaxed) != state || !memory.can_copy() ||
        phase_ != Phase::running || !offer.state.compare_exchange_strong(state, Side::Offer::taken))
        return false;
    const std::uint32_t number = offer.request;
    const std::uint32_t offset = offer.offset;
    const std::uint32_t length = offer.length;
    std::uint32_t index = head_;
    while (index != next_ &&
           (requests_[index].route != Request::Route::reference || requests_[index].number != number))
        ++index;
    const Bytes piece = index != next_ ? protection_.piece(requests_[index].buffer(), offset) : Bytes();
    const bool copied = length != 0 &&
                        length <= std::min<std::size_t>(piece.size(), PeerMemory::largest_copy) &&
                        memory.copy(requests_[index].fetches() ? Direction::from_peer : Direction::to_peer,
                                    piece.first(length), offer.address) == Copied::all;
    // If it did not work, the peer copies that half itself and finds out why.
    shm_->publish(offer.state, copied ? Side::Offer::done : Side::Offer::none);
    return true;
}

void ReliableQp::begin_response() noexcept {
    if (!response_begun_) {
        if (responding_ - head_ > next_ - head_)
            responding_ = head_;
        while (responding_ != next_ && !requests_[responding_].awaits_response)
            ++responding_;
        if (responding_ == next_ || static_cast<std::int32_t>(acked_ - requests_[responding_].number) < 0)
            return protocol_error();
        const Request& request = requests_[responding_];
        response_ = {request.buffer(), request.length};
        response_begun_ = true;
    }
    if (frame_.size > response_.length - response_.done)
        return protocol_error();
    sink_ = &response_;
}

void ReliableQp::end_response() noexcept {
    if (!response_.finish(protection_))
        return fail_request(responding_, Status::local_protection);
    response_begun_ = false;
    requests_[responding_].awaits_response = false;
    retire();
}

/// Ends the connection with one request's failure. Those before it have not finished, and are flushed.
void ReliableQp::fail_request(std::uint32_t index, Status status) noexcept {
    if (phase_ != Phase::running)
        return;
    end(Ending::failed, status == Status::local_protection
                            ? "a request names memory that its key does not grant"
                            : "the peer could not carry out a request");
    for (; head_ != index; ++head_)
        complete_request(requests_[head_].id, Status::flushed);
    complete_request(requests_[head_++].id, status);
}

void ReliableQp::on_goodbye() noexcept {
    const auto status = static_cast<Status>(frame_.key);
    if (status == Status::remote_access || status == Status::remote_invalid_request ||
        status == Status::remote_operation) {
        for (std::uint32_t i = head_; i != next_; ++i)
            if (requests_[i].route != Request::Route::local && requests_[i].number == frame_.length)
                return fail_request(i, status);
        if (next_started_ && frame_.length == numbered_ + 1)
            return fail_request(next_, status);
    }
    if (frame_.immediate != 0)
        end(Ending::failed, "the connection failed at the peer, or its host fell silent");
    else
        end(Ending::disconnected, "the peer disconnected");
}

} // namespace dapl::soft
