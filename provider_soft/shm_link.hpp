// A link within one host: a ring of frames in each direction, and a Unix socket that rings the peer's bell
// and tells of its end.
#pragma once

#include "dapl/support/spin_lock.hpp"
#include "dapl/transport/own_socket.hpp"
#include "provider_soft/peer_memory.hpp"

#include <memory>

namespace dapl::soft {

struct Unmap {
    void operator()(SharedArea* area) const noexcept;
};
using Mapping = std::unique_ptr<SharedArea, Unmap>;

/// A sealed, anonymous file of the right size: nothing is left behind, and nobody can shrink it under us.
UniqueFd create_shared_area();
/// Refuses a file that is not such a one.
Mapping map_shared_area(int fd);

/// One end's view of the area before the link is up.
struct ShmEnd {
    ShmEnd(Mapping area, unsigned index, pid_t peer, bool allows_copy)
        : mapping(std::move(area)), end(index), memory(*mapping, index, peer, allows_copy) {}

    Mapping mapping;
    unsigned end;
    PeerMemory memory;
};

class ShmLink {
public:
    /// A payload up to this size is never split, and a whole batch of them fits the bulk ring with room to
    /// spare.
    static constexpr std::uint32_t single_frame = 4096;

    ShmLink(UniqueFd socket, ShmEnd end);

    [[nodiscard]] int fd() const { return socket_.get(); }
    PeerMemory& memory() { return end_.memory; }

    /// Sends one frame with as much of the payload as fits, and gives how much that was; nothing if the
    /// rings are full.
    [[gnu::always_inline]] std::optional<std::uint32_t> send(const Frame& frame,
                                                             ConstBytes payload) noexcept {
        if (slots_sent_ - slots_freed_ >= SharedArea::slot_count && !find_free_slot()) [[unlikely]]
            return std::nullopt;
        Slot& slot = out_slots_[slots_sent_ % SharedArea::slot_count];
        auto size = static_cast<std::uint32_t>(payload.size());
        if (size <= short_payload) [[likely]]
            copy_short(slot.payload.data(), payload);
        else if ((size = put_bulk(payload, frame.length)) == 0)
            return std::nullopt;
        slot.size.store(size, relaxed);
        slot.accepted.store(frame.accepted, relaxed);
        slot.length.store(frame.length, relaxed);
        slot.address.store(frame.address, relaxed);
        slot.key.store(frame.key, relaxed);
        slot.immediate.store(frame.immediate, relaxed);
        // Owning the lines ahead hides their transfer. It would only delay a peer that is waiting on them.
        if ((frame.flags & Frame::streaming) != 0)
            prefetch_for_writing(&out_slots_[(slots_sent_ + write_ahead) % SharedArea::slot_count]);
        mine_.slots_sent.store(slots_sent_ + 1, relaxed);
        publish(slot.start, static_cast<std::uint32_t>(frame.kind) | std::uint32_t{frame.flags} << 8 |
                                ++slots_sent_ << 16);
        if (size > cache_line - sizeof frame) [[unlikely]]
            claim_lines_for(size, frame.flags);
        return size;
    }

    /// Whether `next_frame` has something to say.
    [[nodiscard]] bool has_frame() const {
        // Watching the slot's second line too lets both arrive together.
        __builtin_prefetch(&in_slot().payload.back());
        return is_full(in_slot().start.load(std::memory_order_seq_cst)) || ended_;
    }

    /// How many frames, up to `most`, a streaming peer has sent, all of which this starts to fetch. A reader
    /// that keeps to them never takes a cache line that the peer is about to write.
    std::uint32_t fetch_sent(std::uint32_t most) noexcept {
        if (slots_announced_ - slots_taken_ - 1 >= SharedArea::slot_count)
            slots_announced_ = theirs_.slots_sent.load(relaxed);
        const std::uint32_t count = std::min(most, slots_announced_ - slots_taken_);
        for (std::uint32_t i = 0; i < count; ++i)
            __builtin_prefetch(&in_slots_[(slots_taken_ + i) % SharedArea::slot_count]);
        return count;
    }

    /// Begins the next frame. The end of the link, and a malformed frame, come as a goodbye.
    [[gnu::always_inline]] bool next_frame(Frame& frame) noexcept {
        const Slot& slot = in_slot();
        const std::uint32_t start = slot.start.load(std::memory_order_seq_cst);
        if (!is_full(start)) {
            if (ended_) [[unlikely]]
                frame = last_words();
            return ended_;
        }
        frame.kind = static_cast<Frame::Kind>(start);
        frame.flags = static_cast<std::uint8_t>(start >> 8);
        frame.size = slot.size.load(relaxed);
        frame.accepted = slot.accepted.load(relaxed);
        frame.length = slot.length.load(relaxed);
        frame.address = slot.address.load(relaxed);
        frame.key = slot.key.load(relaxed);
        frame.immediate = slot.immediate.load(relaxed);
        payload_ = slot.payload.data();
        if (frame.size > short_payload) [[unlikely]]
            find_bulk(frame);
        return true;
    }

