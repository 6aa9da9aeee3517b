// The peer's requests: checking them, carrying them out, and answering its reads and atomics.
#pragma once

#include "provider_soft/memory/placement.hpp"
#include "provider_soft/rc/channel.hpp"
#include "provider_soft/rc/request.hpp"
#include "provider_soft/shm/cross_memory.hpp"

namespace dapl::soft {

/// Thread safety: it needs the lock of the queue pair.
template <class Link>
class Responder {
public:
    explicit Responder(Channel<Link>& channel) : channel_(channel) {}

    // ---- Taking requests

    /// Carries out a send or write that has come whole, fits one segment and breaks no rule, if it
    /// `takes_requests`. Anything else is left to `begin_request`.
    [[gnu::always_inline]] bool accept_whole(const Frame& frame, const std::byte* payload,
                                             Pace pace) noexcept {
        if (frame.size != frame.length || frame.size == 0 || (frame.flags & Frame::by_reference) != 0 ||
            (!Link::shares_memory && payload == nullptr)) [[unlikely]]
            return false;
        std::uint64_t target = frame.address;
        if (frame.kind == Kind::send) [[likely]] {
            const Receive* receive = channel_.qp.next_receive();
            if (receive == nullptr || receive->traits.segment_count != 1 ||
                receive->segments()->length < frame.length ||
                channel_.protection.used_key_for(*receive->segments(), local_filling) == nullptr) [[unlikely]]
                return false;
            target = receive->segments()->address;
        } else if (frame.kind != Kind::write || pace == Pace::by_helper ||
                   channel_.protection.used_key_for({target, frame.length, frame.key},
                                                    right_for(Kind::write)) == nullptr) {
            return false;
        }
        if (frame.length <= short_payload) [[likely]]
            place<true>(reinterpret_cast<std::byte*>(target), payload, frame.length);
        else
            place(reinterpret_cast<std::byte*>(target), payload, frame.length);
        accept(frame);
        return true;
    }

    /// Acts on the header of a request. Its payload has then been used, or goes to `arriving`.
    Step begin_request(const Frame& frame, Pace pace) noexcept {
        if (flow_ != Flow::open)
            return Step::advanced;
        const bool malformed = (frame.flags & Frame::by_reference) != 0
                                   ? !Link::shares_memory || frame.size != sizeof(Reference) ||
                                         frame.kind >= Kind::read || frame.length <= sizeof(Tail)
                                   : frame.kind < Kind::read && frame.size > frame.length;
        if (malformed || arrival_ != Arrival::none) [[unlikely]] {
            channel_.end_for_protocol_error();
            return Step::advanced;
        }
        if (frame.kind >= Kind::read) {
            begin_fetch(frame, pace);
            return Step::advanced;
        }
        const Receive* receive = frame.kind != Kind::write ? channel_.qp.next_receive() : nullptr;
        if (frame.kind != Kind::write && receive == nullptr) [[unlikely]]
            return wait_for_receive(pace);
        receive_deadline_.reset();
        if (is_send(frame.kind))
            begin_send(frame, *receive);
        else
            begin_write(frame, pace);
        return Step::advanced;
    }

    /// A frame with further payload is due only in the middle of a request, or while requests are ignored.
    [[nodiscard]] bool expects_more(std::uint32_t size) const {
        return flow_ != Flow::open ||
               (arrival_ == Arrival::frames && size <= placement_.length - placement_.done);
    }
    /// Where payload goes; null if it is to be skipped.
    Placement* arriving() { return arrival_ == Arrival::frames ? &placement_ : nullptr; }
    [[nodiscard]] bool copies_by_reference() const { return arrival_ == Arrival::reference; }

    /// Copies the next piece from the peer. The tail has come in the frame.
    void copy_by_reference() noexcept {
        const Bytes room = placement_.next(channel_.protection);
        if (room.empty())
            return fail_arrival();
        const auto size =
            static_cast<std::uint32_t>(std::min<std::size_t>(room.size(), tunable::largest_copy));
        if (!channel_.link.cross_memory().fetch(room.first(size), peer_address_ + placement_.done))
            return ask_again();
        placement_.advance(size);
        channel_.visit->in.spend(size);
        if (placement_.done == body_length(placement_.length))
            end_arrival();
    }

