#include "provider_soft/shm/bulk_pool.hpp"

#include <mutex>
#include <utility>

namespace dapl::soft {

std::optional<std::uint16_t> BulkPool::take(std::uint32_t held) noexcept {
    const std::lock_guard lock(lock_);
    const std::uint32_t in_use = touched_ - free_count_;
    if (in_use == free_.size() ||
        (held >= tunable::chunks_always_granted && in_use >= tunable::chunks_freely_shared))
        return std::nullopt;
    return free_count_ != 0 ? free_[--free_count_] : touched_++;
}

void BulkPool::give_back(std::uint16_t chunk) noexcept {
    const std::lock_guard lock(lock_);
    free_[free_count_++] = chunk;
}

ChunkQueue::~ChunkQueue() {
    while (size() != 0)
        pool_.give_back(at(head_++).index);
}

std::uint32_t ChunkQueue::fill(std::uint32_t size, std::uint32_t frame) noexcept {
    // The writer of one payload then shares no cache line with the reader of the last.
    const auto lines = static_cast<std::uint32_t>((size + cache_line - 1) / cache_line * cache_line);
    at(tail_ - 1).last_frame = frame;
    room_ -= lines;
    return std::exchange(position_, position_ + lines);
}

bool ChunkQueue::oldest_is_taken(std::uint32_t frames_taken) {
    // A frame that has not been taken is less than a ring ahead.
    return size() != 0 && at(head_).last_frame - frames_taken - 1 >= Ring::line_count;
}

void ChunkQueue::begin(std::uint16_t index, std::uint32_t room) {
    at(tail_++).index = index;
    position_ = index * AdapterLayout::chunk_size;
    room_ = room;
}

bool ChunkQueue::reuse(std::uint32_t frames_taken, std::uint32_t room) noexcept {
    if (!oldest_is_taken(frames_taken))
        return false;
    begin(at(head_++).index, room);
    return true;
}

bool ChunkQueue::renew(std::uint32_t frames_taken, std::uint32_t room) noexcept {
    trim(frames_taken, tunable::pool_working_set / room);
    if (reuse(frames_taken, room))
        return true;
    const std::optional<std::uint16_t> index = size() < chunks_.size() ? pool_.take(size()) : std::nullopt;
    if (index)
        begin(*index, room);
    return index.has_value();
}

void ChunkQueue::trim(std::uint32_t frames_taken, std::uint32_t kept) noexcept {
    while (size() > kept && oldest_is_taken(frames_taken))
        pool_.give_back(at(head_++).index);
    if (size() == 0)
        room_ = 0;
}

} // namespace dapl::soft
