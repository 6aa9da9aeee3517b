// A connected queue pair: the protocol of wire.hpp, over either kind of link.
//
// As on an adapter, a request completes only once the peer has carried it out, and a request that finds no
// receive is sent again later. So nothing is buffered but in the link, and the link never stays blocked.
#pragma once

#include "provider_soft/queues.hpp"
#include "provider_soft/shm_link.hpp"
#include "provider_soft/tcp_link.hpp"

namespace dapl::soft {

/// Told, from the control loop, that the link has ended.
class LinkEvents {
public:
    virtual void on_link_ended(transport::Ending ending, const char* explanation) = 0;

protected:
    ~LinkEvents() = default;
};

class ReliableQp final : public QueuePair {
public:
    ReliableQp(Engine& engine, const void* domain, std::uint32_t number, const transport::QpConfig& config,
               transport::QpEvents& events);
    ~ReliableQp() override { stop(); }

    /// These start the traffic. They need the control mutex, and take the engine's lock.
    void attach(std::unique_ptr<ShmLink> link, std::weak_ptr<LinkEvents> events);
    void attach(std::unique_ptr<TcpLink> link, std::weak_ptr<LinkEvents> events);
    void stop() noexcept override;

    void post(const transport::SendRequest& request) noexcept;
    /// Queues something that is already done, and only has to complete in its turn.
    void post_local(std::uint64_t id, std::uint32_t flags) noexcept;

    Activity serve(Pace pace) noexcept override;

private:
    /// Frames handled before the consumer gets to see their completions.
    static constexpr unsigned frames_per_serve = 64;

    enum class Phase : std::uint8_t { unconnected, running, ended, stopped };

    struct Request : Posted {
        enum class Route : std::uint8_t { local, stream, reference };

        std::uint64_t remote_address;
        std::uint32_t remote_key;
        std::uint32_t immediate;
        std::uint32_t length;
        std::uint32_t number; ///< On the wire; for a local one, that of the request before it.
        Frame::Kind kind;
        std::uint8_t flags;
        Route route;
        bool awaits_response;
        AtomicOperands operands;

        [[nodiscard]] bool fetches() const { return kind >= Frame::Kind::read; }
    };

    /// The answer to a read, or with `source.key` zero to an atomic, whose old value is `source.address`.
    struct Response {
        Segment source;
        std::uint32_t request;
    };

    /// A request of the peer whose payload is still arriving, or being copied by reference.
    struct Arrival {
        bool active = false;
        bool by_reference = false;
        bool shareable = false;    ///< The peer may be offered part of the copy.
        bool offer_counts = false; ///< Our own half was copied, so the peer's follows on from it.
        Frame first;
        Segment target;
        Placement placement;
        std::uint64_t peer_address;
        std::uint32_t offered = 0; ///< The length of the part that is on offer.
    };

    enum class Step : std::uint8_t { advanced, blocked };

    // reliable_qp.cpp: the life of the link.
    void start(int fd, std::uint32_t events, std::weak_ptr<LinkEvents> listener);
    void arm() noexcept override;
    void on_event() noexcept override;
    [[nodiscard]] bool busy() const noexcept override;
    void on_attentive() noexcept override;
    void on_withdrawn(std::uint32_t key) noexcept override;
    void on_fed() noexcept override;
    Activity serve_fully(Pace pace, unsigned frame_limit = frames_per_serve) noexcept;
    void clear_way_for_goodbye() noexcept;
    Activity transmit() noexcept;
    void flush_stream(Pace pace, bool news) noexcept;
    bool send_control(Frame::Kind kind) noexcept;
    void end(transport::Ending ending, const char* explanation, bool own_fault = false) noexcept;
    void protocol_error() noexcept { end(transport::Ending::failed, "the peer broke the protocol"); }

    [[gnu::always_inline]] std::optional<std::uint32_t> send_frame(Frame frame, ConstBytes payload) noexcept {
        frame.accepted = accepted_;
        if (shm_)
            return shm_->send(frame, payload);
        const bool new_frame = !tcp_->mid_frame();
        const auto sent = tcp_->send(frame, payload);
        if (sent && new_frame)
            accepted_told_ = accepted_;
        return sent;
    }
    /// Ends a spell of sending. Only at a polling pace is anything left for later.
    [[gnu::always_inline]] void push_out(Pace pace, bool news) noexcept {
        if (shm_ && (pace != Pace::polling || !news))
            shm_->settle();
        else if (tcp_ && phase_ == Phase::running)
            flush_stream(pace, news);
    }
    [[nodiscard]] bool mid_frame() const { return tcp_ && tcp_->mid_frame(); }