    /// All of the payload is in place but the tail.
    void end_arrival() noexcept {
        if (!placement_.finish(channel_.protection))
            return fail_arrival();
        arrival_ = Arrival::none;
        accept(first_);
    }

    /// The memory that a request is filling has been withdrawn.
    void fail_arrival() noexcept {
        if (is_send(first_.kind))
            fail_receive(Status::local_protection);
        else
            refuse(Status::remote_access, "memory was freed while the peer was using it", Violation::key);
    }

    void on_restart() noexcept {
        if (std::exchange(flow_, Flow::open) != Flow::awaits_restart)
            channel_.end_for_protocol_error();
    }

    // ---- Sending

    [[nodiscard]] bool takes_requests() const { return flow_ == Flow::open && arrival_ == Arrival::none; }
    [[nodiscard]] bool is_busy() const { return !takes_requests() || has_response(); }
    /// Whether the peer has to move before something that it has begun can be finished.
    [[nodiscard]] bool awaits_peer() const {
        return flow_ == Flow::awaits_restart || arrival_ == Arrival::frames || has_response();
    }
    [[nodiscard]] bool has_response() const { return response_head_ != response_tail_; }

    /// Sends `not_ready` or `resume`, if one is due. A wake-up is noted even while neither can be sent.
    Step send_notice() noexcept {
        const auto tell = [this](Kind kind) { return !channel_.link.mid_frame() && channel_.send({kind}); };
        if (flow_ == Flow::owes_not_ready && tell(Kind::not_ready)) {
            flow_ = Flow::owes_resume;
            return Step::advanced;
        }
        if (flow_ != Flow::owes_resume || (needs_receive_ && !channel_.qp.has_receive_or_wait()))
            return Step::blocked;
        was_woken_ = true;
        if (!tell(Kind::resume))
            return Step::blocked;
        flow_ = Flow::awaits_restart;
        return Step::advanced;
    }

    Step send_response() noexcept {
        if (!has_response())
            return Step::blocked;
        const Response& response = responses_[response_head_ % max_responses];
        const Segment& source = response.source;
        ConstBytes piece;
        if (source.length != 0 && source.key == 0) {
            piece = bytes_of(source.address).subspan(response_offset_);
        } else if (source.length != 0) {
            piece = channel_.protection.piece({&source, 1, transport::access::remote_read}, response_offset_);
            if (piece.empty())
                return respond_from_gpu(response);
        }
        return respond(source, piece) ? Step::advanced : Step::blocked;
    }

    // ---- Peers that stop

    /// Whether the peer could keep other connections from a shared receive by stopping now.
    [[nodiscard]] bool has_claim_on_shared_receive() const {
        return channel_.qp.shared_queue() != nullptr &&
               (arrival_ != Arrival::none ? channel_.qp.holds_shared_receive() : was_woken_);
    }
    /// Passes that receive on if the peer has stalled. Says whether this connection has something to send.
    bool release_stalled_receive() noexcept {
        if (arrival_ == Arrival::none) {
            was_woken_ = false;
            channel_.qp.shared_queue()->wake_for_unused();
            return false;
        }
        const Clock::time_point now = Clock::now();
        const std::uint64_t position = std::uint64_t{channel_.accepted} << 32 | placement_.done;
        if (std::exchange(watched_position_, position) != position)
            watched_since_ = now;
        if (now - watched_since_ < tunable::stalled_arrival_time ||
            !channel_.qp.shared_queue()->has_waiters())
            return false;
        ask_again();
        return true;
    }

private:
    using Kind = Frame::Kind;

    /// The receiver-not-ready cycle. Outside `open`, requests are ignored.
    enum class Flow : std::uint8_t { open, owes_not_ready, owes_resume, awaits_restart };
    /// How the payload of an unfinished request comes.
    enum class Arrival : std::uint8_t { none, frames, reference };

    /// The answer to a read, or with `source.key` zero to an atomic, whose old value is `source.address`.
    struct Response {
        Segment source;
        std::uint32_t request;
    };

    static bool is_send(Kind kind) { return kind == Kind::send || kind == Kind::send_invalidate; }

