#include "provider_soft/rc/session.hpp"

#include "dapl/support/keep_warm.hpp"
#include "provider_soft/inlining.hpp"
#include "provider_soft/rc/requester.hpp"
#include "provider_soft/rc/responder.hpp"

namespace dapl::soft {
namespace {

template <class Link>
class LinkSession final : public Session {
public:
    LinkSession(QueuePair& qp, RequestRing& requests, typename Link::Setup setup, EndListeners listeners)
        : Session(Link::shares_memory), progress_(qp.progress()), slot_(qp.slot()),
          requester_(channel_, requests), channel_(qp, std::move(setup), std::move(listeners)),
          responder_(channel_) {}

    const char* link_name() noexcept override {
        if constexpr (Link::shares_memory)
            return link().cross_memory().can_copy() ? "shm" : "shm-copy";
        return "tcp";
    }
    void attach() override { progress_.attach(slot_, *this, link().socket(), link().doorbell()); }

    bool share([[maybe_unused]] SharedRegion& region) noexcept override {
        if constexpr (Link::shares_memory)
            return channel_.running && link().exported().offer(region) && region.allow_mapping();
        return false;
    }

    std::shared_ptr<void> map([[maybe_unused]] const Segment& remote) noexcept override {
        if constexpr (Link::shares_memory) {
            // The file has been sent, but the helper may not have read it yet. A message that is taken here
            // may have been meant to wake the helper.
            for (unsigned i = 0; i < tunable::most_doorbell_messages && link().doorbell_rings(); ++i) {
                on_doorbell();
                progress_.wake_helper();
            }
            return link().imported().map(remote);
        }
        return nullptr;
    }

    template <bool leaf>
    [[gnu::always_inline]] bool post_short(const transport::SendRequest& request) noexcept {
        if (channel_.busy) [[unlikely]]
            return false;
        const Posted posted = requester_.template post_short<leaf>(request);
        slot_.wrote_directly |= posted == Posted::directly;
        if (posted != Posted::in_ring)
            return posted == Posted::directly;
        expects_reply_ = peer_replies_ && requester_.in_flight() == 1;
        slot_.active = true;
        if (progress_.pace() != Pace::polling || !link().peer_polls() || !slot_.bit.is_set()) [[unlikely]]
            finish_short_post();
        return true;
    }

    void post(const transport::SendRequest& request) noexcept override {
        if constexpr (Link::shares_memory) {
            if (!slot_.bit.is_set() && progress_.pace() == Pace::polling)
                link().expect_wake();
            if (post_short<false>(request))
                return;
        }
        requester_.post(request);
        send_posted(progress_.pace());
    }

    void post_local(std::uint64_t id, std::uint32_t flags) noexcept override {
        requester_.post_local(id, flags);
        send_posted(progress_.pace());
    }

    Activity poll(PollResults& results) noexcept override {
        if constexpr (Link::shares_memory) {
            if (!channel_.busy) [[likely]] {
                if (const std::uint32_t due = link().frames_due())
                    return take_short_frames(results, due);
                if (requester_.in_flight() == 0 || (expects_reply_ && channel_.qp.receives_on(results.cq)) ||
                    !requester_.is_news(link().peer_accepted()))
                    return Activity::idle;
                return take_ack(results);
            }
        }
        return poll_fully(results);
    }

    [[gnu::noinline]] Activity serve(Pace pace) noexcept override {
        slot_.lock.assert_held();
        if (!channel_.running)
            return Activity::idle;
        link().begin_serving();
        Activity activity = receive(pace);
        channel_.uploader.settle();
        if constexpr (Link::shares_memory) {
            link().acknowledge(channel_.accepted, pace);
            const bool acknowledged =
                requester_.in_flight() != 0 && requester_.on_ack(link().peer_accepted());
            if (requester_.help_peer() || acknowledged)
                activity = std::max(activity, Activity::worked);
        }
        activity = std::max(activity, transmit());
        finish_round(pace);
        return Link::shares_memory && link().needs_service() ? Activity::unfinished : activity;
    }

