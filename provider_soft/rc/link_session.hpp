// A session over one kind of link: it hands each frame to the requester or the responder, and gives the two
// their turns at sending.
#pragma once

#include "provider_soft/rc/requester.hpp"
#include "provider_soft/rc/responder.hpp"
#include "provider_soft/rc/session.hpp"

namespace dapl::soft {

template <class Link>
class LinkSession final : public Session {
public:
    LinkSession(QueuePair& qp, typename Link::Setup setup, EndListeners listeners)
        : Session(Link::shares_memory), progress_(qp.progress()), slot_(qp.slot()), requester_(channel_),
          channel_(qp, std::move(setup), std::move(listeners)), responder_(channel_) {}

    const char* link_name() noexcept override {
        if constexpr (Link::shares_memory)
            return link().cross_memory().can_copy() ? "shm" : "shm-copy";
        return "tcp";
    }
    void attach() override { progress_.attach(slot_, *this, link().socket(), link().doorbell()); }

    bool share([[maybe_unused]] SharedRegion& region) noexcept override {
        if constexpr (Link::shares_memory)
            return channel_.running && link().exported().offer(region);
        return false;
    }

    std::shared_ptr<void> map([[maybe_unused]] const Segment& remote) noexcept override {
        if constexpr (Link::shares_memory) {
            // The file has been sent, but the helper may not have read it yet. A message that is taken here
            // may have been meant to wake the helper.
            for (unsigned i = 0; i < tunable::most_doorbell_messages && link().doorbell_rings(); ++i) {
                on_doorbell();
                progress_.summon(slot_);
            }
            return link().imported().map(remote);
        }
        return nullptr;
    }

    // ---- Posting

    /// For a link that is hot.
    template <std::uint32_t most>
    [[gnu::always_inline]] bool send_at_once(const transport::SendRequest& posted) noexcept {
        if (channel_.busy || slot_.resting || link().must_wake_peer() ||
            !requester_.template send_at_once<most>(posted)) [[unlikely]]
            return false;
        slot_.active = true;
        return true;
    }

    void post(const transport::SendRequest& posted) noexcept override {
        if constexpr (Link::shares_memory) {
            if (slot_.resting && channel_.running) {
                link().wake_peer_early();
                last_record_ = posted.id;
                static_cast<void>(progress_.before_post(slot_));
            }
            if (send_at_once<tunable::single_frame>(posted))
                return;
        }
        queue(Request::record(posted));
    }

    void queue(Request& request) noexcept override {
        Visit visit{progress_.before_post(slot_)};
        requester_.queue(request);
        if (!channel_.running)
            return;
        slot_.has_rung = false;
        const Activity activity = transmit(visit);
        // A socket that rests is not yet watched for room.
        progress_.after_post(slot_, link().awaits_room() ? Activity::unfinished : activity);
        channel_.qp.deliver();
    }

    // ---- Being served

    Activity serve(Visit& visit) noexcept override {
        slot_.lock.assert_held();
        if constexpr (Link::shares_memory) {
            if (link().may_have_missed_rest()) [[unlikely]]
                link().flush(Pace::flushing, 0);
            if (!channel_.busy && visit.pace == Pace::polling && !link().has_frame() &&
                !(wants_ack(visit) && requester_.is_news(link().peer_accepted())))
                return Activity::idle;
        }
        return work(visit);
    }

    [[nodiscard]] bool has_waiting_traffic() const noexcept override {
        if constexpr (Link::shares_memory)
            return channel_.link.has_waiting_traffic();
        return false;
    }
    [[nodiscard]] std::uint32_t arrivals() const noexcept override { return channel_.accepted; }

    Outlook on_quiet([[maybe_unused]] Clock::duration quiet,
                     [[maybe_unused]] const CompletionQueue* polled) noexcept override {
        if (!channel_.running)
            return {};
        link().acknowledge(channel_.accepted, Pace::flushing);
        link().flush(Pace::flushing, 0);
        const Outlook outlook{requester_.awaits_peer() || responder_.awaits_peer(),
                              link().peer_shares_core()};
        if constexpr (Link::shares_memory) {
            if (quiet >= tunable::ring_rest_time)
                link().trim_chunks(1);
            if (!slot_.has_rung && quiet >= tunable::stuck_time &&
                (responder_.awaits_peer() || requester_.is_awaited(channel_.qp.requests_on(polled))))
                slot_.has_rung = link().ring();
        }
        return outlook;
    }