    template <class Plain>
    [[nodiscard]] Plain short_payload_as() const {
        Plain value;
        std::memcpy(&value, channel_.link.payload(), sizeof value);
        return value;
    }

    /// Gives how much of the piece the link took; nothing without room.
    [[gnu::always_inline]] std::optional<std::uint32_t> respond(const Segment& source,
                                                                ConstBytes piece) noexcept {
        const auto sent = channel_.send({.kind = Kind::response, .length = source.length}, piece);
        if (sent && (response_offset_ += *sent) == source.length) {
            response_offset_ = 0;
            ++response_head_;
        }
        return sent;
    }

    [[gnu::noinline]] Step respond_from_gpu(const Response& response) noexcept {
        const Buffer source{&response.source, 1, transport::access::remote_read};
        std::optional<std::uint32_t> sent;
        if (!downloader_.read(gpu_piece(channel_.protection, source, response_offset_), [&](Bytes piece) {
                return (sent = respond(response.source, piece)).value_or(0);
            })) {
            refuse(Status::remote_access, "memory was freed while the peer was reading it", Violation::key);
            channel_.goodbye.length = response.request;
        }
        return sent ? Step::advanced : Step::blocked;
    }

    /// A consumer that polls may be about to post a receive, which is cheaper than a retransmission.
    Step wait_for_receive(Pace pace) noexcept {
        if (pace == Pace::polling) {
            const Clock::time_point now = Clock::now();
            if (!receive_deadline_)
                receive_deadline_ = now + tunable::receive_wait;
            if (now < *receive_deadline_)
                return Step::blocked;
        }
        receive_deadline_.reset();
        flow_ = Flow::owes_not_ready;
        needs_receive_ = true;
        ++channel_.qp.statistics().waits_by_peer;
        return Step::advanced;
    }

    /// Abandons the request that is arriving, and has the peer send it again.
    void ask_again() noexcept {
        arrival_ = Arrival::none;
        flow_ = Flow::owes_not_ready;
        needs_receive_ = channel_.qp.holds_shared_receive();
        watched_position_.reset();
        channel_.uploader.settle();
        channel_.qp.release_shared_receive();
    }

    void begin_send(const Frame& frame, const Receive& receive) noexcept {
        const Buffer buffer = receive.buffer(local_filling);
        if (frame.length > receive.capacity())
            fail_receive(Status::local_length);
        else if (frame.length == 0 || channel_.protection.allows(buffer) ||
                 allows_with_gpu(channel_.protection, buffer))
            begin_arrival(frame, buffer);
        else
            fail_receive(Status::local_protection);
    }

    void begin_write(const Frame& frame, Pace pace) noexcept {
        if (frame.length == 0 || check_target(frame, pace))
            begin_arrival(frame, {&target_, 1, right_for(frame.kind)});
    }

    void begin_fetch(const Frame& frame, Pace pace) noexcept {
        const bool atomic = frame.kind != Kind::read;
        if (response_tail_ - response_head_ == max_responses ||
            frame.size != (atomic ? sizeof(AtomicOperands) : 0) ||
            (atomic && frame.length != sizeof(std::uint64_t)))
            return channel_.end_for_protocol_error();
        if (atomic && frame.address % sizeof(std::uint64_t) != 0)
            return refuse(Status::remote_invalid_request, "the peer's atomic operation is not aligned");
        if (frame.length != 0 && !check_target(frame, pace))
            return;
        Segment source{frame.address, frame.length, frame.key};
        if (atomic)
            source = {apply_atomic(reinterpret_cast<std::byte*>(frame.address),
                                   frame.kind == Kind::compare_swap, short_payload_as<AtomicOperands>()),
                      frame.length, 0};
        responses_[response_tail_++ % max_responses] = {source, ++channel_.accepted};
    }

