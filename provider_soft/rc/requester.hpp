// A connection's own requests: sending them, and completing them in order.
//
// As on an adapter, a request completes only once the peer has carried it out, and one that finds no receive
// is sent again later. So nothing is buffered but in the link, and the link never stays blocked.
#pragma once

#include "provider_soft/memory/placement.hpp"
#include "provider_soft/rc/channel.hpp"
#include "provider_soft/rc/pool_record.hpp"
#include "provider_soft/rc/request.hpp"
#include "provider_soft/shm/cross_memory.hpp"

namespace dapl::soft {

/// A request waits in `queued_` until all of it is on its way, and then in `outstanding_`.
///
/// Thread safety: it needs the lock of the queue pair.
template <class Link>
class Requester {
public:
    explicit Requester(Channel<Link>& channel) : channel_(channel) {}

    // ---- Posting

    /// Sends a request that is one frame and that nothing holds up, which is all that `step` would do with
    /// it. The channel is not busy. With a `most` of up to `short_payload` it makes no call.
    template <std::uint32_t most>
    [[gnu::always_inline]] bool send_at_once(const transport::SendRequest& posted) noexcept {
        const Kind kind = kind_of(posted.opcode);
        Link& link = channel_.link;
        if (kind >= Kind::read || posted.segment_count != 1 || posted.length > most ||
            (posted.flags & transport::send_flag::fence) != 0 ||
            (kind == Kind::write && link.peer_is_absent())) [[unlikely]]
            return false;
        const Segment source{posted.segments->address, posted.length, posted.segments->key};
        if (channel_.protection.used_key_for(source, local_use) == nullptr) [[unlikely]]
            return false;
        Frame frame = frame_for(kind, posted.flags, posted);
        frame.accepted = channel_.accepted;
        if (!link.template send_whole<most>(
                frame, {reinterpret_cast<const std::byte*>(source.address), source.length})) [[unlikely]]
            return false;
        Request& request = Request::record(posted);
        request.number = ++sent_;
        if (kind == Kind::write || (posted.flags & transport::send_flag::signalled) != 0)
            awaited_ = sent_;
        outstanding_.push(request);
        return true;
    }
    void queue(Request& request) noexcept { queued_.push(request); }

    // ---- Sending

    /// How many requests the peer has yet to acknowledge.
    [[nodiscard]] std::uint32_t in_flight() const { return sent_ - acknowledged_; }
    [[nodiscard]] bool is_busy() const { return !queued_.empty() || state_ != State::sending; }
    /// Whether a request that is signalled, or a write, has yet to be acknowledged.
    [[nodiscard]] bool awaits_ack() const { return is_news(awaited_); }
    /// Whether we wait for the peer, and it has not said that it lacks a receive.
    [[nodiscard]] bool awaits_peer() const {
        return state_ != State::paused && (!queued_.empty() || awaits_ack() || fetches_ != 0);
    }
    /// Whether anyone can be waiting for that work. `polled` says that its completions are being polled for.
    [[nodiscard]] bool is_awaited(bool polled) const {
        const Request* request = outstanding_.first();
        while (request != nullptr && !request->is_one_sided() && !(polled && request->is_signalled()))
            request = outstanding_.after(*request);
        return awaits_peer() && (request != nullptr || !queued_.empty());
    }

    /// Sends one frame, or copies one piece.
    Step step() noexcept {
        if (state_ == State::restarting)
            return restart();
        if (state_ != State::sending || queued_.empty())
            return Step::blocked;
        return started_ ? continue_request() : start_request(*queued_.first());
    }

    /// Sends more of the send or write that has been started.
    Step continue_request() noexcept {
        // After a failure, the request whose frame is half out has been flushed.
        if (!started_ && channel_.link.mid_frame())
            return Step::blocked;
        Request& request = *queued_.first();
        const Bytes piece = channel_.protection.piece(request.local(), offset_);
        if (piece.empty() && request.length != 0)
            return continue_from_gpu(request);
        return send_piece(request, piece) ? Step::advanced : Step::blocked;
    }

    // ---- What the peer says

    /// The count comes both in frames and in shared memory, so an older one is no error.
    [[nodiscard]] bool is_news(std::uint32_t accepted) const {
        return static_cast<std::int32_t>(accepted - acknowledged_) > 0;
    }
    /// Says whether it was news.
    [[gnu::always_inline]] bool on_ack(std::uint32_t accepted) noexcept {
        if (!is_news(accepted))
            return false;
        if (accepted - acknowledged_ > in_flight()) [[unlikely]] {
            channel_.end_for_protocol_error();
            return false;
        }
        acknowledged_ = accepted;
        retire();
        return true;
    }
    void on_not_ready() noexcept {
        state_ = State::paused;
        ++channel_.qp.statistics().waits_for_peer;
    }
    void on_resume() noexcept { state_ = State::restarting; }

