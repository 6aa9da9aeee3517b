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

// ---- The helper

/// How often the helper looks for waiting traffic, which it serves at the second look. A look costs a busy
/// core some microseconds. DAPL_SOFT_TICK_MS replaces this.
constexpr auto tick = 4ms;
/// After this many ticks without use the links rest and the ticks stop, so that an idle process uses no CPU.
constexpr int quiet_ticks = 32;
/// Once the helper has served one link this often, and the program has not been seen waiting, it wakes for
/// each message. That ends when it has not been needed for this many ticks, and the program polls.
constexpr std::uint32_t lapses_for_attention = 2;
constexpr int evidence_ticks = 4;
/// The helper's time slice. A short one lets it pre-empt a spinning thread, from Linux 6.12 on.
constexpr auto helper_slice = 100us;
/// The longest time between two checks on a transfer that has stalled, or on a host that does not answer.
constexpr auto watchdog_period = 250ms;

// ---- Polling

/// A review comes after this many polls that find something, or after some microseconds of polls that do not.
constexpr std::uint32_t finds_per_review = 64;
/// Each poll and each ring that it visits count one towards that period, and a system call many. It is
/// shorter on a core that other pollers want, since only a review decides on a yield.
constexpr std::int32_t review_period = 1024;
constexpr std::int32_t crowded_review_period = 192;
constexpr std::int32_t socket_poll_cost = 96;
/// A poll, or a system call in it, counts for no more time than this. A program that polls more rarely is
/// working in between.
constexpr auto longest_idle_poll = 1us;
/// A program waits for its peers by polling if it polls in vain for this many reviews with nothing
/// outstanding, or this often just before a message.
constexpr std::uint32_t reviews_that_show_waiting = 8;
constexpr int polls_that_show_waiting = 4;
/// For how long a peer is taken to share this core once it has been seen to. Its link may rest meanwhile.
constexpr auto shared_core_life = 10ms;
/// A quiet link rests after this long, unless no more than a few are hot. Polling a ring costs a few
/// nanoseconds, and polling a socket a system call.
constexpr auto ring_rest_time = 200us;
constexpr auto socket_rest_time = 20us;
constexpr std::uint32_t rings_never_resting = 4;
constexpr std::uint32_t sockets_never_resting = 1;
/// With more hot sockets than this, a poll asks epoll which to read.
constexpr std::uint32_t sockets_read_blindly = 2;
/// A link that has rested for milliseconds has left the caches. So each review of an idle poller prefetches
/// one of the last so many, which makes their next message three times as fast.
constexpr std::size_t links_kept_warm = 128;
/// While a queue has hot rings, it asks epoll for the resting sockets only this often.
constexpr auto socket_poll_period = 2us;

// ---- The protocol

/// The bytes that one call moves in each direction, and what any frame counts for besides.
constexpr std::uint32_t work_quantum = 1024 * kibibyte;
constexpr std::uint32_t frame_cost = 128;
constexpr unsigned datagrams_per_serve = 32;
/// While the consumer polls, a request that finds no receive waits this long for one before the peer is told.
constexpr auto receive_wait = 20us;
/// A message that has not advanced for this long gives its shared receive to a connection that needs one.
constexpr auto stalled_arrival_time = 1s;
/// How long the report of a connection's end waits for memory.
constexpr auto memory_wait = 1s;
/// How long a full stream is given to carry the last acknowledgement, or the reason for a refusal.
constexpr auto goodbye_wait = 1s;

// ---- Shared memory

/// Frames taken from a ring before they are acknowledged. With 64, a sender's whole window waits at once, and
/// a stream of 8 B is half as fast.
constexpr unsigned frames_per_ack = 16;
/// A writer takes the ring's lines this far ahead, which hides their transfer. Between far cores that makes a
/// stream of 8 B 1.3 times as fast, and one of 256 B over 3 times.
constexpr std::uint32_t lines_claimed_ahead = 64;
/// A poller that has waited this long for a peer that does not move rings its doorbell.
constexpr auto stuck_time = 40us;
/// The search for resting links that are stuck waits that long again for each so many slots that it walks.
constexpr std::uint32_t slots_per_stuck_time = 512;
/// From this length on the kernel may copy a message. One has stalled in the pool if it took longer than
/// this, or needed the helper.
constexpr std::uint32_t long_message = 32 * kibibyte;
constexpr auto stall_time = 50us;
constexpr std::uint32_t stall_bytes_per_ns = 1;
/// After each stall in a row, the kernel copies twice as many before the pool is tried again.
constexpr std::uint32_t most_kernel_copies_in_a_row = 64;
/// The most that one cross-memory copy moves, which bounds how long it keeps anyone waiting.
constexpr std::uint32_t largest_copy = 512 * kibibyte;
/// More messages than a doorbell's socket holds, which bounds the search there for a region's file.
constexpr unsigned most_doorbell_messages = 4096;
/// A payload up to this size is never split.
constexpr std::uint32_t single_frame = 4 * kibibyte;
/// A message up to this length goes in small pieces, so that the peer copies one out while we copy the next.
constexpr std::uint32_t pipelined_length = 64 * kibibyte;
constexpr std::uint32_t pipeline_piece = 16 * kibibyte;
/// A link can always have one chunk of the bulk pool. It gets more only while few are in use altogether,
/// which keeps the pool's resident size small, and leaves chunks for others when peers are stopped.
constexpr std::uint32_t chunks_always_granted = 1;
constexpr std::uint32_t most_chunks_per_link = 16;
constexpr std::uint32_t chunks_freely_shared = 32;
/// A link whose peer has caught up goes round in no more of the pool than this. Going round in all its
/// chunks, which fill a core's own cache, can make a stream from cold memory half as fast.
constexpr std::uint32_t pool_working_set = 256 * kibibyte;
/// Messages up to this length use only this much of a chunk, so that a link touches little memory.
constexpr std::uint32_t short_chunk = 16 * kibibyte;

// ---- TCP

constexpr std::uint32_t stream_buffer = 64 * kibibyte;
/// A payload up to this size is cheaper to copy than to give a system call of its own.
constexpr std::uint32_t buffered_payload = 16 * kibibyte;
/// Bounds how long a response or an acknowledgement waits behind a long message.
constexpr std::uint32_t largest_stream_payload = 1024 * kibibyte;
/// One awaited read in so many asks the kernel on which core the peer has sent. Knowing that makes eight
/// polling processes on two cores twice as fast.
constexpr unsigned reads_per_core_check = 8;
/// With this many requests on their way, further short ones are corked to share a system call.
constexpr std::uint32_t cork_after = 4;
/// That needs a program that polled within this time of its last burst, since the poll sends them.
constexpr auto prompt_poll = 100us;
/// A poll this long after an acknowledgement was corked sends it, since no reply has come to carry it.
constexpr auto longest_cork = 10us;
/// A cork this old that the helper has to pull has held up the peer, so this many writes go without one.
constexpr auto stale_cork = 1ms;
constexpr std::uint32_t writes_after_stale_cork = 1024;
/// This many requests that nobody waits for may go unacknowledged until we reply. It is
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
