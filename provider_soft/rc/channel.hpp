// What the requester and the responder of one connection have in common.
#pragma once

#include "provider_soft/gpu/downloader.hpp"
#include "provider_soft/gpu/uploader.hpp"
#include "provider_soft/queues/queue_pair.hpp"

namespace dapl::soft {

/// Told, from the control loop, that the link has ended.
class LinkEvents {
public:
    virtual void on_link_ended(transport::Ending ending, const char* explanation) = 0;

protected:
    ~LinkEvents() = default;
};

/// Who hears of the end. The queue pair's owner lives for as long as the connection does.
struct EndListeners {
    /// `own_fault` says that we refused a request of the peer's. Any thread may call it.
    void tell(transport::Ending ending, const char* explanation, bool own_fault) const noexcept;

    std::weak_ptr<LinkEvents> connection;
    transport::QpEvents* queue_pair;
};

/// Lines for the log, at the end that refused an access and at the end that asked for it.
const char* explain_refusal(Violation violation) noexcept;
const char* explain_being_refused(Status status, Violation violation) noexcept;
constexpr const char* unmapped_memory = "registered memory is no longer mapped, or has been protected";

enum class Step : std::uint8_t { advanced, blocked };

template <class Link>
struct Channel {
    Channel(QueuePair& queue_pair, typename Link::Setup setup, EndListeners end_listeners)
        : qp(queue_pair), protection(qp.protection()), link(std::move(setup)),
          listeners(std::move(end_listeners)) {}

    /// Sends a frame with as much of the payload as fits, and gives how much that was; nothing without room.
    [[gnu::always_inline]] std::optional<std::uint32_t> send(Frame frame, ConstBytes payload = {}) noexcept {
        frame.accepted = accepted;
        const std::optional<std::uint32_t> sent = link.send(frame, payload);
        if (sent) {
            responded_last = frame.kind == Frame::Kind::response;
            visit->out.spend(*sent);
        }
        return sent;
    }

    /// A failed request may complete only once the link's `peer_has_left` as well.
    [[gnu::cold]] void end(transport::Ending ending, const char* explanation,
                           bool own_fault = false) noexcept {
        if (!std::exchange(running, false))
            return;
        busy = true;
        uploader.settle();
        if (ending == transport::Ending::failed)
            goodbye.immediate = 1;
        if constexpr (Link::shares_memory)
            link.cross_memory().shut_out();
        listeners.tell(ending, explanation, own_fault);
    }
    void end_for_protocol_error() noexcept { end(transport::Ending::failed, "the peer broke the protocol"); }

    QueuePair& qp;
    const Protection protection;
    std::uint32_t accepted = 0; ///< How many of the peer's requests have been carried out.
    bool running = true;
    /// Something is unfinished or unusual, so each post and each visit must look at all the state.
    bool busy = false;
    bool responded_last = false; ///< The last frame sent, which may be half out, was a response.
    Visit* visit = nullptr;      ///< The one under way, for as long as `busy` is being dealt with.
    Link link;
    Frame goodbye{.kind = Frame::Kind::goodbye};
    const EndListeners listeners;
    Uploader uploader;
};

} // namespace dapl::soft
