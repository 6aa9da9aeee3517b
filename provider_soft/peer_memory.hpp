// Copying straight between two processes with cross-memory attach, and keeping the peer out again.
#pragma once

#include "provider_soft/keys.hpp"
#include "provider_soft/shared_area.hpp"

#include <sys/types.h>
#include <utility>

namespace dapl::soft {

enum class Direction { to_peer, from_peer };

enum class Copied {
    all,
    refused, ///< The peer has withdrawn the memory.
    denied,  ///< The system no longer allows such copies, or the peer's first thread has ended.
    faulted, ///< Part of the memory, here or there, is not mapped.
};

class PeerMemory {
public:
    /// The most that one copy moves, which bounds how long it keeps anyone waiting.
    static constexpr std::uint32_t largest_copy = 512 * 1024;

    PeerMemory(SharedArea& area, unsigned end, pid_t peer, bool allowed);

    /// Finds out whether the peer's memory can be reached. The peer has mapped the area.
    void probe() noexcept;

    [[nodiscard]] bool can_copy() const { return can_copy_; }
    [[nodiscard]] bool peer_can_copy() const {
        return allowed_ && theirs_.status.can_copy.load(std::memory_order_relaxed) != 0;
    }
    [[nodiscard]] bool peer_is_absent() const {
        return theirs_.status.absent.load(std::memory_order_relaxed) != 0;
    }
    void set_absent(bool absent) {
        if (std::exchange(absent_, absent) != absent)
            mine_.status.absent.store(absent ? 1 : 0, std::memory_order_relaxed);
    }

    /// Copies memory that the peer has named in a request or an offer.
    Copied copy(Direction direction, Bytes local, std::uint64_t remote) noexcept;
    /// Copies `local`, which lies `offset` into the message for `target`, if a grant covers all of the
    /// target.
    Copied copy_granted(Direction direction, Bytes local, const Segment& target,
                        std::uint32_t offset) noexcept;

    void grant(Key& key) noexcept;
    /// Takes a grant back. When this returns, the peer is not copying by it and cannot start.
    void withdraw(std::uint32_t key) noexcept;
    /// The same for all of this process's memory, for good.
    void shut_out() noexcept;

    Side::Offer& my_offer() { return mine_.offer; }
    Side::Offer& their_offer() { return theirs_.offer; }

private:
    template <class StillValid>
    Copied guarded_copy(Direction direction, Bytes local, std::uint64_t remote, std::size_t tail,
                        std::uint32_t key, const StillValid& still_valid) noexcept;
    void wait_for_copy(std::optional<std::uint32_t> key) noexcept;

    SharedArea& area_;
    Side& mine_;
    Side& theirs_;
    pid_t peer_;
    bool allowed_;
    bool can_copy_ = false;
    bool absent_ = false;
    bool emptied_ = false;
    /// Our own record of the grants, since the peer can scribble on the shared one.
    std::array<std::uint32_t, std::tuple_size_v<decltype(Side::grants)>> granted_{};
};

} // namespace dapl::soft
