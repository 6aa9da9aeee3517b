// Every constant by which the soft provider is tuned. None is part of the wire format, so two peers may
// differ in any of them.
#pragma once

#include <chrono>
#include <cstdint>

namespace dapl::soft {

using Clock = std::chrono::steady_clock;

namespace tunable {

using namespace std::chrono_literals;

constexpr std::uint32_t kibibyte = 1024;

// ---- Who drives

/// How often the helper checks that the consumer still polls. Traffic can wait two ticks after it stops.
constexpr auto tick = 1ms;
/// The helper goes on ticking this long after it takes over, so a consumer that returns need not wake it.
constexpr auto grace_time = 8ms;
/// The polls after which the helper leaves the work to the consumer. They are a count because they are
/// evidence: a program that polls a few times and then spins on memory must not be relied on.
constexpr std::uint32_t least_polls_for_trust = 32;
constexpr std::uint32_t most_polls_for_trust = 4096;
/// The count grows by this factor whenever the helper finds traffic left waiting, and halves after this long.
constexpr std::uint32_t distrust_factor = 4;
constexpr auto distrust_half_life = 32ms;
/// The helper's time slice. A short one lets it pre-empt a spinning thread, from Linux 6.12 on.
constexpr auto helper_slice = 100us;
/// The longest time between two checks on a transfer that has stalled, or on a host that does not answer.
constexpr auto watchdog_period = 1s;

// ---- Polling

/// A poller reads the clock about this often. What was put off for a link that then stays quiet for a whole
/// period is flushed, so this is also about how long an acknowledgement waits for a reply to carry it.
constexpr auto review_period = 1us;
constexpr std::uint32_t most_polls_per_review = 128;
/// How often a polling thread asks epoll for resting sockets, and serves the links of its other queues.
constexpr auto look_around_period = 2us;
/// A quiet link rests after this long, unless its queue polls no more than a few. Polling a ring costs a few
/// nanoseconds, and polling a socket a system call.
constexpr auto ring_rest_time = 200us;
constexpr auto socket_rest_time = 20us;
constexpr unsigned rings_never_resting = 4;
constexpr unsigned sockets_never_resting = 1;
/// A link that has rested for milliseconds has left the caches, which costs its next message more than waking
/// it does. So a thread that has polled in vain this long prefetches one such link each time that it looks
/// around.
constexpr auto idle_time_before_warming = 8us;
constexpr std::size_t links_kept_warm = 128;
/// With more words of the ready set than this, only reviews scan them all.
constexpr std::uint32_t words_always_scanned = 16;
/// A thread that has polled in vain this long yields its core. If the yield takes long, another thread has
/// run, and the next one comes at once.
constexpr auto longest_time_to_yield = 16us;
constexpr auto slow_yield = 3us;
/// A poll counts for no more of that time than this. A program that polls more rarely is working in between.
constexpr auto longest_idle_poll = 500ns;

// ---- The protocol

/// The bytes moved in each direction before a queue pair's lock is released, and what any frame counts for.
constexpr std::uint32_t work_quantum = 1024 * kibibyte;
constexpr std::uint32_t frame_cost = kibibyte;
/// Frames taken before the consumer gets to see their completions.
constexpr unsigned frames_per_serve = 64;
constexpr unsigned datagrams_per_serve = 32;
/// While the consumer polls, a request that finds no receive waits this long for one before the peer is told.
constexpr auto receive_wait = 20us;
/// A message that has not advanced for this long gives its shared receive to a connection that needs one.
constexpr auto stalled_arrival_time = 1s;
/// How long the report of a connection's end waits for memory.
constexpr auto memory_wait = 1s;
/// How long a full stream is given to carry the reason for a refusal.
constexpr auto goodbye_wait = 100ms;

// ---- Shared memory

/// From this length on, one copy by the kernel beats two through the bulk pool.
constexpr std::uint32_t reference_length = 64 * kibibyte;
/// Below this length, two system calls cost more than two cores gain.
constexpr std::uint32_t shared_copy_length = 48 * kibibyte;
/// The most that one cross-memory copy moves, which bounds how long it keeps anyone waiting.
constexpr std::uint32_t largest_copy = 512 * kibibyte;
/// No copy stays in the kernel this long. Only one from a hung file system, or a faulty peer, seems to.
constexpr auto longest_copy_time = 5s;
/// A peer that has been inside a shared region this long is taken to be stopped there.
constexpr auto stopped_access_time = 10ms;
/// More messages than a doorbell's socket holds, which bounds the search there for a region's file.
constexpr unsigned most_doorbell_messages = 4096;
/// A payload up to this size is never split, and takes the short paths.
constexpr std::uint32_t single_frame = 4 * kibibyte;
/// A message up to this length goes in small pieces, so that the peer copies one out while we copy the next.
constexpr std::uint32_t pipelined_length = 64 * kibibyte;
constexpr std::uint32_t pipeline_piece = 8 * kibibyte;
/// A link can always have a few chunks of the bulk pool. It gets more only while few are in use altogether,
/// which keeps the pool's resident size small, and leaves chunks for others when peers are stopped.
constexpr std::uint32_t chunks_always_granted = 2;
constexpr std::uint32_t most_chunks_per_link = 32;
constexpr std::uint32_t chunks_freely_shared = 96;
/// How many slots ahead a streaming writer claims cache lines.
constexpr std::uint32_t write_ahead = 16;
/// Likewise, how many bytes ahead of a run of short writes into a shared region.
constexpr std::uint32_t region_write_ahead = 128;
/// How often a stream's reader asks what is new. Each time, the writer has to fetch one cache line back. So
/// the period grows with the writer's requests in flight, but is too short for it to run out of them.
constexpr auto look_period_per_request = 12ns;
constexpr auto shortest_look_period = 600ns;
constexpr auto longest_look_period = 1500ns;

// ---- TCP

constexpr std::uint32_t stream_buffer = 64 * kibibyte;
/// A payload up to this size is cheaper to copy than to give a system call of its own.
constexpr std::uint32_t buffered_payload = 16 * kibibyte;
/// Bounds how long a response or an acknowledgement waits behind a long message.
constexpr std::uint32_t largest_stream_payload = 1024 * kibibyte;
/// For some frames after a long one, the stream is read only a little ahead: enough for a tail, a header and
/// a short payload. Bytes that reach the buffer are copied twice.
constexpr std::uint32_t long_payload = 32 * kibibyte;
constexpr std::uint32_t frames_between_long = 16;
constexpr std::uint32_t short_read = 256;
/// With this many requests on their way, further short ones are corked to share a system call.
constexpr std::uint32_t cork_after = 4;
/// This many writes that nobody waits for may go unacknowledged until we reply or the link is quiet. It is
/// less than the above, so that they never make the peer cork.
constexpr std::uint32_t most_unacknowledged = 2;

// ---- GPU memory

/// A copy takes microseconds to start, whatever its size. Batches of this size hide that.
constexpr std::uint32_t upload_batch = 256 * kibibyte;
/// The first batch of a piece, for which the link has to wait.
constexpr std::uint32_t first_download = 64 * kibibyte;

// ---- Connecting

/// How long to wait before calling a local listener whose backlog is full again.
constexpr auto backlog_retry = 10ms;

} // namespace tunable
} // namespace dapl::soft