    void on_quiet() noexcept override {
        expects_reply_ = false;
        if (channel_.running)
            link().on_quiet();
    }
    void warm() noexcept override {
        keep_warm(this, reinterpret_cast<std::byte*>(&channel_.link) - reinterpret_cast<std::byte*>(this) +
                            4 * cache_line);
        keep_warm(&responder_, cache_line);
        if constexpr (Link::shares_memory)
            link().warm();
        requester_.warm();
        channel_.qp.warm();
        channel_.listeners.queue_pair->warm();
    }
    std::uint32_t on_rest() noexcept override { return channel_.running ? link().on_rest() : 0; }

    bool on_doorbell() noexcept override {
        if constexpr (Link::shares_memory) {
            const bool open = link().on_doorbell();
            channel_.busy |= !open;
            return open;
        }
        return false;
    }

    bool on_watchdog() noexcept override {
        if (!channel_.running)
            return false;
        if constexpr (!Link::shares_memory)
            link().check_host();
        if (responder_.holds_shared_receive() && responder_.release_stalled_receive())
            progress_.schedule(slot_);
        return needs_watchdog();
    }

    bool on_withdrawn([[maybe_unused]] std::uint32_t key) noexcept override {
        if constexpr (Link::shares_memory) {
            link().exported().withdraw(key);
            if (link().cross_memory().revoke(key))
                link().cross_memory().shut_out();
            if (channel_.running)
                requester_.on_withdrawn(key);
            if (channel_.running)
                responder_.on_withdrawn(key);
            // An acknowledgement that was taken here may let a waiting request go.
            if (channel_.running && channel_.busy)
                progress_.schedule(slot_);
            return link().peer_has_left();
        }
        return true;
    }

    void stop() noexcept override {
        if (closing_ != Closing::not_begun)
            return;
        serve(Pace::flushing);
        channel_.running = false;
        channel_.busy = true;
        closing_ = Closing::saying_goodbye;
        // A peer whose request we refused can learn why only from the goodbye, so a full stream gets a
        // moment.
        goodbye_deadline_ = Clock::now() + (owes_reason() ? tunable::goodbye_wait : Clock::duration());
    }

    bool drained() noexcept override {
        if (closing_ == Closing::saying_goodbye) {
            if (!clear_way_for_goodbye() && Clock::now() < goodbye_deadline_)
                return false;
            channel_.goodbye.accepted = channel_.accepted;
            link().close(channel_.goodbye);
            closing_ = Closing::closed;
        }
        if (!link().drained())
            return false;
        requester_.flush();
        return true;
    }

private:
    using Kind = Frame::Kind;

    /// How far the frame in `frame_` has been dealt with.
    enum class Reading : std::uint8_t { header, action, request_payload, response_payload };
    enum class Closing : std::uint8_t { not_begun, saying_goodbye, closed };

    Link& link() { return channel_.link; }

    // ---- The short paths of shared memory

    [[gnu::noinline]] void finish_short_post() noexcept {
        const Pace pace = progress_.pace();
        link().flush(link().peer_polls() ? pace : Pace::flushing, 0);
        progress_.after_post(slot_, pace, link().needs_service() ? Activity::unfinished : Activity::worked);
    }

    [[gnu::noinline, gnu::flatten]] Activity take_short_frames(PollResults& results,
                                                               std::uint32_t due) noexcept {
        const QueuePair::Polled polled(channel_.qp, results);
        peer_replies_ = true;
        Frame frame{};
        for (std::uint32_t taken = 0; taken < due && link().next_frame(frame); ++taken) {
            std::byte* target = responder_.target_of_short(frame);
            if (target == nullptr || (requester_.on_ack(frame.accepted), !channel_.running)) [[unlikely]]
                return std::max(serve(Pace::polling), taken != 0 ? Activity::worked : Activity::idle);
            responder_.accept_short(frame, target);
            link().end_frame();
        }
        if (const std::uint32_t in_flight = frame.flags & Frame::streaming)
            link().follow_stream(in_flight);
        else if (expects_reply_)
            link().expect_send();
        link().acknowledge(channel_.accepted, Pace::polling);
        return Activity::worked;
    }

    [[gnu::noinline, gnu::flatten]] Activity take_ack(PollResults& results) noexcept {
        const QueuePair::Polled polled(channel_.qp, results);
        peer_replies_ = false;
        // What finds no room in the poll would have to pass through the queue's ring.
        const auto room = static_cast<std::uint32_t>(results.end - results.next);
        requester_.on_ack(requester_.at_most(std::max(room, 1U), link().peer_accepted()));
        return Activity::worked;
    }

