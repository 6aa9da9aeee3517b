// A link between hosts: frames on a TCP stream. Short ones are gathered in buffers, and long payloads pass
// straight between the socket and registered memory.
#pragma once

#include "dapl/transport/own_socket.hpp"
#include "provider_soft/progress/served.hpp"
#include "provider_soft/tcp/stream_buffer.hpp"
#include "provider_soft/wire.hpp"

#include <optional>

namespace dapl::soft {

/// rc/session.hpp says what a link must offer.
///
/// Two things are corked, and only while the consumer polls. Short requests wait in our buffer while others
/// are on their way. An acknowledgement waits in the kernel while the consumer is likely to reply, so that it
/// shares a packet with the reply, and still goes out if the process ends first.
///
/// Thread safety: it is made and destroyed under the control mutex, and needs the lock of its queue pair.
class TcpLink {
public:
    static constexpr bool shares_memory = false;

    struct Setup {
        SpareBuffers& spares; ///< First, since getting them may throw, and nothing is owned yet then.
        UniqueFd socket;
        std::chrono::milliseconds silence_limit;
    };

    explicit TcpLink(Setup setup);

    [[nodiscard]] int socket() const { return socket_.get(); }
    [[nodiscard]] static int doorbell() { return -1; }

    // ---- Sending

    /// While `mid_frame`, the header is ignored and the payload continues the last frame.
    std::optional<std::uint32_t> send(Frame frame, ConstBytes payload) noexcept;
    [[nodiscard]] bool mid_frame() const { return owed_ != 0; }
    void flush(Pace pace, std::uint32_t in_flight) noexcept;
    [[nodiscard]] bool has_unsent() const { return out_.size() != 0 || mid_frame(); }
    /// Whether something waits for room in the socket.
    [[nodiscard]] bool awaits_room() const { return full_ || refused_ || mid_frame(); }
    [[nodiscard]] static bool owes_doorbell() { return false; }
    /// Whether anything has been put off, or is waiting for room.
    [[nodiscard]] bool has_deferred(std::uint32_t accepted) const {
        return has_unsent() || corked_in_kernel_ || !is_settled(accepted) || in_.size() != 0;
    }

    // ---- Receiving

    /// The calls below may read the socket again until it runs dry, and what was refused is offered again.
    void begin_serving(Pace pace) {
        if (pace == Pace::by_helper && (corked_in_kernel_ || (buffered_requests_ != 0 && !full_)) &&
            Clock::now() - std::max(corked_at_, burst_time_) > tunable::stale_cork)
            uncorked_writes_left_ = tunable::writes_after_stale_cork;
        may_read_ = true;
        refused_ = false;
        if (in_burst_) {
            polls_promptly_ = Clock::now() - burst_time_ < tunable::prompt_poll;
            in_burst_ = has_unsent();
        }
    }
    bool next_frame(Frame& frame) noexcept;
    /// The rest of the frame's payload if all of it is here, as a short one always is; else null.
    [[nodiscard]] const std::byte* payload() const { return unread_ <= in_.size() ? in_.data() : nullptr; }
    std::size_t read(Bytes into) noexcept;
    std::size_t skip(std::size_t size) noexcept;
    /// Skips what is left of the payload, which is all here.
    void end_frame() noexcept { in_.remove(std::exchange(unread_, 0)); }
    /// A request with these flags has been carried out, and has brought the count to this.
    void note_accepted(std::uint8_t flags, std::uint32_t accepted) {
        unawaited_ += (flags & Frame::unawaited) != 0 ? 1 : 0;
        if ((flags & Frame::lazy) != 0 && is_settled(accepted - 1) &&
            accepted - written_.all <= tunable::most_unacknowledged)
            lazy_until_ = accepted;
    }
    /// A request has crossed ours, so the peer waits for its acknowledgement and not for a reply.
    void note_crossing() { takes_turns_ = false; }
    [[nodiscard]] bool is_lazy() const { return lazy_until_ != written_.all; }
    /// The count is owed now, also for lazy sends.
    void end_laziness() { lazy_until_ = written_.all; }
    void acknowledge(std::uint32_t accepted, Pace pace) noexcept;
    /// Whether that count has yet to leave this host, and still can.
    [[nodiscard]] bool owes_acknowledgement(std::uint32_t accepted) const noexcept;

