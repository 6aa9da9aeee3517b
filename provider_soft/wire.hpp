// What soft peers say to each other. docs/soft.md describes the protocol; any change here needs a new
// version.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace dapl::soft {

constexpr std::uint16_t wire_version = 1;
/// "DAPLSOFT" on a little-endian host. Numbers travel in host order, so one of the other order is refused.
constexpr std::uint64_t wire_magic = 0x54464F534C504144;

constexpr std::uint32_t max_private_data = 256;
constexpr std::uint32_t max_segments = 32;
/// Reads and atomics whose response is still owed, in each direction of a connection.
constexpr std::uint32_t max_responses = 64;
constexpr std::uint32_t datagram_mtu = 4096;

/// A handshake message, followed by `data_size` bytes of private data.
struct Greeting {
    enum class Kind : std::uint8_t { request = 1, accept, reject, refuse, ready, wrong_version };

    /// These first fields keep their place in every version, so that a mismatch can be told and answered.
    std::uint64_t magic = wire_magic;
    std::uint16_t version = wire_version;
    Kind kind = Kind::request;
    std::uint8_t datagram = 0;
    std::uint16_t data_size = 0;
    std::uint16_t family = 0; ///< The sender's adapter address: 4 or 6.
    std::uint16_t port = 0;   ///< How the connection is known there, or its datagram port.
    std::uint16_t reserved = 0;
    std::uint32_t qp_number = 0;
    std::uint64_t qualifier = 0;
    std::array<std::uint8_t, 16> address{};
};
static_assert(sizeof(Greeting) == 48);

/// How long a handshake message is known to be from its start; zero if it is not one of ours. For another
/// version this is just the part that all versions share.
std::size_t measure_greeting(std::span<const std::byte> so_far);

struct Message {
    Greeting greeting;
    std::span<const std::byte> data;
};

/// Reads a complete message. One of another version comes back with only its magic and version.
std::optional<Message> parse_greeting(std::span<const std::byte> bytes);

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
        goodbye,   ///< The end. `immediate` is 1 after a failure; request `length` failed with the status
                   ///< `key`.
    };
    static constexpr std::uint8_t solicited = 1;
    static constexpr std::uint8_t by_reference = 2; ///< The payload is a Reference.
    /// These bits say how many of the sender's requests are unacknowledged, in whole eights. One with any is
    /// streaming rather than waiting for a reply.
    static constexpr std::uint8_t streaming = 0xF8;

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

/// A payload up to this size reaches the receiver together with its header.
constexpr std::uint32_t short_payload = 96;

/// The last bytes of a message, which become visible after all the others.
using Tail = std::array<std::byte, 8>;

/// Stands for a large payload that the responder copies straight between the two processes.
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
    std::uint32_t qp_number = 0; ///< The receiver's, which is random: strays are dropped.
};

} // namespace dapl::soft
