// A link within one host: a ring of frames in each direction.
#pragma once

#include "provider_soft/memory/placement.hpp"
#include "provider_soft/progress/served.hpp"
#include "provider_soft/shm/cross_memory.hpp"
#include "provider_soft/shm/line_ownership.hpp"
#include "provider_soft/shm/link_regions.hpp"

#include <algorithm>
#include <cstring>

namespace dapl::soft {

/// rc/session.hpp says what a link must offer.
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
    void note_absence() { adapter_.layout().ready.absent.store(1, relaxed); }

    // ---- Sending

    [[gnu::always_inline]] std::optional<std::uint32_t> send(const Frame& frame,
                                                             ConstBytes payload) noexcept {
        if (!has_free_slot() && !find_free_slot()) [[unlikely]]
            return std::nullopt;
        auto size = static_cast<std::uint32_t>(payload.size());
        if (size <= short_payload) {
            send_short(frame, payload);
        } else {
            if ((size = put_payload(out_slot(), payload, frame.length)) == 0)
                return std::nullopt;
            fill(out_slot(), frame, size);
            claim_bulk_lines(size);
        }
        if (!peer_polls()) [[unlikely]]
            wake_peer();
        return size;
    }
    /// The part of `send` that calls nothing. It needs a free slot, and unless the peer then polls, a flush.
    [[gnu::always_inline]] void send_short(const Frame& frame, ConstBytes payload) noexcept {
        const auto size = static_cast<std::uint32_t>(payload.size());
        RingSlot& slot = out_slot();
        copy_short(slot.payload.data(), payload.data(), size);
        fill(slot, frame, size);
    }
    /// As far as is known.
    [[nodiscard]] bool has_free_slot() const { return slots_sent_ - slots_freed_ < LinkLayout::slot_count; }
    [[nodiscard, gnu::always_inline]] bool peer_polls() const { return peer_bit_.is_set(); }
    /// Whether `send` will take a payload of up to tunable::single_frame bytes whole, or not at all.
    [[gnu::always_inline]] bool sends_whole(std::uint32_t size) noexcept {
        return size <= short_payload || chunks_.has_room(size) || begin_chunk();
    }
    [[nodiscard]] static bool mid_frame() { return false; }
    /// The peer is likely to be resting. Fetching both lines at once saves two of the transfers in a row.
    void expect_wake() const {
        prefetch_for_writing(peer_bit_.word());
        expect_send();
    }
    /// A frame is likely to be sent soon. Its cache line can leave the peer while the consumer prepares it.
    void expect_send() const { prefetch_for_writing(&out_slot()); }

    /// Short writes that move through a shared region, up or down, are filling a ring or an array. Owning
    /// the lines ahead hides their transfer, which the writer would otherwise wait for at each.
    [[gnu::always_inline]] void follow_writes(const std::byte* memory, std::size_t size) noexcept {
        const auto address = reinterpret_cast<std::uintptr_t>(memory);
        const std::uintptr_t step = address - std::exchange(last_written_, address);
        if (step != 0 && step + size <= 2 * size)
            prefetch_for_writing(reinterpret_cast<const void*>(step <= size
                                                                   ? address + tunable::region_write_ahead
                                                                   : address - tunable::region_write_ahead));
    }

    /// Stores a word that the peer may be waiting for. A peer that goes to rest at this very moment may miss
    /// the store while we miss its clearing the bit, so `flush` looks again behind a fence. One fence then
    /// serves a whole burst of stores.
    [[gnu::always_inline]] void publish(SharedWord& word, std::uint32_t value) noexcept {
        word.store(value, std::memory_order_release);
        unfenced_ = true;
        if (!peer_polls()) [[unlikely]]
            wake_peer();
    }
    [[gnu::always_inline]] void flush(Pace pace, std::uint32_t /*in_flight*/) noexcept {
        if (pace != Pace::polling && unfenced_)
            fence_and_wake();
    }
    /// Whether it must be served again although no event will say so.
    [[nodiscard]] bool needs_service() const { return owes_doorbell_; }