    // requester.cpp: our own requests.
    [[nodiscard]] Frame frame_for(const Request& request) const noexcept;
    bool post_short(Request& request) noexcept;
    Step send_request() noexcept;
    Step start_request(Request& request) noexcept;
    Step continue_request(Request& request) noexcept;
    bool copy_directly(Request& request) noexcept;
    void note_sent(Request& request, Request::Route route) noexcept;
    Step doom() noexcept;
    /// Says whether the count was news. It may come by two ways, so an older one is no error.
    bool take_ack(std::uint32_t accepted) noexcept {
        return static_cast<std::int32_t>(accepted - acked_) > 0 && advance_ack(accepted);
    }
    bool advance_ack(std::uint32_t accepted) noexcept;
    void retire() noexcept;
    void rewind() noexcept;
    bool share_copy() noexcept;
    void begin_response() noexcept;
    void end_response() noexcept;
    void fail_request(std::uint32_t index, Status status) noexcept;
    void on_goodbye() noexcept;

    // responder.cpp: what the peer sends.
    unsigned next_batch() noexcept;
    bool take_short(ShmLink& link) noexcept;
    Activity receive_polled() noexcept;
    Activity receive(Pace pace, unsigned limit) noexcept;
    Step begin_frame(Pace pace) noexcept;
    Step begin_request(Pace pace) noexcept;
    Step lack_receive(Pace pace) noexcept;
    void begin_transfer(const Buffer& buffer, bool shareable) noexcept;
    void begin_fetch(Pace pace) noexcept;
    Key* check_target(std::uint32_t access, Pace pace) noexcept;
    Step read_payload() noexcept;
    Step copy_by_reference() noexcept;
    void end_transfer() noexcept;
    void accept(const Frame& first) noexcept;
    void fail_arrival() noexcept;
    void refuse(Status status, const char* explanation) noexcept;
    void fail_receive(Status status) noexcept;
    Step send_response() noexcept;
    [[nodiscard]] const std::byte* whole_payload() const { return shm_ ? shm_->payload() : tcp_->payload(); }

    std::unique_ptr<ShmLink> shm_;
    std::unique_ptr<TcpLink> tcp_;
    Phase phase_ = Phase::unconnected;
    /// Something waits to be sent or carried on with, so serving cannot be cut short.
    bool backlog_ = false;
    /// Polls to let pass before looking at the ring, and at the peer's count of accepted requests. Each look
    /// takes a cache line from a peer that is about to write it.
    std::uint16_t ring_holdoff_ = 0;
    std::uint16_t ack_holdoff_ = 0;
    bool caught_up_ = false;
    bool replies_expected_ = false; ///< Acknowledgements have been coming on the peer's own requests.

    // Our requests, by index: head_ <= next_ <= tail_. Those before next_ have been sent whole.
    SegmentRing<Request> requests_;
    std::uint32_t head_ = 0;
    std::uint32_t next_ = 0;
    std::uint32_t tail_ = 0;
    std::uint32_t next_offset_ = 0; ///< How much of next_ has been sent, or copied directly.
    bool next_started_ = false;     ///< Its first frame is out.
    bool paused_ = false;           ///< The peer is ignoring our requests.
    bool owes_restart_ = false;
    bool doomed_ = false; ///< next_ names memory that it may not use, and fails in its turn.
    std::uint32_t numbered_ = 0;
    std::uint32_t acked_ = 0;
    std::uint32_t fetches_ = 0;    ///< Reads and atomics that are sent and not complete.
    std::uint32_t references_ = 0; ///< Likewise, requests by reference.
    std::uint32_t responding_ = 0; ///< No request before this index awaits a response.
    bool response_begun_ = false;
    Placement response_;

    // The peer's requests.
    std::uint32_t accepted_ = 0;
    std::uint32_t accepted_told_ = 0;
    enum class Reading : std::uint8_t { header, undecided, payload } reading_ = Reading::header;
    bool ignoring_ = false; ///< Until the peer's restart.
    bool restart_allowed_ = false;
    bool owes_not_ready_ = false;
    bool owes_resume_ = false;
    bool frame_is_response_ = false; ///< Of the last one sent, which on TCP may be half out.
    Frame frame_{};
    std::uint32_t unread_ = 0;
    Placement* sink_ = nullptr; ///< Where the frame's payload goes; null discards it.
    std::uint32_t stalls_ = 0;
    std::uint32_t work_left_ = 0; ///< Bytes that may still be moved before the lock is released.
    Arrival arrival_;
    std::uint32_t response_head_ = 0;
    std::uint32_t response_tail_ = 0;
    std::uint32_t response_offset_ = 0;
    std::array<Response, max_responses> responses_;

    // TCP only.
    bool replying_ =
        false; ///< We have been answering requests with our own, which can carry the acknowledgement.
    bool armed_ = false;
    bool armed_for_output_ = false;
    std::uint32_t quiet_serves_ = 0;
    std::uint32_t flushed_ = 0; ///< The number of the last request that was handed to the socket.

    Frame goodbye_{.kind = Frame::Kind::goodbye};
    std::weak_ptr<LinkEvents> link_events_;
    transport::QpEvents& qp_events_;
};

} // namespace dapl::soft