    /// What is left of the frame's payload, all of which is here.
    [[nodiscard]] const std::byte* payload() const { return payload_; }
    std::size_t read(Bytes into) noexcept {
        std::memcpy(into.data(), payload_, into.size());
        payload_ += into.size();
        return into.size();
    }
    void end_frame() noexcept {
        ++slots_taken_;
        bulk_taken_ = bulk_read_;
    }

    /// Tells the peer how far we have got, if that has changed.
    void report(std::uint32_t accepted) noexcept {
        if (slots_taken_ == slots_reported_ && accepted == accepted_reported_)
            return;
        slots_reported_ = slots_taken_;
        accepted_reported_ = accepted;
        mine_.progress.bulk_taken.store(bulk_taken_, std::memory_order_release);
        mine_.progress.slots_taken.store(slots_taken_, std::memory_order_release);
        publish(mine_.progress.accepted, accepted);
    }
    [[nodiscard]] std::uint32_t peer_accepted() const { return theirs_.progress.accepted.load(); }

    /// Stores a word that the peer may be waiting for. A peer that falls asleep at this very moment may miss
    /// the store while we miss its `asleep`, so `settle` must follow sooner or later.
    void publish(SharedWord& word, std::uint32_t value) noexcept {
        word.store(value, std::memory_order_release);
        unsettled_ = true;
        if (theirs_.status.asleep.load(relaxed) != 0) [[unlikely]]
            ring_bell();
    }
    /// Looks at `asleep` behind a full fence. The peer has one between arm() and its next look at the
    /// rings, so one of the two sees the other. One fence serves a whole burst of stores.
    void settle() noexcept {
        if (!std::exchange(unsettled_, false))
            return;
#ifndef __SANITIZE_THREAD__
        std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
        if (theirs_.status.asleep.load() != 0) [[unlikely]]
            ring_bell();
    }

    void arm() noexcept {
        mine_.status.asleep.store(1);
    }
    /// The socket is readable. False once the peer has closed it.
    bool answer_bell() noexcept;
    [[nodiscard]] bool ended() const {
        return ended_;
    }
    void close(const Frame& goodbye) noexcept;

private:
    static constexpr auto relaxed = std::memory_order_relaxed;
    static constexpr std::uint32_t write_ahead = 16;

    static void copy_short(std::byte* to, ConstBytes from) {
        if (from.size() == sizeof(std::uint64_t))
            std::memcpy(to, from.data(), sizeof(std::uint64_t));
        else if (!from.empty())
            std::memcpy(to, from.data(), from.size());
    }
    static void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
        asm("prefetchw (%0)" : : "r"(address));
#else
        __builtin_prefetch(address, 1);
#endif
    }

    [[nodiscard]] const Slot& in_slot() const {
        return in_slots_[slots_taken_ % SharedArea::slot_count];
    }
    [[nodiscard]] bool is_full(std::uint32_t start) const {
        return start >> 16 == static_cast<std::uint16_t>(slots_taken_ + 1);
    }
    bool find_free_slot() noexcept;
    std::uint32_t put_bulk(ConstBytes payload, std::uint32_t message_length) noexcept;
    void claim_lines_for(std::uint32_t size, std::uint8_t flags) noexcept;
    void find_bulk(Frame& frame) noexcept;
    [[nodiscard]] Frame last_words() const noexcept;
    void ring_bell() noexcept;

    ShmEnd end_;
    Side& mine_;
    Side& theirs_;
    Slot* out_slots_;
    const Slot* in_slots_;
    const std::byte* payload_ = nullptr;
    std::uint32_t slots_sent_ = 0;
    std::uint32_t slots_freed_ = 0;
    std::uint32_t bulk_sent_ = 0;
    std::uint32_t bulk_freed_ = 0;
    std::uint32_t slots_taken_ = 0;
    std::uint32_t slots_announced_ = 0;
    std::uint32_t bulk_read_ = 0;
    std::uint32_t bulk_taken_ = 0;
    std::uint32_t slots_reported_ = 0;
    std::uint32_t accepted_reported_ = 0;
    bool unsettled_ = false;
    bool ended_ = false;
    transport::OwnSocket socket_;
};

} // namespace dapl::soft