    // ---- Receiving

    static void begin_serving() {}
    /// How many frames a poll should try to take.
    [[nodiscard, gnu::always_inline]] std::uint32_t frames_due() noexcept {
        if (follows_stream_) [[unlikely]]
            return fetch_stream();
        // Watching the slot's second line too lets both arrive together.
        __builtin_prefetch(&in_slot().payload.back());
        return is_full(in_slot().start.load()) ? tunable::frames_per_serve : 0;
    }
    /// A reader that catches up with a streaming writer takes each cache line away just before it is written.
    /// So from now on polls keep to the frames that the writer has announced, until it pauses.
    void follow_stream(std::uint32_t in_flight) {
        follows_stream_ = true;
        stream_look_period_ = std::clamp(in_flight * tunable::look_period_per_request,
                                         tunable::shortest_look_period, tunable::longest_look_period);
    }

    [[gnu::always_inline]] bool next_frame(Frame& frame) noexcept {
        const RingSlot& slot = in_slot();
        const std::uint32_t start = slot.start.load();
        if (!is_full(start))
            return false;
        frame.kind = static_cast<Frame::Kind>(start);
        frame.flags = static_cast<std::uint8_t>(start >> 8);
        frame.size = slot.size.load(relaxed);
        frame.accepted = slot.accepted.load(relaxed);
        frame.length = slot.length.load(relaxed);
        frame.address = slot.address.load(relaxed);
        frame.key = slot.key.load(relaxed);
        frame.immediate = slot.immediate.load(relaxed);
        payload_ = slot.payload.data();
        if (frame.size > short_payload && (payload_ = bulk_ = find_bulk(frame.size)) == nullptr) [[unlikely]]
            frame = {.kind = Frame::Kind::goodbye, .accepted = frame.accepted, .immediate = 1};
        size_ = frame.size;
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
    void end_frame() noexcept {
        // A lone short frame is left alone, because the store would hold up the reply.
        if (dirties_lines_ && (follows_stream_ || size_ > short_payload)) [[unlikely]]
            dirty_frame();
        next_in_ = &in_[LinkLayout::place_of(++slots_taken_)];
    }

    /// Tells the peer how far we have got, if that has changed.
    [[gnu::always_inline]] void acknowledge(std::uint32_t accepted, Pace /*pace*/) noexcept {
        if (slots_taken_ == slots_reported_ && accepted == accepted_reported_)
            return;
        slots_reported_ = slots_taken_;
        accepted_reported_ = accepted;
        mine_.progress.slots_taken.store(slots_taken_, std::memory_order_release);
        publish(mine_.progress.accepted, accepted);
    }
    /// The peer's count of accepted requests, which frames carry too.
    [[nodiscard]] std::uint32_t peer_accepted() const { return theirs_.progress.accepted.load(); }

    // ---- Resting and ending

    void warm() const noexcept;
    void on_quiet() noexcept;
    std::uint32_t on_rest() noexcept;
    [[nodiscard]] bool doorbell_rings() const { return doorbell_.has_message(); }
    bool on_doorbell() noexcept;
    [[nodiscard]] bool ended() const { return doorbell_.ended(); }
    [[nodiscard]] Frame final_frame() const noexcept;

    /// After CrossMemory::shut_out: whether no copy of the peer's can still touch our memory.
    [[nodiscard]] bool peer_has_left() const noexcept;
    void close(const Frame& goodbye) noexcept;
    [[nodiscard]] bool drained() noexcept;

private:
    static constexpr auto relaxed = std::memory_order_relaxed;

    /// Publishes a slot whose payload is in place.
    [[gnu::always_inline]] void fill(RingSlot& slot, const Frame& frame, std::uint32_t size) noexcept {
        slot.size.store(size, relaxed);
        slot.accepted.store(frame.accepted, relaxed);
        slot.length.store(frame.length, relaxed);
        if (frame.kind != Frame::Kind::send) {
            slot.address.store(frame.address, relaxed);
            slot.key.store(frame.key, relaxed);
            slot.immediate.store(frame.immediate, relaxed);
        }
        const std::uint32_t sent = ++slots_sent_;
        unfenced_ = true;
        slot.start.store(static_cast<std::uint32_t>(frame.kind) | std::uint32_t{frame.flags} << 8 |
                             sent << 16,
                         std::memory_order_release);
        mine_.slots_sent.store(sent, std::memory_order_release);
        next_out_ = &out_[LinkLayout::place_of(sent)];
        // Owning the lines ahead hides their transfer. It would only delay a peer that is waiting on them.
        if ((frame.flags & Frame::streaming) != 0) {
            const RingSlot& ahead = out_[LinkLayout::place_of(sent + tunable::write_ahead)];
            prefetch_for_writing(&ahead);
            if (size > cache_line - sizeof frame && size <= short_payload) [[unlikely]]
                prefetch_for_writing(&ahead.payload.back());
        }
    }

    [[nodiscard]] RingSlot& out_slot() const { return *next_out_; }
    [[nodiscard]] const RingSlot& in_slot() const { return *next_in_; }
    [[nodiscard]] bool is_full(std::uint32_t start) const {
        return start >> 16 == static_cast<std::uint16_t>(slots_taken_ + 1);
    }
    std::uint32_t fetch_stream() noexcept;
    bool find_free_slot() noexcept;
    bool begin_chunk() noexcept;
    std::uint32_t put_payload(RingSlot& slot, ConstBytes payload, std::uint32_t message_length) noexcept;
    void claim_bulk_lines(std::uint32_t size) noexcept;
    [[nodiscard]] std::byte* find_bulk(std::uint32_t size) const noexcept;
    [[gnu::always_inline]] void dirty_frame() noexcept {
        if (size_ > short_payload)
            dirty_lines({bulk_, size_});
        if (follows_stream_)
            dirty_lines({reinterpret_cast<std::byte*>(next_in_),
                         offsetof(RingSlot, payload) + (size_ <= short_payload ? size_ : 0)});
    }
    void trim_chunks(std::uint32_t kept) noexcept;
    void wake_peer() noexcept;
    void fence_and_wake() noexcept;

    LinkEnd& mine_;
    const LinkEnd& theirs_;
    RingSlot* const out_;
    RingSlot* const in_;
    RingSlot* next_out_ = out_;
    RingSlot* next_in_ = in_;
    ReadySet& peer_ready_;
    const ReadySet::Bit peer_bit_;
    const std::byte* payload_ = nullptr;
    std::byte* bulk_ = nullptr; ///< Where that payload starts, unless it is short.
    std::uint32_t size_ = 0;    ///< Of all of it.
    std::uint32_t slots_sent_ = 0;
    std::uint32_t slots_freed_ = 0; ///< How many of them the peer is known to have taken.
    std::uint32_t slots_taken_ = 0;
    std::uint32_t slots_reported_ = 0;
    std::uint32_t accepted_reported_ = 0;
    std::uint32_t slots_announced_ = 0;
    bool follows_stream_ = false;
    const bool dirties_lines_ = readers_should_dirty_lines();
    std::uintptr_t last_written_ = 0; ///< In a shared region.
    bool unfenced_ = false;
    bool owes_doorbell_ = false;
    Clock::duration stream_look_period_{};
    Clock::time_point next_stream_look_;

    AdapterSegment& adapter_;
    const std::shared_ptr<const Mapping> peer_adapter_;
    /// The segment and the chunks, in a node that the adapter can keep without allocating.
    std::list<AdapterSegment::Unread> parts_;
    ChunkQueue& chunks_;
    ImportedRegions imported_;
    Doorbell doorbell_;
    CrossMemory cross_memory_;
    ExportedRegions exported_;
};

} // namespace dapl::soft