    /// Where the payload of a response frame goes; null if none is due. The frame has acknowledged its
    /// request, so every earlier one has completed.
    Placement* begin_response(std::uint32_t size) noexcept {
        const Request* request = outstanding_.first();
        if (request == nullptr || !request->traits.awaits_response || is_news(request->number))
            return nullptr;
        note_piece(*request, !response_);
        if (!response_)
            response_ = Placement{request->local(), request->length, &channel_.uploader};
        return size <= response_->length - response_->done ? &*response_ : nullptr;
    }
    void end_response() noexcept {
        if (!response_->finish(channel_.protection))
            return fail_response();
        response_.reset();
        note_last_piece(*outstanding_.first());
        outstanding_.first()->traits.awaits_response = false;
        retire();
    }
    void fail_response() noexcept { fail(*outstanding_.first(), Status::local_protection); }

    void on_goodbye(const Frame& goodbye) noexcept {
        const auto status = static_cast<Status>(goodbye.key);
        const auto violation = static_cast<Violation>(goodbye.address);
        if (status == Status::remote_access || status == Status::remote_invalid_request ||
            status == Status::remote_operation) {
            for (Request* request = outstanding_.first(); request != nullptr;
                 request = outstanding_.after(*request))
                if (is_seen_by_peer(request->traits.route) && request->number == goodbye.length)
                    return fail(*request, status, violation);
            if (started_ && goodbye.length == sent_ + 1)
                return fail(*queued_.first(), status, violation);
        }
        if (goodbye.immediate != 0)
            channel_.end(transport::Ending::failed,
                         "the connection failed at the peer, or its host fell silent");
        else
            channel_.end(transport::Ending::disconnected, "the peer disconnected");
    }

    // ---- Ending

    /// The peer may be copying a request's buffer by reference, which only the end of the connection stops.
    void on_withdrawn(std::uint32_t key) noexcept {
        if (references_ == 0 || !channel_.running)
            return;
        on_ack(channel_.link.peer_accepted());
        for (Request* request = outstanding_.first(); request != nullptr;
             request = outstanding_.after(*request))
            if (request->traits.route == Route::reference && request->segments()->key == key)
                return fail(*request, Status::local_protection);
    }

    /// Completes every request up to `last`, or else all, as flushed unless it has failed.
    void flush(const Request* last = nullptr) noexcept {
        outstanding_.append(queued_);
        started_ = false;
        for (Request* request = nullptr; !outstanding_.empty() && (last == nullptr || request != last);) {
            request = &outstanding_.pop();
            const auto status = static_cast<Status>(request->traits.status);
            channel_.qp.fail_request(*request, status == Status::success ? Status::flushed : status);
        }
    }

private:
    using Kind = Frame::Kind;

    enum class State : std::uint8_t {
        sending,
        paused,     ///< The peer had no receive, and ignores our requests.
        restarting, ///< It has one now, and we owe it a restart.
        failing,    ///< The next request names memory that it may not use, and fails in its turn.
    };

    static bool is_seen_by_peer(Route route) { return route == Route::frames || route == Route::reference; }

    [[nodiscard]] Frame frame_for(Kind kind, const Request& request) const noexcept {
        return frame_for(kind, request.traits.send_flags, request);
    }
    /// From a transport::SendRequest or a Request.
    template <class Source>
    [[nodiscard, gnu::always_inline]] Frame frame_for(Kind kind, std::uint32_t send_flags,
                                                      const Source& request) const noexcept {
        namespace flag = transport::send_flag;
        unsigned flags = (send_flags & flag::solicited) != 0 ? Frame::solicited : 0;
        if (!Link::shares_memory && kind == Kind::write && (send_flags & flag::signalled) == 0)
            flags = Frame::unawaited;
        else if (!Link::shares_memory && channel_.qp.takes_lazy_acks() && kind == Kind::send && flags == 0)
            flags = Frame::lazy;
        Frame frame{.kind = kind, .flags = static_cast<std::uint8_t>(flags), .length = request.length};
        if (has_target(kind)) {
            frame.address = request.remote_address;
            frame.key = request.remote_key;
            frame.immediate = request.immediate;
        }
        return frame;
    }

