// A link between hosts: frames on a TCP stream. Short ones are gathered in buffers, and long payloads pass
// straight between the socket and registered memory.
#pragma once

#include "dapl/transport/own_socket.hpp"
#include "provider_soft/keys.hpp"

#include <chrono>
#include <memory>

namespace dapl::soft {

class TcpLink {
public:
    /// The connection fails when the remote host has been silent for `silence_limit`.
    TcpLink(UniqueFd socket, std::chrono::milliseconds silence_limit);

    [[nodiscard]] int fd() const { return socket_.get(); }

    /// Takes a frame and some of its payload, and gives how much; nothing if there is no room. A short frame
    /// waits for `flush`. While `mid_frame`, the header is ignored and the payload continues the last frame.
    std::optional<std::uint32_t> send(Frame frame, ConstBytes payload) noexcept;
    [[nodiscard]] bool mid_frame() const { return owed_ != 0; }
    [[nodiscard]] bool has_unsent() const { return out_start_ != out_end_; }
    void flush() noexcept;
    /// Whether anything waits for room: in the buffer, in a frame that is half out, or with a caller who was
    /// refused.
    [[nodiscard]] bool blocked() const { return blocked_ || refused_ || mid_frame(); }
    /// The caller is about to offer again whatever it still has.
    void forget_refusal() { refused_ = false; }

    /// Lets the calls below read the socket again, until it runs dry.
    void expect_input(bool possible) { may_read_ = possible; }
    /// Begins the next frame. The end of the stream comes as a goodbye.
    bool next_frame(Frame& frame) noexcept;
    /// The rest of the frame's payload if all of it is here, as a short one always is; else null.
    [[nodiscard]] const std::byte* payload() const {
        return unread_ <= buffered() ? &in_[in_start_] : nullptr;
    }
    /// Reads some of the payload; zero if none has arrived.
    std::size_t read(Bytes into) noexcept;
    /// Skips what is left of the payload, which is all here.
    void end_frame() noexcept { in_start_ += std::exchange(unread_, 0); }

    [[nodiscard]] bool ended() const { return ended_; }
    /// The goodbye for a stream that has ended without one.
    [[nodiscard]] Frame last_words() const noexcept;
    void close(const Frame& goodbye) noexcept;

private:
    static constexpr std::uint32_t buffer_size = 64 * 1024;

    [[nodiscard]] std::uint32_t buffered() const { return in_end_ - in_start_; }
    /// Sends what is buffered and then `payload`, and gives how much of the payload went.
    std::size_t write_out(ConstBytes payload) noexcept;
    /// Reads into `direct` and then into the buffer, and gives how much went into the first.
    std::size_t read_in(Bytes direct) noexcept;
    void note_error(int error) noexcept;

    transport::OwnSocket socket_;
    std::unique_ptr<std::byte[]> out_;
    std::unique_ptr<std::byte[]> in_;
    std::uint32_t out_start_ = 0;
    std::uint32_t out_end_ = 0;
    std::uint32_t owed_ = 0;
    std::uint32_t in_start_ = 0;
    std::uint32_t in_end_ = 0;
    std::uint32_t unread_ = 0; ///< Of the present frame's payload.
    std::uint32_t last_accepted_ = 0;
    /// Counts down the short payloads since a long one. Until then, the next is best kept out of the buffer.
    std::uint32_t long_frames_ = 0;
    bool may_read_ = true;
    bool blocked_ = false;
    bool refused_ = false;
    bool ended_ = false;
    bool failed_ = false; ///< By anything but the peer's closing.
};

} // namespace dapl::soft
