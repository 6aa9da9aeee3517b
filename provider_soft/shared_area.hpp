// The memory that the two ends of a shared-memory link map. It is part of the wire format.
//
// The peer can write anything here at any time, so a value is copied out before it is checked, and nothing
// in it is a lock.
#pragma once

#include "provider_soft/wire.hpp"

#include <atomic>

namespace dapl::soft {

/// Two cache lines, since processors fetch them in pairs.
constexpr std::size_t line_pair = 128;

using SharedWord = std::atomic<std::uint32_t>;
using SharedLong = std::atomic<std::uint64_t>;

/// One frame. A short payload follows its header; a longer one lies in the bulk ring.
struct alignas(line_pair) Slot {
    SharedWord
        start; ///< From the low end: the kind, the flags and a 16-bit stamp. Storing it publishes the slot.
    SharedWord size;
    SharedWord accepted;
    SharedWord length;
    SharedLong address;
    SharedWord key;
    SharedWord immediate;
    std::array<std::byte, short_payload> payload;
};
static_assert(sizeof(Slot) == line_pair);

/// A region that the peer has used before and may now copy to or from by itself. Odd versions are torn.
struct Grant {
    SharedLong version;
    SharedWord key;
    SharedWord access;
    SharedLong base;
    SharedLong length;
};

/// What one end says about itself.
struct Side {
    /// How many slots it has filled. Only a hint: the stamps decide.
    alignas(line_pair) SharedWord slots_sent;

    /// How far it has read the peer's rings.
    struct alignas(line_pair) {
        SharedWord accepted;
        SharedWord slots_taken;
        SharedWord bulk_taken;
    } progress;

    struct alignas(line_pair) {
        SharedWord asleep;      ///< It wants a byte on the socket. The peer clears this as it sends one.
        SharedWord absent;      ///< Its consumer does not poll, so copying directly beats the ring.
        SharedWord allows_copy; ///< Its memory may be reached by cross-memory attach, until it stops.
        SharedWord can_copy;    ///< It has proved that it can reach the peer's.
        SharedLong mapped_at;   ///< Where it has mapped this area, for the peer's proof.
        SharedWord broken;      ///< These three are the fields of its goodbye.
        SharedWord failed_request;
        SharedWord failed_status;
    } status;

    /// Half of a large copy, which the peer may take over if it is polling.
    struct alignas(line_pair) Offer {
        enum State : std::uint32_t { none, open, taken, done };
        SharedWord state;
        SharedWord request;
        SharedWord offset;
        SharedWord length;
        SharedLong address;
    } offer;

    /// The copy that it is making in the peer's memory. The kernel reads the remote ranges from here, so
    /// the peer can empty them while this end is stopped just before the system call.
    struct alignas(line_pair) Copy {
        struct Range {
            std::atomic<std::uintptr_t> address;
            std::atomic<std::size_t> length;
        };
        SharedWord running;
        SharedWord key; ///< That of the grant, or zero.
        std::array<Range, 2> ranges;
    } copy;

    std::array<Grant, 32> grants;
};

struct SharedArea {
    static constexpr std::uint32_t slot_count = 256;
    static constexpr std::uint32_t bulk_size = 512 * 1024;
    static constexpr std::uint32_t largest_payload = 32 * 1024;

    /// Each index is the end that writes: 0 connected, 1 accepted.
    std::array<Side, 2> sides;
    SharedLong nonce;
    alignas(4096) std::array<std::array<Slot, slot_count>, 2> slots;
    std::array<std::array<std::byte, bulk_size>, 2> bulk;
};

} // namespace dapl::soft
