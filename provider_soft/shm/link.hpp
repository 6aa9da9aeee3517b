// A link within one host: a ring of frames in each direction.
#pragma once

#include "provider_soft/memory/placement.hpp"
#include "provider_soft/progress/served.hpp"
#include "provider_soft/shm/cross_memory.hpp"
#include "provider_soft/shm/link_regions.hpp"

namespace dapl::soft {

/// rc/session.hpp says what a link must offer.
///
/// An end that goes to rest stores `rests` and then looks at the ring and the counts once more. One that has
/// stored a frame or a count loads the peer's `rests`. That would need a fence in between, which would wait
/// for the peer to give up the cache line. So the fence is left to `flush`, which loads `rests` again. It
/// comes at once unless this end is hot, and then with the poller's next review or the helper's next tick.
///
/// Thread safety: it is made and destroyed under the control mutex, and needs the lock of its queue pair.
class ShmLink {
public:
    static constexpr bool shares_memory = true;

    struct Setup {
        UniqueFd socket;
        SharedMemory memory;
        AdapterSegment& adapter;
        bool allows_copy;
    };
    /// Tells the peer what it must know before it sends. This comes before the greeting that lets it.
    static void announce(const SharedMemory& memory, std::uint32_t ready_index, bool allows_copy);

    explicit ShmLink(Setup setup);
    ShmLink(const ShmLink&) = delete;
    ShmLink& operator=(const ShmLink&) = delete;
    ~ShmLink();

    [[nodiscard]] static int socket() { return -1; }
    [[nodiscard]] int doorbell() const { return doorbell_.fd(); }
    CrossMemory& cross_memory() { return cross_memory_; }
    ImportedRegions& imported() { return imported_; }
    ExportedRegions& exported() { return exported_; }

    [[nodiscard]] bool peer_is_absent() const { return peer_ready_.absent.load(relaxed) != 0; }

    // ---- Sending

    std::optional<std::uint32_t> send(const Frame& frame, ConstBytes payload) noexcept;
    /// Sends all of a payload of up to `most` bytes, or nothing. If `must_wake_peer` then, a flush follows.
    template <std::uint32_t most>
    [[gnu::always_inline]] bool send_whole(const Frame& frame, ConstBytes payload) noexcept {
        const auto size = static_cast<std::uint32_t>(payload.size());
        if (!has_room() && !find_room()) [[unlikely]]
            return false;
        RingLine& line = out_.at(lines_sent_);
        std::byte* const place = payload_of(line, frame.kind);
        if (most <= short_payload || size <= short_payload)
            copy_short(place, payload.data(), size);
        else if (size <= Ring::inline_payload)
            std::memcpy(place, payload.data(), size);
        else if (!put_in_pool(place, payload, frame.length))
            return false;
        line.size.store(size, relaxed);
        line.accepted.store(frame.accepted, relaxed);
        line.length.store(frame.length, relaxed);
        if (has_target(frame.kind)) {
            line.address.store(frame.address, relaxed);
            line.key.store(frame.key, relaxed);
            line.immediate.store(frame.immediate, relaxed);
        }
        line.start.store(static_cast<std::uint32_t>(frame.kind) | std::uint32_t{frame.flags} << 8,
                         std::memory_order_release);
        const std::uint32_t end = lines_sent_ + lines_for(frame.kind, size);
        for (std::uint32_t position = lines_sent_; position != end; ++position)
            prefetch_for_writing(&out_.at(position + tunable::lines_claimed_ahead));
        lines_sent_ = end;
        unfenced_.store(true, relaxed);
        return true;
    }
    [[nodiscard]] static bool mid_frame() { return false; }
    [[nodiscard]] static bool awaits_room() { return false; }

    [[nodiscard, gnu::always_inline]] bool must_wake_peer() const {
        return theirs_.status.rests.load(relaxed) != rests_answered_.load(relaxed);
    }
    void flush(Pace pace, std::uint32_t in_flight) noexcept;
    /// Ringing failed for lack of memory, so the link must be served again although no event will say so.
    [[nodiscard]] bool owes_doorbell() const { return owes_doorbell_; }
    [[nodiscard]] bool has_deferred(std::uint32_t /*accepted*/) const { return owes_doorbell_; }
    /// Wakes the peer's helper, and says whether that has worked.
    [[nodiscard]] bool ring() const { return doorbell_.ring(); }

