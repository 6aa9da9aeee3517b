// What soft peers say to each other once connected. docs/soft.md describes the protocol. A change that a
// released peer would misread needs a new version.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace dapl::soft {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

constexpr std::uint16_t wire_version = 2;

constexpr std::uint32_t max_segments = 32;
/// Reads and atomics whose response is still owed, in each direction of a connection.
constexpr std::uint32_t max_responses = 64;
constexpr std::uint32_t datagram_mtu = 4096;

/// Why an access to memory was refused.
enum class Violation : std::uint8_t { none, key, bounds, write_right, read_right, atomic_right };

/// The header of everything on an established link. `size` bytes of payload follow it.
struct Frame {
    enum class Kind : std::uint8_t {
        // Requests, numbered from one in each direction by their order.
        send = 1,
        send_invalidate,
        write,
        write_immediate,
        read,
        fetch_add,
        compare_swap,
        more,      ///< Further payload of the last request.
        response,  ///< Data for the oldest read or atomic that lacks some.
        ack,       ///< Only `accepted`.
        not_ready, ///< A request found no receive. Requests are ignored until `restart`.
        resume,    ///< A receive is there now.
        restart,   ///< The requests after `accepted` follow again.
        /// The end. `immediate` is 1 after a failure. Request `length` failed with the status `key`, and
        /// `address` is its Violation.
        goodbye,
    };
    static constexpr std::uint8_t solicited = 1;
    static constexpr std::uint8_t by_reference = 2; ///< The payload is a Reference.
    /// A write that completes on neither side, so that nobody waits for its acknowledgement.
    static constexpr std::uint8_t unawaited = 4;
    /// A send whose acknowledgement may wait for the next frame the other way, or for the watchdog.
    static constexpr std::uint8_t lazy = 8;

    [[nodiscard]] bool is_request() const { return kind >= Kind::send && kind <= Kind::compare_swap; }

    Kind kind;
    std::uint8_t flags;
    std::uint16_t reserved;
    std::uint32_t size;
    std::uint32_t accepted; ///< How many of the peer's requests have been carried out.
    std::uint32_t length;   ///< Of the whole message.
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t immediate;
};
static_assert(sizeof(Frame) == 32);

/// Whether the address, the key and the immediate data of a frame of this kind can mean anything.
constexpr bool has_target(Frame::Kind kind) {
    return kind > Frame::Kind::send && kind <= Frame::Kind::compare_swap;
}

/// A payload up to this size reaches the receiver together with its header, and is copied without a call.
constexpr std::uint32_t short_payload = 96;

/// The last bytes of a message, which become visible after all the others.
using Tail = std::array<std::byte, 8>;

/// Stands for the payload of a long send or write, which the responder copies from the requester's process.
struct Reference {
    std::uint64_t address;
    Tail tail;
};

struct AtomicOperands {
    std::uint64_t compare_or_add;
    std::uint64_t swap;
};

/// The start of a UDP datagram.
struct DatagramHeader {
    std::uint16_t version = wire_version;
    std::uint16_t flags = 0;
    std::uint32_t qp_number = 0; ///< The receiver's.
    std::uint64_t token = 0;     ///< The receiver's secret, which only a handshake tells.
};

template <class Plain>
ConstBytes bytes_of(const Plain& value) {
    return std::as_bytes(std::span(&value, 1));
}

} // namespace dapl::soft