    [[gnu::noinline]] Activity poll_fully(PollResults& results) noexcept {
        const QueuePair::Polled polled(channel_.qp, results);
        return serve(Pace::polling);
    }

    // ---- Receiving

    Activity receive(Pace pace) noexcept {
        WorkBudget& budget = channel_.budget;
        budget.refill();
        for (unsigned frames = 0; channel_.running; ++frames) {
            if (frames == tunable::frames_per_serve || budget.is_spent())
                return Activity::unfinished;
            if (receive_step(pace) == Step::blocked)
                break;
            budget.spend(0);
        }
        return budget.is_untouched() ? Activity::idle : Activity::worked;
    }

    Step receive_step(Pace pace) noexcept {
        if constexpr (Link::shares_memory) {
            if (responder_.copies_by_reference()) {
                const Step step = responder_.copy_by_reference();
                link().acknowledge(channel_.accepted, pace);
                return step;
            }
        }
        if (reading_ == Reading::header) {
            if (!link().next_frame(frame_))
                return meet_end();
            requester_.on_ack(frame_.accepted);
            unread_ = frame_.size;
            reading_ = Reading::action;
        }
        if (reading_ == Reading::action && (!channel_.running || act_on_header(pace) == Step::blocked))
            return Step::blocked;
        if (!channel_.running || read_payload() == Step::blocked)
            return Step::blocked;
        link().end_frame();
        reading_ = Reading::header;
        // A sender that has used up its chunks can go on while we read the next piece.
        if (Link::shares_memory && frame_.size > tunable::single_frame)
            link().acknowledge(channel_.accepted, pace);
        return Step::advanced;
    }

    /// Nothing more has arrived. If that is because the link has ended, so does the connection.
    Step meet_end() noexcept {
        if (!link().ended())
            return Step::blocked;
        const Frame goodbye = link().final_frame();
        requester_.on_ack(goodbye.accepted);
        if constexpr (!Link::shares_memory)
            if (link().faulted())
                channel_.end(transport::Ending::failed, unmapped_memory);
        requester_.on_goodbye(goodbye);
        return Step::advanced;
    }

    Step act_on_header(Pace pace) noexcept {
        bool is_due = true;
        if (frame_.is_request()) [[likely]] {
            peer_replies_ = true;
            if (responder_.begin_request(frame_, pace) == Step::blocked)
                return Step::blocked;
        } else if (frame_.kind == Kind::more) {
            is_due = responder_.expects_more(frame_.size);
        } else if (frame_.kind == Kind::response) {
            is_due = (response_ = requester_.begin_response(frame_.size)) != nullptr;
        } else if (frame_.size != 0) {
            is_due = false;
        } else if (frame_.kind == Kind::not_ready) {
            requester_.on_not_ready();
        } else if (frame_.kind == Kind::resume) {
            requester_.on_resume();
        } else if (frame_.kind == Kind::restart) {
            responder_.on_restart();
        } else if (frame_.kind == Kind::goodbye) {
            requester_.on_goodbye(frame_);
        } else {
            is_due = frame_.kind == Kind::ack;
        }
        if (!is_due)
            channel_.end_for_protocol_error();
        reading_ = frame_.kind == Kind::response ? Reading::response_payload : Reading::request_payload;
        return Step::advanced;
    }

    /// Payload that nobody wants is skipped: it has been used in place, or belongs to an ignored request.
    Step read_payload() noexcept {
        const bool is_response = reading_ == Reading::response_payload;
        Placement* const sink = is_response ? response_ : responder_.arriving();
        while (unread_ != 0) {
            const Bytes room = sink != nullptr ? sink->next(channel_.protection) : Bytes();
            if (sink != nullptr && room.empty()) {
                is_response ? requester_.fail_response() : responder_.fail_arrival();
                return Step::blocked;
            }
            const auto count = static_cast<std::uint32_t>(
                sink != nullptr ? link().read(room.first(std::min<std::size_t>(room.size(), unread_)))
                                : link().skip(unread_));
            if (count == 0) {
                meet_end();
                return Step::blocked;
            }
            unread_ -= count;
            channel_.budget.spend(count);
            if (sink != nullptr)
                sink->advance(count);
        }
        if (sink != nullptr && sink->done == sink->length)
            is_response ? requester_.end_response() : responder_.end_arrival();
        return Step::advanced;
    }

