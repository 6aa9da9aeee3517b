// The data path of a transport: plain functions that each provider defines. They are linked statically, so
// the core's calls are direct. They take no control mutex, allocate nothing, never throw and are not
// cancellation points.
#pragma once

#include <cstddef>
#include <cstdint>

namespace dapl::transport {

class Cq;
class Qp;
class Srq;
class Region;
class Window;

/// A piece of registered memory, laid out like DAT_LMR_TRIPLET and ibv_sge so that lists pass uncopied.
struct [[gnu::may_alias]] Segment {
    std::uint64_t address;
    std::uint32_t length;
    std::uint32_t key;
};

/// Numbered as verbs numbers them.
enum class Opcode : std::uint32_t {
    write = 0,
    write_immediate = 1,
    send = 2,
    read = 4,
    compare_swap = 5,
    fetch_add = 6,
    send_invalidate = 9,
};

/// The bits of SendRequest::flags, numbered as verbs numbers them.
namespace send_flag {
constexpr std::uint32_t fence = 1;     ///< Start only after earlier reads and atomics have completed.
constexpr std::uint32_t signalled = 2; ///< Complete on success too. A failure always completes.
constexpr std::uint32_t solicited = 4;
} // namespace send_flag

/// Where the datagrams for one peer go. The route stays valid as long as the protection domain of the queue
/// pair that resolved it.
struct DatagramPeer {
    void* route;
    std::uint32_t qp_number;
};

/// Each request and receive has one record, from its post until its completion has been taken. Its id is the
/// record's address. The core fills this many bytes, and the provider's extension follows them.
constexpr std::size_t core_record_size = 56;
enum class Direction : std::uint8_t { request, receive };
/// The size of that extension for work of up to this many segments: a multiple of eight, and perhaps zero.
std::size_t record_extension(Direction direction, int segments) noexcept;

/// The provider decides what to send inline. Segments may be none, and an empty one may hold garbage.
struct SendRequest {
    std::uint64_t id;
    Opcode opcode;
    std::uint32_t flags;
    const Segment* segments;
    std::uint32_t segment_count;
    std::uint32_t length;         ///< The sum over the segments.
    std::uint64_t remote_address; ///< Writes, reads and atomics.
    std::uint32_t remote_key;     ///< Those too, and the key that a send invalidates.
    std::uint32_t immediate;      ///< On verbs its bytes travel as they lie in memory, as OFED sends them.
    std::uint64_t compare_or_add;
    std::uint64_t swap;
};

/// The bits of an access mask. Local reading is always allowed.
namespace access {
constexpr std::uint32_t local_write = 1;
constexpr std::uint32_t remote_write = 2;
constexpr std::uint32_t remote_read = 4;
constexpr std::uint32_t remote_atomic = 8;
/// No right, but leave for the device to place the bytes of a transfer in any order.
constexpr std::uint32_t relaxed_ordering = 1U << 20U;
} // namespace access

/// Replaces whatever the window was bound to. A null region only unbinds.
struct BindRequest {
    std::uint64_t id;
    std::uint32_t flags;
    Window* window;
    Region* region;
    std::uint64_t address;
    std::uint64_t length;
    std::uint32_t access;
    bool was_bound; ///< False for a new window, and after an unbind or a peer's invalidation.
    /// How many requests the queue pair has had before this one, modulo 2^32, and how many of those are
    /// outstanding. They let a provider that needs more than one slot for a bind see whether it fits.
    std::uint32_t position;
    std::uint32_t outstanding;
};

/// Numbered as verbs numbers them; other verbs statuses may appear, and mean a transport error.
enum class Status : std::uint32_t {
    success = 0,
    local_length = 1,
    local_qp = 2,
    local_protection = 4,
    flushed = 5,
    bind_failed = 6,
    bad_response = 7,
    local_access = 8,
    remote_invalid_request = 9,
    remote_access = 10,
    remote_operation = 11,
    retries_exceeded = 12,
    receiver_not_ready = 13,
};

/// It lives in registers, between the provider's record or ibv_wc and the consumer's event. After a failure
/// only `id`, `status` and `qp_number` are valid.
struct Completion {
    static constexpr std::uint32_t has_immediate = 2; ///< A write with immediate took this receive.
    /// On a connected queue pair, either bit says that the send invalidated the key in `value`. The first is
    /// that of verbs, and the second the kernel's, which software drivers pass on untranslated.
    static constexpr std::uint32_t has_invalidated = 8 | 4;

    /// Zero for a request that the provider made for itself, which may complete only by failing.
    std::uint64_t id;
    Status status;
    std::uint32_t flags;
    std::uint32_t length;    ///< Receives only. A datagram's includes the 40 bytes before it.
    std::uint32_t value;     ///< The immediate, or the invalidated key.
    std::uint32_t qp_number; ///< Receives only.
};

// Each post returns 0 or an errno value: ENOMEM for a full queue, and ENOTCONN from a queue pair that has
// failed and takes no more work, which the core then flushes itself. The core serialises the posts to one
// queue and checks the depth and the number of segments. It posts receives from creation and requests once
// established (on a datagram queue pair from creation too), until it stops the queue pair.

int post_send(Qp& qp, const SendRequest& request) noexcept;
int post_datagram(Qp& qp, const SendRequest& request, const DatagramPeer& peer) noexcept;
/// Gives the window's new key at once. Later requests wait for the bind. The core signals every bind, keeps
/// the old and the new region until it has completed, and destroys the window if it did not succeed.
int post_bind(Qp& qp, const BindRequest& request, std::uint32_t& key) noexcept;
/// Posts a signalled request that the peer's consumer never sees. It may exceed the depth by one. It
/// may also follow Qp::stop, and then completes as flushed after every request that did not succeed.
int post_marker(Qp& qp, std::uint64_t id) noexcept;
int post_receive(Qp& qp, std::uint64_t id, const Segment* segments, std::uint32_t count) noexcept;
int post_receive(Srq& srq, std::uint64_t id, const Segment* segments, std::uint32_t count) noexcept;

// A poll gathers a batch of completions, those of each queue in order, and the core then takes them one by
// one. It serialises these calls with every other use of the Cq.

enum class Polled : std::uint8_t {
    nothing,
    nothing_for_long, ///< The thread should call give_way (courtesy.hpp) once it holds no lock.
    all,              ///< The batch has all that was ready.
    part,
};
enum class Wanted : bool { one, all };
/// Needs the last batch to be used up. A caller that wants all polls again after a `part`, so a provider that
/// copies in its polls never answers it with that.
Polled poll(Cq& cq, Wanted wanted) noexcept;
bool has_completion(const Cq& cq) noexcept;
Completion oldest_completion(const Cq& cq) noexcept;
/// Afterwards the provider no longer touches that completion's record.
void pop_completion(Cq& cq) noexcept;

} // namespace dapl::transport