    void warm() const noexcept override {
        keep_warm(this, reinterpret_cast<const std::byte*>(&channel_.link) -
                            reinterpret_cast<const std::byte*>(this) + 2 * cache_line);
        keep_warm(&responder_, cache_line);
        if constexpr (Link::shares_memory)
            channel_.link.warm();
        keep_record_warm(last_record_);
        channel_.qp.warm();
        channel_.listeners.queue_pair->warm();
    }
    void on_rest() noexcept override { link().on_rest(); }
    void on_wake() noexcept override { link().on_wake(); }
    [[nodiscard]] std::uint32_t awaited_events() const noexcept override {
        return channel_.running ? channel_.link.awaited_events() : 0;
    }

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
        if constexpr (!Link::shares_memory) {
            link().check_host();
            if (link().is_lazy() &&
                std::exchange(count_at_watchdog_, channel_.accepted) == channel_.accepted) {
                link().end_laziness();
                slot_.deferred = true;
                progress_.summon(slot_);
            }
        }
        if (responder_.has_claim_on_shared_receive() && responder_.release_stalled_receive())
            progress_.schedule(slot_);
        return needs_watchdog();
    }

    bool on_withdrawn([[maybe_unused]] std::uint32_t key) noexcept override {
        if constexpr (Link::shares_memory) {
            link().exported().withdraw(key);
            if (link().cross_memory().revoke(key))
                link().cross_memory().shut_out();
            requester_.on_withdrawn(key);
            channel_.qp.deliver();
            // An acknowledgement that was taken here may let a waiting request go.
            if (channel_.running && channel_.busy)
                progress_.schedule(slot_);
        }
        return link().peer_has_left();
    }

    void revoke_grants() noexcept override {
        if constexpr (Link::shares_memory)
            link().cross_memory().revoke_all();
    }

    // ---- Closing

    bool on_exit() noexcept override {
        if (!channel_.running) {
            stop();
            return drained();
        }
        clear_way();
        return !link().owes_acknowledgement(channel_.accepted);
    }

    void stop() noexcept override {
        if (closing_ != Closing::not_begun)
            return;
        Visit visit{Pace::flushing};
        serve(visit);
        channel_.running = false;
        channel_.busy = true;
        closing_ = Closing::saying_goodbye;
        goodbye_deadline_ = Clock::now() + tunable::goodbye_wait;
    }