    /// Checks the range that the frame names, and keeps it as the target. False after refusing it.
    bool check_target(const Frame& frame, [[maybe_unused]] Pace pace) noexcept {
        target_ = {frame.address, frame.length, frame.key};
        const Key* key = channel_.protection.key_for(target_, right_for(frame.kind));
        if (key == nullptr) [[unlikely]] {
            if (gpu_key_for(channel_.protection, target_, right_for(frame.kind)) != nullptr)
                return true;
            const Violation violation =
                violation_with_gpu(channel_.protection, target_, right_for(frame.kind));
            refuse(Status::remote_access, explain_refusal(violation), violation);
            return false;
        }
        if constexpr (Link::shares_memory) {
            // Waking us, or a long transfer, may cost the peer more than copying by itself would.
            // It may do so only in regions, since a window's key can die at the peer's own word.
            const bool is_region = (key->access & local_use) != 0;
            if (is_region && (pace == Pace::by_helper || frame.length >= tunable::long_message))
                channel_.link.cross_memory().grant(frame.key, *key);
            if (is_region && pace == Pace::by_helper)
                channel_.qp.progress().note_absence();
        }
        return true;
    }

    void begin_arrival(const Frame& frame, const Buffer& buffer) noexcept {
        first_ = frame;
        placement_ = {buffer, frame.length, &channel_.uploader};
        arrival_ = (frame.flags & Frame::by_reference) != 0 ? Arrival::reference : Arrival::frames;
        if (arrival_ == Arrival::reference) {
            const auto reference = short_payload_as<Reference>();
            placement_.tail = reference.tail;
            peer_address_ = reference.address;
        }
    }

    void complete_receive(const Frame& first, std::uint8_t flags, std::uint32_t value) noexcept {
        Receive& receive = channel_.qp.complete_receive(first.length, (first.flags & Frame::solicited) != 0);
        receive.traits.completion_flags = flags;
        receive.immediate = value;
    }

    /// A request's data is in place.
    [[gnu::always_inline]] void accept(const Frame& first) noexcept {
        using transport::Completion;
        if (first.kind == Kind::send) [[likely]] {
            channel_.qp.complete_receive(first.length, (first.flags & Frame::solicited) != 0);
        } else if (first.kind == Kind::write_immediate) {
            complete_receive(first, Completion::has_immediate, first.immediate);
        } else if (first.kind == Kind::send_invalidate) {
            const Protection& protection = channel_.protection;
            Key* key = protection.keys->find(first.key, protection.user);
            if (key == nullptr || key->only_qp != protection.qp_number)
                return refuse(Status::remote_access,
                              "the peer tried to invalidate a key that is not this endpoint's",
                              Violation::key);
            key->invalidate(first.key);
            complete_receive(first, Completion::has_invalidated, first.key);
        }
        ++channel_.accepted;
        if constexpr (!Link::shares_memory)
            channel_.link.note_accepted(first.flags, channel_.accepted);
    }

    void blame_request(Status status, Violation violation) noexcept {
        channel_.goodbye.length = channel_.accepted + 1;
        channel_.goodbye.key = static_cast<std::uint32_t>(status);
        channel_.goodbye.address = static_cast<std::uint64_t>(violation);
    }

    void refuse(Status status, const char* explanation, Violation violation = Violation::none) noexcept {
        blame_request(status, violation);
        channel_.end(transport::Ending::failed, explanation, true);
    }

    void fail_receive(Status status) noexcept {
        const bool too_long = status == Status::local_length;
        blame_request(too_long ? Status::remote_invalid_request : Status::remote_operation, Violation::none);
        channel_.end(transport::Ending::failed, too_long
                                                    ? "a message is longer than its receive"
                                                    : "a receive names memory that its key does not grant");
        arrival_ = Arrival::none;
        channel_.qp.fail_receive(status);
    }

    Channel<Link>& channel_;
    Flow flow_ = Flow::open;
    Arrival arrival_ = Arrival::none;
    bool needs_receive_ = false; ///< The peer is told to resume only once there is one.
    bool was_woken_ = false;     ///< It has been, for a shared receive that others waited for too.
    std::optional<Clock::time_point> receive_deadline_;

    Frame first_{}; ///< Of the request that is arriving.
    Segment target_{};
    Placement placement_;
    std::uint64_t peer_address_ = 0; ///< Of the payload of a request by reference.
    std::optional<std::uint64_t> watched_position_;
    Clock::time_point watched_since_;

    std::uint32_t response_head_ = 0;
    std::uint32_t response_tail_ = 0;
    std::uint32_t response_offset_ = 0;
    std::array<Response, max_responses> responses_;
    Downloader downloader_;
};

} // namespace dapl::soft