    // ---- Resting and ending

    /// Whether the peer last sent from this core.
    [[nodiscard]] bool peer_shares_core() const noexcept { return shares_core_; }
    static void on_rest() {}
    static void on_wake() {}
    [[nodiscard]] std::uint32_t awaited_events() const noexcept;
    /// Whether anything has been sent since `check_host` last found all of it acknowledged.
    [[nodiscard]] bool awaits_host() const { return awaits_host_; }
    /// Ends the link if the remote host has stopped answering. The kernel does so only for an idle one.
    void check_host() noexcept;
    [[nodiscard]] bool ended() const { return ended_; }
    /// Whether it has ended because the kernel could not reach a buffer of ours.
    [[nodiscard]] bool faulted() const { return faulted_; }
    [[nodiscard]] Frame final_frame() const noexcept;
    [[nodiscard]] static bool peer_has_left() { return true; }
    void close(const Frame& goodbye) noexcept;
    /// Discards the input.
    [[nodiscard]] bool drained() noexcept;

private:
    /// Whether the peer needs no frame to tell it this count.
    [[nodiscard]] bool is_settled(std::uint32_t accepted) const {
        return accepted == written_.all || accepted == lazy_until_;
    }
    [[nodiscard]] bool may_cork(Pace pace) const {
        return pace == Pace::polling && uncorked_writes_left_ == 0;
    }
    /// Sends what is buffered and then `payload`, and gives how much of the payload went.
    std::size_t write_out(ConstBytes payload, int flags = 0) noexcept;
    /// Reads into `direct` and then into the buffer, and gives how much went into the first.
    std::size_t read_in(Bytes direct) noexcept;
    void note_error(int error) noexcept;
    void note_peer_core() noexcept;
    [[nodiscard]] bool peer_took_one_turn(std::uint32_t accepted) const;

    transport::OwnSocket socket_;
    const std::chrono::milliseconds silence_limit_;
    const bool within_host_;

    StreamBuffer out_;
    std::uint32_t owed_ = 0; ///< Of the payload of a frame that is half out.
    std::uint32_t buffered_requests_ = 0;
    bool buffered_others_ = false; ///< Frames that are never corked.
    bool full_ = false;            ///< The socket did not take all of the last write.
    bool refused_ = false;         ///< A frame found no room.
    bool corked_in_kernel_ = false;
    Clock::time_point corked_at_;
    std::uint32_t uncorked_writes_left_ = 0;
    /// Requests have been posted behind many others since the last poll, the latest batch at this time.
    bool in_burst_ = false;
    Clock::time_point burst_time_;
    bool polls_promptly_ = false;
    std::uint64_t bytes_written_ = 0;
    std::uint64_t count_written_at_ = 0; ///< Where in the stream the last new count ends, at the latest.
    bool awaits_host_ = true;            ///< At first, for the last message of the handshake.
    /// The peer's requests that have been carried out: all, and those whose acknowledgement it waits for.
    struct Count {
        std::uint32_t all = 0;
        std::uint32_t awaited = 0;
    };
    std::uint32_t unawaited_ = 0;
    std::uint32_t lazy_until_ = 0; ///< Up to this count, only lazy sends have followed the written one.
    Count framed_;                 ///< The count in the last frame.
    Count written_;                ///< The count that was last given to the kernel.
    Count at_post_;                ///< The count in our last request.
    bool takes_turns_ = false;     ///< That request followed one turn of the peer's.

    StreamBuffer in_;
    std::uint32_t unread_ = 0; ///< Of the present frame's payload.
    std::uint32_t peer_accepted_ = 0;
    bool may_read_ = true;
    bool silent_since_dry_ = false; ///< Nothing has been written since a read found nothing.
    bool shares_core_ = false;
    std::uint8_t awaited_reads_ = 0;
    bool ended_ = false;
    bool failed_ = false; ///< By anything but the peer's closing.
    bool faulted_ = false;
};

} // namespace dapl::soft