    /// The one choice of route, for a request in host memory. Nothing if it must wait. The link then puts
    /// each frame where it fits.
    std::optional<Route> choose_route([[maybe_unused]] const Request& request) noexcept {
        if constexpr (Link::shares_memory) {
            if (request.traits.segment_count != 1 || request.traits.kind > Kind::read || request.length == 0)
                return Route::frames;
            CrossMemory& memory = channel_.link.cross_memory();
            const bool by_kernel = request.length >= tunable::long_message && pool_record_.prefers_kernel();
            if (request.is_one_sided() && (by_kernel || channel_.link.peer_is_absent()) &&
                memory.is_granted(request.target(), right_for(request.traits.kind))) {
                // It must not overtake what is in the ring. A long read has no other way to the kernel's
                // copy.
                on_ack(channel_.link.peer_accepted());
                if (outstanding_.empty())
                    return Route::direct;
                if (by_kernel && request.fetches())
                    return std::nullopt;
            }
            if (by_kernel && !request.fetches() && memory.peer_can_copy())
                return Route::reference;
        }
        return Route::frames;
    }

    Step start_request(Request& request) noexcept {
        if ((request.has_flag(transport::send_flag::fence) && fetches_ != 0) ||
            (request.fetches() && fetches_ == max_responses))
            return Step::blocked;
        if (request.traits.route == Route::local)
            return note_sent(Route::local);
        std::optional<Route> route = Route::frames;
        if (channel_.protection.allows(request.local()))
            route = choose_route(request);
        else if (!allows_with_gpu(channel_.protection, request.local()))
            return fail_in_turn();
        if (!route || !channel_.running)
            return Step::blocked;
        if constexpr (Link::shares_memory) {
            if (route == Route::direct)
                return copy_directly(request);
            offset_ = 0;
            if (route == Route::reference)
                return send_reference(request);
        }
        if (!request.fetches())
            return continue_request();
        const ConstBytes operands =
            request.traits.kind == Kind::read ? ConstBytes() : bytes_of(request.operands);
        return channel_.send(frame_for(request.traits.kind, request), operands) ? note_sent(Route::frames)
                                                                                : Step::blocked;
    }

    /// Gives how much of the piece the link took; nothing without room.
    std::optional<std::uint32_t> send_piece(Request& request, ConstBytes piece) noexcept {
        const auto sent =
            channel_.send(frame_for(started_ ? Kind::more : request.traits.kind, request), piece);
        if (!sent)
            return sent;
        note_piece(request, !std::exchange(started_, true));
        if ((offset_ += *sent) == request.length) {
            note_last_piece(request);
            note_sent(Route::frames);
        }
        return sent;
    }

    void note_piece(const Request& request, bool is_first) noexcept {
        if (!Link::shares_memory || request.length < tunable::long_message)
            return;
        if (is_first)
            pool_record_.on_start(Clock::now());
        if (channel_.visit->pace == Pace::by_helper)
            pool_record_.on_help();
    }
    void note_last_piece(const Request& request) noexcept {
        if (Link::shares_memory && request.length >= tunable::long_message)
            pool_record_.on_finish(Clock::now(), request.length);
    }

    [[gnu::noinline]] Step continue_from_gpu(Request& request) noexcept {
        std::optional<std::uint32_t> sent;
        if (!downloader_.read(gpu_piece(channel_.protection, request.local(), offset_),
                              [&](Bytes piece) { return (sent = send_piece(request, piece)).value_or(0); }))
            return fail_in_turn();
        return sent ? Step::advanced : Step::blocked;
    }

    /// If a piece fails, the tail has not been stored, and the next step sends all of it in frames.
    Step copy_directly(const Request& request) noexcept {
        // The last piece is never so short that it splits the tail.
        const std::uint32_t left = request.length - offset_;
        const std::uint32_t size =
            left <= tunable::largest_copy ? left : std::min(tunable::largest_copy, body_length(left));
        const Bytes local(reinterpret_cast<std::byte*>(request.segments()->address + offset_), size);
        channel_.visit->out.spend(size);
        if (!channel_.link.cross_memory().copy_granted(request.fetches() ? Direction::from_peer
                                                                         : Direction::to_peer,
                                                       local, request.target(), offset_)) {
            offset_ = 0;
            return Step::advanced;
        }
        return (offset_ += size) == request.length ? note_sent(Route::direct) : Step::advanced;
    }

    Step send_reference(const Request& request) noexcept {
        Reference reference{request.segments()->address};
        std::memcpy(reference.tail.data(),
                    reinterpret_cast<const void*>(reference.address + body_length(request.length)),
                    sizeof(Tail));
        Frame frame = frame_for(request.traits.kind, request);
        frame.flags |= Frame::by_reference;
        return channel_.send(frame, bytes_of(reference)) ? note_sent(Route::reference) : Step::blocked;
    }