    // ---- Sending

    [[gnu::noinline]] void send_posted(Pace pace) noexcept {
        if (!channel_.running)
            return;
        expects_reply_ = peer_replies_ && requester_.in_flight() == 0;
        const Activity activity = transmit();
        finish_round(pace);
        progress_.after_post(slot_, pace, link().needs_service() ? Activity::unfinished : activity);
    }

    Activity transmit() noexcept {
        WorkBudget& budget = channel_.budget;
        budget.refill();
        while (channel_.running && transmit_step() == Step::advanced)
            if (budget.spend(0), budget.is_spent())
                return Activity::unfinished;
        return budget.is_untouched() ? Activity::idle : Activity::worked;
    }

    Step transmit_step() noexcept {
        if (link().mid_frame())
            return channel_.responded_last ? responder_.send_response() : requester_.continue_request();
        if (responder_.send_notice() == Step::advanced)
            return Step::advanced;
        // Requests and responses take turns, so that neither can starve the other.
        if (!channel_.responded_last && responder_.send_response() == Step::advanced)
            return Step::advanced;
        if (channel_.running && requester_.step() == Step::advanced)
            return Step::advanced;
        return channel_.running ? responder_.send_response() : Step::blocked;
    }

    void finish_round(Pace pace) noexcept {
        link().acknowledge(channel_.accepted, pace);
        link().flush(channel_.running ? pace : Pace::flushing, requester_.in_flight());
        channel_.busy = !channel_.running || requester_.is_busy() || responder_.is_busy() ||
                        reading_ != Reading::header || link().ended();
        if (needs_watchdog())
            progress_.start_watchdog(slot_);
    }

    bool needs_watchdog() noexcept {
        if constexpr (!Link::shares_memory)
            if (link().awaits_host())
                return true;
        return responder_.holds_shared_receive();
    }

    // ---- Closing

    [[nodiscard]] bool owes_reason() const { return !Link::shares_memory && channel_.goodbye.key != 0; }

    /// Reads that came before the end are still answered, as far as the link has room. Says whether a goodbye
    /// would now get through.
    bool clear_way_for_goodbye() noexcept {
        channel_.budget.refill();
        for (Step step = Step::advanced; step == Step::advanced && !channel_.budget.is_spent();) {
            if (link().mid_frame() && !channel_.responded_last)
                step = owes_reason() ? requester_.continue_request() : Step::blocked;
            else
                step = responder_.send_response();
        }
        link().flush(Pace::flushing, 0);
        return !link().needs_service();
    }

    Progress& progress_;
    QpSlot& slot_;
    /// The peer's acknowledgements have been coming on its own requests. Looking for one elsewhere would take
    /// a cache line that the peer must write before it replies, so that waits until the link is quiet.
    bool peer_replies_ = false;
    bool expects_reply_ = false;
    Reading reading_ = Reading::header;
    Closing closing_ = Closing::not_begun;
    Requester<Link> requester_;
    Channel<Link> channel_;
    Responder<Link> responder_;
    Frame frame_{};
    std::uint32_t unread_ = 0; ///< Of that frame's payload.
    Placement* response_ = nullptr;
    Clock::time_point goodbye_deadline_;
};

} // namespace

// Link-time optimisation makes this part of each DAT post, which then needs no SendRequest in memory.
DAPL_INLINE_ACROSS_FILES bool Session::post_short(const transport::SendRequest& request) noexcept {
    return static_cast<LinkSession<ShmLink>*>(this)->post_short<true>(request);
}

std::unique_ptr<Session> Session::create(QueuePair& qp, RequestRing& requests, ShmLink::Setup setup,
                                         EndListeners listeners) {
    return std::make_unique<LinkSession<ShmLink>>(qp, requests, std::move(setup), std::move(listeners));
}

std::unique_ptr<Session> Session::create(QueuePair& qp, RequestRing& requests, TcpLink::Setup setup,
                                         EndListeners listeners) {
    return std::make_unique<LinkSession<TcpLink>>(qp, requests, std::move(setup), std::move(listeners));
}

} // namespace dapl::soft
