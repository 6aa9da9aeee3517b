// Room for the payloads that do not fit a ring. All the links of a sending adapter share it.
#pragma once

#include "dapl/support/spin_lock.hpp"
#include "provider_soft/shm/layout.hpp"
#include "provider_soft/tunables.hpp"

#include <optional>

namespace dapl::soft {

/// Thread safety: any thread may call any member.
class BulkPool {
public:
    /// A chunk for a link that has `held` already. The one that was used last is used first, so few are ever
    /// touched.
    std::optional<std::uint16_t> take(std::uint32_t held) noexcept;
    void give_back(std::uint16_t chunk) noexcept;

private:
    SpinLock lock_;
    std::uint16_t touched_ = 0;
    std::uint16_t free_count_ = 0;
    std::array<std::uint16_t, AdapterLayout::chunk_count> free_{};
};

/// The chunks of one link, oldest first. Payloads fill the newest from its start. Frames are named by the
/// count of lines that the peer has taken once it is done with them.
///
/// Thread safety: it needs the lock of the link's queue pair.
class ChunkQueue {
public:
    explicit ChunkQueue(BulkPool& pool) : pool_(pool) {}
    ChunkQueue(const ChunkQueue&) = delete;
    ChunkQueue& operator=(const ChunkQueue&) = delete;
    ~ChunkQueue();

    [[nodiscard]] std::uint32_t size() const { return tail_ - head_; }
    [[nodiscard]] bool has_room(std::uint32_t size) const { return size <= room_; }
    /// Uses room for a frame, and gives its place in the pool.
    std::uint32_t fill(std::uint32_t size, std::uint32_t frame) noexcept;

    /// These two begin a chunk with this much room, and say whether they could. `reuse` takes the oldest if
    /// the peer has read it. `renew` also gives back those beyond the working set, or takes one from the
    /// pool.
    bool reuse(std::uint32_t frames_taken, std::uint32_t room) noexcept;
    bool renew(std::uint32_t frames_taken, std::uint32_t room) noexcept;
    /// Gives back the chunks that the peer is done with, until `kept` are left.
    void trim(std::uint32_t frames_taken, std::uint32_t kept) noexcept;

private:
    struct Chunk {
        std::uint16_t index;
        std::uint32_t last_frame;
    };

    Chunk& at(std::uint32_t index) { return chunks_[index % chunks_.size()]; }
    bool oldest_is_taken(std::uint32_t frames_taken);
    void begin(std::uint16_t index, std::uint32_t room);

    BulkPool& pool_;
    std::uint32_t position_ = 0;
    std::uint32_t room_ = 0;
    std::uint32_t head_ = 0;
    std::uint32_t tail_ = 0;
    std::array<Chunk, tunable::most_chunks_per_link> chunks_{};
};

} // namespace dapl::soft