    /// Moves past the next request, all of which is on its way.
    Step note_sent(Route route) noexcept {
        Request& request = queued_.pop();
        request.traits.route = route;
        request.traits.awaits_response = route == Route::frames && request.fetches();
        request.number = is_seen_by_peer(route) ? ++sent_ : sent_;
        if (!request.traits.awaits_response && (request.is_one_sided() || request.is_signalled()))
            awaited_ = sent_;
        fetches_ += request.fetches() ? 1 : 0;
        references_ += route == Route::reference ? 1 : 0;
        if ((route == Route::reference || route == Route::direct) && request.length >= tunable::long_message)
            pool_record_.on_kernel_copy();
        outstanding_.push(request);
        offset_ = 0;
        started_ = false;
        if (!is_seen_by_peer(route))
            retire();
        return Step::advanced;
    }

    [[gnu::always_inline]] void forget_sent(const Request& request) noexcept {
        fetches_ -= request.fetches() ? 1 : 0;
        references_ -= request.traits.route == Route::reference ? 1 : 0;
    }

    /// Completes what the peer has carried out. A run of signalled requests changes lists in one step.
    [[gnu::always_inline]] void retire() noexcept {
        if (!channel_.running) [[unlikely]]
            return;
        WqeList<Wqe>& completed = channel_.qp.completed_requests();
        const bool counted = (fetches_ | references_) != 0;
        Request* run = nullptr;
        for (Request* request = outstanding_.first();
             request != nullptr && !is_news(request->number) && !request->traits.awaits_response;
             request = outstanding_.after(*request)) {
            if (counted) [[unlikely]]
                forget_sent(*request);
            if (request->is_signalled()) {
                run = request;
                continue;
            }
            if (run != nullptr)
                completed.append_until(outstanding_, std::exchange(run, nullptr)->next);
            outstanding_.pop();
        }
        if (run != nullptr)
            completed.append_until(outstanding_, run->next);
        if (state_ == State::failing && outstanding_.empty()) [[unlikely]]
            fail(*queued_.first(), Status::local_protection);
    }

    /// Goes back to the first request that the peer has not accepted.
    Step restart() noexcept {
        if (!channel_.send({.kind = Kind::restart}))
            return Step::blocked;
        WqeList<Request> all;
        all.append(outstanding_);
        while (!all.empty() && !is_news(all.first()->number))
            outstanding_.push(all.pop());
        for (Request* request = all.first(); request != nullptr; request = all.after(*request))
            forget_sent(*request);
        all.append(queued_);
        queued_.append(all);
        sent_ = acknowledged_;
        offset_ = 0;
        started_ = false;
        state_ = State::sending;
        return Step::advanced;
    }

    Step fail_in_turn() noexcept {
        state_ = State::failing;
        // A frame that is half out cannot be finished, so no acknowledgement can be waited for.
        if (channel_.link.mid_frame())
            fail(*queued_.first(), Status::local_protection);
        else
            retire();
        return Step::blocked;
    }

    /// Ends the connection with one request's failure. Those before it have not finished, and are flushed.
    /// While a copy of the peer's may be touching their buffers, that is left until the session has drained.
    [[gnu::cold, gnu::noinline]] void fail(Request& request, Status status,
                                           Violation violation = Violation::none) noexcept {
        if (!channel_.running)
            return;
        channel_.end(transport::Ending::failed, explain_being_refused(status, violation));
        request.set_status(status);
        if (channel_.link.peer_has_left())
            flush(&request);
    }

    Channel<Link>& channel_;
    WqeList<Request> outstanding_;
    WqeList<Request> queued_;
    std::uint32_t sent_ = 0;         ///< The number of the last request that was sent.
    std::uint32_t acknowledged_ = 0; ///< And of the last that the peer has carried out.
    std::uint32_t awaited_ = 0;      ///< And of the last whose acknowledgement somebody may wait for.
    std::uint32_t fetches_ = 0;      ///< Reads and atomics that are outstanding.
    std::uint32_t references_ = 0;   ///< Likewise, requests by reference.
    State state_ = State::sending;
    bool started_ = false;     ///< The first frame of the next request is out.
    std::uint32_t offset_ = 0; ///< This much of its payload has been sent or copied.
    std::optional<Placement> response_;
    PoolRecord pool_record_{two_copies_beat_the_kernels()};
    Downloader downloader_;
};

} // namespace dapl::soft
