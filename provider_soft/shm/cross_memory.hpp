// Copying straight between two processes with cross-memory attach, and keeping the peer out again.
//
// A peer can be stopped for any time between deciding on a copy and making it, so it cannot be waited for.
// Instead the kernel does the last check. Each copy is a list of ranges, which the kernel takes in order and
// abandons at the first that fails: the word `entered`, a byte of the gate, the data, and the word `left`.
// The gate is a page that its owner can make inaccessible. Once it has, a copy that has not stored `entered`
// will touch no data, and one that has is inside the kernel, where no signal stops it, until it stores
// `left`.
#pragma once

#include "provider_soft/memory/keys.hpp"
#include "provider_soft/shm/segments.hpp"

namespace dapl::soft {

enum class Direction { to_peer, from_peer };

/// A copy gives false if the peer or the system has refused it. The ring may still carry the data.
///
/// Thread safety: it needs the lock of the link's queue pair.
class CrossMemory {
public:
    /// Finds out whether the peer's memory can be reached, if `allowed`. The peer has mapped the segment.
    CrossMemory(const LinkSegment& segment, pid_t peer, bool allowed);
    /// Tells the peer whether it may try. This comes before the link is up.
    static void announce(const LinkSegment& segment, pid_t peer, bool allowed);

    [[nodiscard]] bool can_copy() const { return can_copy_; }
    [[nodiscard]] bool peer_can_copy() const {
        return allowed_ && theirs_.status.can_copy.load(std::memory_order_relaxed) != 0;
    }

    /// Copies from memory that the peer has named in a request.
    bool fetch(Bytes local, std::uint64_t remote) noexcept;
    /// Whether `copy_granted` is likely to work.
    [[nodiscard]] bool is_granted(const Segment& target, std::uint32_t access) const noexcept;
    /// Copies `local`, which lies `offset` into the message for `target`, if a grant covers all the target.
    bool copy_granted(Direction direction, Bytes local, const Segment& target, std::uint32_t offset) noexcept;

    /// Lets the peer copy by a key without asking.
    void grant(std::uint32_t key, const Permission& permission) noexcept;
    /// Takes that back. Says whether the peer may be in the middle of such a copy.
    [[nodiscard]] bool revoke(std::uint32_t key) noexcept;
    void revoke_all() noexcept;
    /// No copy of the peer's begins from now on. One may be running until `peer_is_out`, for as long as the
    /// kernel takes to page its memory in.
    void shut_out() noexcept;
    [[nodiscard]] bool peer_is_out() const noexcept;

private:
    struct Request {
        Direction direction;
        Bytes local;
        std::uint64_t remote;
        std::size_t tail = 0; ///< This much at the end goes last.
        std::uint32_t key = 0;
    };

    template <class StillGranted>
    bool guarded_copy(const Request& request, const StillGranted& still_granted) noexcept;
    long call_kernel(const Request& request) noexcept;

    LinkLayout& layout_;
    LinkEnd& mine_;
    LinkEnd& theirs_;
    const std::uint64_t peer_layout_; ///< Where the peer has it.
    const pid_t peer_;
    std::uint32_t copies_ = 0;
    bool allowed_;
    bool can_copy_;
    /// The copy that was running when the peer was shut out, or zero; and whether the gate closed on it.
    std::uint32_t last_copy_ = 0;
    bool gate_closed_ = false;
    std::uint32_t failed_key_ = 0; ///< A direct copy by this key has failed, so the peer finds out why.
    /// Our own record of the grants, since the peer can scribble on the shared one.
    std::array<std::uint32_t, std::tuple_size_v<decltype(LinkEnd::grants)>> granted_{};
};

} // namespace dapl::soft
