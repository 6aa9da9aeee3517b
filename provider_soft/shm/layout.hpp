// The memory that the two ends of a shared-memory link map. Any change here needs a new `shared_layout`.
//
// The peer can write anything here at any time, so a value is copied out before it is checked, and nothing
// in it is a lock.
#pragma once

#include "provider_soft/progress/ready_set.hpp"
#include "provider_soft/wire.hpp"

namespace dapl::soft {

/// It is part of the name of a listener's Unix socket, so a peer with another layout finds none and uses TCP.
constexpr unsigned shared_layout = 2;

using SharedWord = std::atomic<std::uint32_t>;
using SharedLong = std::atomic<std::uint64_t>;

/// What an adapter shares with all its peers on this host.
struct AdapterLayout {
    static constexpr std::uint32_t chunk_size = 16 * 1024;
    static constexpr std::uint32_t chunk_count = 1024;

    ReadySet ready;
    /// The bulk pool, for payloads that this adapter sends.
    alignas(4096) std::array<std::byte, std::size_t{chunk_size} * chunk_count> pool;
};

/// One frame.
struct alignas(line_pair) RingSlot {
    /// From the low end: the kind, the flags and a 16-bit stamp. Storing it publishes the slot.
    SharedWord start;
    SharedWord size;
    SharedWord accepted;
    SharedWord length;
    SharedLong address;
    SharedWord key;
    SharedWord immediate;
    /// A short payload, or else where the payload lies in the sender's bulk pool, as a 32-bit offset.
    std::array<std::byte, short_payload> payload;
};
static_assert(sizeof(RingSlot) == line_pair);

/// A region that the peer has used before and may now reach by cross-memory attach. Odd versions are torn.
struct Grant {
    SharedLong version;
    SharedWord key;
    SharedWord access;
    SharedLong base;
    SharedLong length;
};

/// What one end says about itself.
struct LinkEnd {
    /// How far it has read the peer's ring.
    struct alignas(line_pair) {
        SharedWord accepted;
        SharedWord slots_taken;
    } progress;

    /// How many frames it has put in its own ring. The peer reads this only while they come as a stream.
    alignas(line_pair) SharedWord slots_sent;

    struct alignas(line_pair) {
        SharedWord ready_index; ///< Its bit in its adapter's ready set.
        SharedWord closed;      ///< It reads no more frames, and the peer may not enter its shared regions.
        SharedWord allows_copy; ///< Its memory may be reached by cross-memory attach.
        SharedWord can_copy;    ///< It has proved that it can reach the peer's.
        SharedLong mapped_at;   ///< Where it has mapped this layout.
        SharedWord broken;      ///< These four are the fields of its goodbye.
        SharedWord failed_request;
        SharedWord failed_status;
        SharedWord violation;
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

    /// What it is doing in the peer's memory.
    struct alignas(line_pair) Access {
        /// In a shared region: its number plus one in the top byte, and the offset below. Zero if in none.
        SharedLong region;
        /// By cross-memory attach: a new number for each copy, which is odd while the copy runs. The kernel
        /// repeats it in `entered` as the first step of the copy, and in `left` as the last.
        SharedWord copy;
        SharedWord entered;
        SharedWord left;
        SharedWord key; ///< That of the grant, or zero.
    } access;

    std::array<Grant, 32> grants;
};

/// What the two ends of one link share. One more page follows it: the gate of cross_memory.hpp.
struct LinkLayout {
    static constexpr std::uint32_t slot_count = 256;
    /// The slot of a frame. Within each 4 KiB these are the triangular numbers, which visit every slot at no
    /// regular stride. Otherwise the reader's processor would fetch ahead, and take the lines that the writer
    /// has claimed.
    static constexpr std::uint32_t place_of(std::uint32_t frame) { return places[frame % slot_count]; }
    static constexpr auto places = [] {
        constexpr std::uint32_t group = 4096 / sizeof(RingSlot);
        std::array<std::uint8_t, slot_count> all{};
        for (std::uint32_t frame = 0; frame < slot_count; ++frame) {
            const std::uint32_t step = frame % group;
            all[frame] = static_cast<std::uint8_t>(frame - step + step * (step + 1) / 2 % group);
        }
        return all;
    }();

    /// Each index is the end that sends: 0 connected, 1 accepted.
    std::array<LinkEnd, 2> ends;
    SharedLong nonce;
    alignas(4096) std::array<std::array<RingSlot, slot_count>, 2> rings;
};

} // namespace dapl::soft