    // ---- Receiving

    /// A short message is likely to get a short reply, whose line can leave the peer's cache meanwhile.
    /// Between far cores that saves 15% of the latency.
    void begin_serving(Pace /*pace*/) const {
        if (in_.at(lines_taken_).size.load(relaxed) <=
            sizeof(RingLine) - RingLine::header_size(Frame::Kind::send))
            prefetch_for_writing(&out_.at(lines_sent_));
    }
    [[nodiscard, gnu::always_inline]] bool has_frame() const { return is_published(lines_taken_); }
    /// These two need no lock.
    [[nodiscard, gnu::always_inline]] bool may_have_missed_rest() const {
        return unfenced_.load(relaxed) && must_wake_peer();
    }
    [[nodiscard]] bool has_waiting_traffic() const {
        return is_published(mine_.progress.lines_taken.load(relaxed)) || may_have_missed_rest();
    }

    [[gnu::always_inline]] bool next_frame(Frame& frame) noexcept {
        RingLine& line = in_.at(lines_taken_);
        const std::uint32_t start = line.start.load();
        if (start == 0)
            return false;
        frame = {.kind = static_cast<Frame::Kind>(start),
                 .flags = static_cast<std::uint8_t>(start >> 8),
                 .size = line.size.load(relaxed),
                 .accepted = line.accepted.load(relaxed),
                 .length = line.length.load(relaxed)};
        if (has_target(frame.kind)) {
            frame.address = line.address.load(relaxed);
            frame.key = line.key.load(relaxed);
            frame.immediate = line.immediate.load(relaxed);
        }
        payload_ = payload_of(line, frame.kind);
        frame_lines_ = lines_for(frame.kind, frame.size);
        if (frame.size > Ring::inline_payload && (payload_ = find_in_pool(frame.size)) == nullptr)
            [[unlikely]]
            frame = {.kind = Frame::Kind::goodbye, .accepted = frame.accepted, .immediate = 1};
        return true;
    }

    [[nodiscard]] const std::byte* payload() const { return payload_; }
    std::size_t read(Bytes into) noexcept {
        std::memcpy(into.data(), payload_, into.size());
        return skip(into.size());
    }
    std::size_t skip(std::size_t size) noexcept {
        payload_ += size;
        return size;
    }
    [[gnu::always_inline]] void end_frame() noexcept {
        const std::uint32_t end = lines_taken_ + frame_lines_;
        for (std::uint32_t position = lines_taken_; position != end; ++position)
            in_.at(position).start.store(0, relaxed);
        lines_taken_ = end;
        if (!pooled_.empty()) [[unlikely]]
            release_pooled();
    }

    /// Tells the peer how far we have got, if that has changed.
    [[gnu::always_inline]] void acknowledge(std::uint32_t accepted, Pace /*pace*/) noexcept {
        if (lines_taken_ == lines_reported_ && accepted == accepted_reported_)
            return;
        lines_reported_ = lines_taken_;
        accepted_reported_ = accepted;
        mine_.progress.lines_taken.store(lines_taken_, std::memory_order_release);
        mine_.progress.accepted.store(accepted, std::memory_order_release);
        unfenced_.store(true, relaxed);
        if (must_wake_peer()) [[unlikely]]
            wake_peer();
    }
    static void end_laziness() {}
    [[nodiscard]] static bool owes_acknowledgement(std::uint32_t /*accepted*/) { return false; }
    /// The peer's count of accepted requests, which frames carry too.
    [[nodiscard]] std::uint32_t peer_accepted() const { return theirs_.progress.accepted.load(); }

    // ---- Resting and ending