    bool drained() noexcept override {
        const bool has_time = Clock::now() < goodbye_deadline_;
        if (closing_ == Closing::saying_goodbye) {
            // A peer that is closing too reads nothing more, but discards it.
            if (!clear_way() && owes_goodbye() && has_time)
                return static_cast<void>(link().drained()), false;
            channel_.goodbye.accepted = channel_.accepted;
            link().close(channel_.goodbye);
            closing_ = Closing::closed;
        }
        if (!link().drained() || (has_time && link().owes_acknowledgement(channel_.accepted)))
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

    /// Looking for an acknowledgement takes a cache line that the peer must write before it replies. So it is
    /// left alone by a poll that is only for receives.
    [[nodiscard, gnu::always_inline]] bool wants_ack(const Visit& visit) const noexcept {
        return requester_.awaits_ack() &&
               (!channel_.qp.receives_on(visit.polled) || channel_.qp.requests_on(visit.polled));
    }

    [[gnu::noinline]] Activity work(Visit& visit) noexcept {
        if (!channel_.running) [[unlikely]]
            return Activity::idle;
        link().begin_serving(visit.pace);
        Activity activity = receive(visit);
        if constexpr (Link::shares_memory) {
            link().acknowledge(channel_.accepted, visit.pace);
            if ((channel_.busy || activity == Activity::idle || visit.pace != Pace::polling) &&
                requester_.in_flight() != 0 && requester_.on_ack(link().peer_accepted()))
                activity = std::max(activity, Activity::worked);
        }
        if (!Link::shares_memory || channel_.busy || visit.pace != Pace::polling)
            activity = std::max(activity, transmit(visit));
        channel_.qp.deliver(visit.polled);
        return activity;
    }

    // ---- Receiving

    [[gnu::always_inline]] Activity receive(Visit& visit) noexcept {
        constexpr unsigned most =
            Link::shares_memory ? Ring::line_count : tunable::work_quantum / tunable::frame_cost;
        const std::uint32_t budget = visit.in.left();
        unsigned steps = 0;
        for (; steps < most; ++steps) {
            if (Link::shares_memory && steps % tunable::frames_per_ack == 0 && steps != 0) [[unlikely]] {
                // Writes complete no receive, so they do not end the poll: one must drain a ring of them.
                visit.in.spend(std::size_t{tunable::frames_per_ack} * tunable::frame_cost);
                if (channel_.qp.has_completed_receives() || visit.in.is_spent())
                    return Activity::unfinished;
                link().acknowledge(channel_.accepted, visit.pace);
            }
            if (channel_.busy) [[unlikely]] {
                if (!channel_.running || visit.in.is_spent())
                    break;
                if (reading_ != Reading::header || responder_.copies_by_reference()) {
                    if (continue_frame(visit) == Step::blocked)
                        break;
                    continue;
                }
            }
            Frame frame;
            if (!link().next_frame(frame)) {
                if (link().ended()) [[unlikely]]
                    return meet_end(), Activity::worked;
                break;
            }
            requester_.on_ack(frame.accepted);
            if constexpr (!Link::shares_memory)
                if (frame.is_request() && requester_.in_flight() != 0)
                    link().note_crossing();
            if ((!channel_.busy || (channel_.running && responder_.takes_requests())) &&
                responder_.accept_whole(frame, link().payload(), visit.pace)) [[likely]] {
                link().end_frame();
                if (frame.size > short_payload && (visit.in.spend(frame.size), visit.in.is_spent()))
                    [[unlikely]]
                    break;
                continue;
            }
            frame_ = frame;
            unread_ = frame.size;
            reading_ = Reading::action;
            channel_.busy = true;
        }
        if (channel_.running && (steps == most || visit.in.is_spent()))
            return Activity::unfinished;
        return steps == 0 && visit.in.left() == budget ? Activity::idle : Activity::worked;
    }

    /// Takes the frame in `frame_` further, or the copy that it has asked for.
    [[gnu::noinline]] Step continue_frame(Visit& visit) noexcept {
        channel_.visit = &visit;
        if constexpr (Link::shares_memory) {
            if (reading_ == Reading::header) {
                responder_.copy_by_reference();
                link().acknowledge(channel_.accepted, visit.pace);
                return Step::advanced;
            }
        }
        if (reading_ == Reading::action && (!channel_.running || act_on_header(visit.pace) == Step::blocked))
            return Step::blocked;
        if (!channel_.running || read_payload(visit) == Step::blocked)
            return Step::blocked;
        link().end_frame();
        visit.in.spend(0);
        reading_ = Reading::header;
        // A sender that has used up its chunks can go on while we read the next piece.
        if (Link::shares_memory && frame_.size > tunable::single_frame)
            link().acknowledge(channel_.accepted, visit.pace);
        return Step::advanced;
    }

    /// Nothing more will arrive, so the connection ends.
    [[gnu::cold, gnu::noinline]] void meet_end() noexcept {
        const Frame goodbye = link().final_frame();
        requester_.on_ack(goodbye.accepted);
        if constexpr (!Link::shares_memory)
            if (link().faulted())
                channel_.end(transport::Ending::failed, unmapped_memory);
        requester_.on_goodbye(goodbye);
    }

    Step act_on_header(Pace pace) noexcept {
        bool is_due = true;
        if (frame_.is_request()) [[likely]] {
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
    Step read_payload(Visit& visit) noexcept {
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
                if (link().ended())
                    meet_end();
                return Step::blocked;
            }
            unread_ -= count;
            visit.in.spend(count);
            if (sink != nullptr)
                sink->advance(count);
        }
        if (sink != nullptr && sink->done == sink->length)
            is_response ? requester_.end_response() : responder_.end_arrival();
        return Step::advanced;
    }

    // ---- Sending

    /// Sends what can be sent, and takes stock.
    [[gnu::noinline]] Activity transmit(Visit& visit) noexcept {
        channel_.visit = &visit;
        channel_.uploader.settle();
        Activity activity = Activity::idle;
        if (requester_.is_busy() || responder_.is_busy()) {
            while (channel_.running && !visit.out.is_spent() && transmit_step() == Step::advanced)
                activity = Activity::worked;
            if (channel_.running && visit.out.is_spent())
                activity = Activity::unfinished;
        }
        link().acknowledge(channel_.accepted, visit.pace);
        link().flush(channel_.running ? visit.pace : Pace::flushing, requester_.in_flight());
        channel_.busy = !channel_.running || requester_.is_busy() || responder_.is_busy() ||
                        reading_ != Reading::header || link().ended();
        const bool deferred = channel_.running && (channel_.busy || link().has_deferred(channel_.accepted));
        if (slot_.deferred.load(std::memory_order_relaxed) != deferred)
            slot_.deferred.store(deferred, std::memory_order_relaxed);
        progress_.set_awaiting(slot_, slot_.resting && channel_.running && requester_.awaits_peer());
        if (needs_watchdog())
            progress_.start_watchdog(slot_);
        return link().owes_doorbell() ? Activity::unfinished : activity;
    }

    Step transmit_step() noexcept {
        if (responder_.send_notice() == Step::advanced)
            return Step::advanced;
        if (link().mid_frame())
            return channel_.responded_last ? responder_.send_response() : requester_.continue_request();
        // Requests and responses take turns, so that neither can starve the other.
        if (!channel_.responded_last && responder_.send_response() == Step::advanced)
            return Step::advanced;
        if (channel_.running && requester_.step() == Step::advanced)
            return Step::advanced;
        return channel_.running ? responder_.send_response() : Step::blocked;
    }

    bool needs_watchdog() noexcept {
        if constexpr (!Link::shares_memory)
            if (link().awaits_host() || link().is_lazy())
                return true;
        return responder_.has_claim_on_shared_receive();
    }

    // ---- Closing

    /// A peer can learn only from a stream which of its requests were carried out, and why one was refused.
    [[nodiscard]] bool owes_goodbye() {
        return !Link::shares_memory &&
               (channel_.goodbye.key != 0 || link().owes_acknowledgement(channel_.accepted));
    }

    /// Answers the reads that came before the end and acknowledges all, as far as the link has room. Says
    /// whether a further frame would now get through.
    bool clear_way() noexcept {
        Visit visit{Pace::flushing};
        channel_.visit = &visit;
        link().begin_serving(visit.pace);
        for (Step step = Step::advanced; step == Step::advanced && !visit.is_spent();) {
            if (link().mid_frame() && !channel_.responded_last)
                step = owes_goodbye() ? requester_.continue_request() : Step::blocked;
            else
                step = responder_.send_response();
        }
        channel_.visit = nullptr;
        link().end_laziness();
        link().acknowledge(channel_.accepted, Pace::flushing);
        link().flush(Pace::flushing, 0);
        channel_.qp.deliver();
        return !link().awaits_room();
    }

    Progress& progress_;
    QpSlot& slot_;
    Reading reading_ = Reading::header;
    Closing closing_ = Closing::not_begun;
    Requester<Link> requester_;
    Channel<Link> channel_;
    Responder<Link> responder_;
    Frame frame_{};
    std::uint32_t unread_ = 0; ///< Of that frame's payload.
    std::uint32_t count_at_watchdog_ = 0;
    Placement* response_ = nullptr;
    std::uint64_t last_record_ = 0; ///< The id of the last request that ended a rest.
    Clock::time_point goodbye_deadline_;
};

} // namespace dapl::soft