    /// Whether the peer last polled on this core. It tells the peer which that is.
    bool peer_shares_core() noexcept;
    /// Gives the chunks that the peer is done with back to the pool, until `kept` are left.
    void trim_chunks(std::uint32_t kept) noexcept;
    /// A frame is about to follow. Unless that needs the doorbell, the peer is woken first, so that the bit
    /// and the frame's line cross between the cores together. With `on_wake`, that saves a resting link 15%.
    void wake_peer_early() noexcept {
        prefetch_for_writing(&out_.at(lines_sent_));
        prefetch_for_writing(peer_bit_.word());
        if (must_wake_peer() && peer_ready_.armed.load(relaxed) == 0)
            wake_peer();
    }
    void warm() const noexcept {
        keep_warm(&in_.at(lines_taken_));
        keep_warm(&out_.at(lines_sent_));
        keep_warm(&mine_.progress);
        keep_warm(&theirs_.status);
    }
    void on_rest() noexcept;
    void on_wake() const noexcept;
    [[nodiscard]] static std::uint32_t awaited_events() { return 0; }
    [[nodiscard]] bool doorbell_rings() const { return doorbell_.has_message(); }
    bool on_doorbell() noexcept;
    [[nodiscard]] bool ended() const { return doorbell_.ended(); }
    [[nodiscard]] Frame final_frame() const noexcept;

    /// After CrossMemory::shut_out: whether no copy of the peer's can still touch our memory.
    [[nodiscard]] bool peer_has_left() const noexcept;
    void close(const Frame& goodbye) noexcept;
    [[nodiscard]] bool drained() const noexcept { return peer_has_left(); }

private:
    static constexpr auto relaxed = std::memory_order_relaxed;

    static std::byte* payload_of(RingLine& line, Frame::Kind kind) {
        return reinterpret_cast<std::byte*>(&line) + RingLine::header_size(kind);
    }
    static constexpr std::uint32_t lines_for(Frame::Kind kind, std::uint32_t size) {
        constexpr std::uint32_t line = sizeof(RingLine);
        return size > Ring::inline_payload ? 1 : (RingLine::header_size(kind) + size + line - 1) / line;
    }
    [[nodiscard]] bool is_published(std::uint32_t position) const {
        return in_.at(position).start.load() != 0;
    }
    /// Whether the longest frame fits, by the peer's count as it was last read.
    [[nodiscard]] bool has_room() const {
        return lines_sent_ - lines_freed_ <= Ring::line_count - Ring::longest_frame;
    }
    [[gnu::always_inline]] bool find_room() noexcept {
        lines_freed_ = theirs_.progress.lines_taken.load();
        return has_room();
    }
    bool put_in_pool(std::byte* place, ConstBytes payload, std::uint32_t message_length) noexcept;
    [[nodiscard]] const std::byte* find_in_pool(std::uint32_t size) noexcept;
    void release_pooled() noexcept;
    void wake_peer() noexcept;

    LinkEnd& mine_;
    const LinkEnd& theirs_;
    Ring& out_;
    Ring& in_;
    std::uint32_t lines_sent_ = 0;
    std::uint32_t lines_freed_ = 0; ///< How many of them the peer is known to have taken.
    std::uint32_t lines_taken_ = 0;
    std::uint32_t frame_lines_ = 0; ///< Of the frame that is being read.
    const std::byte* payload_ = nullptr;
    Bytes pooled_; ///< All of that payload, if it lies in the pool.
    std::uint32_t lines_reported_ = 0;
    std::uint32_t accepted_reported_ = 0;
    std::uint32_t rests_ = 0;
    /// The last of the peer's values that we have acted on. The helper reads these two without the lock.
    std::atomic<std::uint32_t> rests_answered_{0};
    std::atomic<bool> unfenced_{false};
    bool owes_doorbell_ = false;
    const bool hands_over_lines_ = refills_shared_lines_slowly();
    ReadySet& peer_ready_;
    const ReadySet::Bit peer_bit_;

    AdapterSegment& adapter_;
    const std::shared_ptr<const Mapping> peer_adapter_;
    /// In a node that the adapter can keep without allocating.
    std::list<AdapterSegment::Remains> parts_;
    ChunkQueue& chunks_;
    Doorbell& doorbell_;
    CrossMemory cross_memory_;
    ImportedRegions imported_;
    ExportedRegions exported_;
};

} // namespace dapl::soft
