#include "provider_soft/shm/link.hpp"

#include "dapl/support/keep_warm.hpp"

namespace dapl::soft {
namespace {

std::list<AdapterSegment::Unread> parts_of(SharedMemory& memory, BulkPool& pool) {
    std::list<AdapterSegment::Unread> parts;
    parts.push_back({std::move(memory.link), ChunkQueue(pool), memory.peer});
    return parts;
}

} // namespace

void ShmLink::announce(const SharedMemory& memory, std::uint32_t ready_index, bool allows_copy) {
    memory.link.mine().status.ready_index = ready_index;
    CrossMemory::announce(memory.link, memory.peer, allows_copy);
}

ShmLink::ShmLink(Setup setup)
    : mine_(setup.memory.link.mine()), theirs_(setup.memory.link.theirs()),
      out_(setup.memory.link.layout().rings[setup.memory.link.end()].data()),
      in_(setup.memory.link.layout().rings[1 - setup.memory.link.end()].data()),
      peer_ready_(setup.memory.peer_adapter->as<AdapterLayout>().ready),
      peer_bit_(peer_ready_, theirs_.status.ready_index), adapter_(setup.adapter),
      peer_adapter_(std::move(setup.memory.peer_adapter)), parts_(parts_of(setup.memory, adapter_.pool())),
      chunks_(parts_.front().chunks), imported_(parts_.front().segment), doorbell_(std::move(setup.socket)),
      cross_memory_(parts_.front().segment, setup.memory.peer, setup.allows_copy),
      exported_(parts_.front().segment, doorbell_) {}

ShmLink::~ShmLink() {
    if (chunks_.size() != 0 && !doorbell_.hung_up())
        adapter_.keep(parts_);
}

[[gnu::noinline]] std::uint32_t ShmLink::fetch_stream() noexcept {
    const auto unread = [this] {
        const std::uint32_t count = slots_announced_ - slots_taken_;
        return count <= LinkLayout::slot_count ? count : 0;
    };
    if (unread() == 0) {
        const Clock::time_point now = Clock::now();
        if (now < next_stream_look_)
            return 0;
        next_stream_look_ = now + stream_look_period_;
        slots_announced_ = theirs_.slots_sent.load(std::memory_order_acquire);
        follows_stream_ = unread() != 0;
    }
    const std::uint32_t count = std::min(unread(), tunable::frames_per_serve);
    for (std::uint32_t i = 0; i < count; ++i)
        __builtin_prefetch(&in_[LinkLayout::place_of(slots_taken_ + i)]);
    return count;
}

bool ShmLink::find_free_slot() noexcept {
    slots_freed_ = theirs_.progress.slots_taken.load();
    return has_free_slot();
}

bool ShmLink::begin_chunk() noexcept {
    if (chunks_.reuse(slots_freed_))
        return true;
    find_free_slot();
    return chunks_.reuse(slots_freed_) || chunks_.extend();
}

/// Gives how much it has taken; zero if the peer must first read.
std::uint32_t ShmLink::put_payload(RingSlot& slot, ConstBytes payload,
                                   std::uint32_t message_length) noexcept {
    const std::uint32_t piece =
        message_length <= tunable::pipelined_length ? tunable::pipeline_piece : AdapterLayout::chunk_size;
    auto size = static_cast<std::uint32_t>(std::min<std::size_t>(payload.size(), piece));
    if (!sends_whole(size)) {
        if (chunks_.size() != 0)
            return 0;
        // Hundreds of stopped peers have the whole pool. The slots alone are slow, but never run out for
        // good.
        size = short_payload;
    }
    if (size <= short_payload) {
        std::memcpy(slot.payload.data(), payload.data(), size);
        return size;
    }
    const std::uint32_t offset = chunks_.fill(size, slots_sent_ + 1);
    std::memcpy(&adapter_.layout().pool[offset], payload.data(), size);
    std::memcpy(slot.payload.data(), &offset, sizeof offset);
    return size;
}

/// Fetches the lines that a later frame of this size will need, while the peer reads the present one.
void ShmLink::claim_bulk_lines(std::uint32_t size) noexcept {
    if (size <= tunable::single_frame && chunks_.has_room(size)) {
        for (std::uint32_t offset = 0; offset < size; offset += cache_line)
            prefetch_for_writing(&adapter_.layout().pool[chunks_.position() + offset]);
    }
}

std::byte* ShmLink::find_bulk(std::uint32_t size) const noexcept {
    auto& pool = peer_adapter_->as<AdapterLayout>().pool;
    const std::uint32_t offset = reinterpret_cast<const SharedWord*>(payload_)->load(relaxed);
    return size <= AdapterLayout::chunk_size && offset <= pool.size() - size ? &pool[offset] : nullptr;
}

[[gnu::noinline]] void ShmLink::wake_peer() noexcept {
    if (peer_bit_.set() && peer_ready_.armed.load() != 0)
        owes_doorbell_ = !doorbell_.ring();
}

void ShmLink::fence_and_wake() noexcept {
    full_fence();
    if (owes_doorbell_)
        owes_doorbell_ = !doorbell_.ring();
    if (!peer_polls())
        wake_peer();
    unfenced_ = owes_doorbell_;
}

void ShmLink::trim_chunks(std::uint32_t kept) noexcept {
    if (chunks_.size() <= kept)
        return;
    find_free_slot();
    chunks_.trim(slots_freed_, kept);
}

void ShmLink::warm() const noexcept {
    keep_warm(next_in_, cache_line);
    keep_warm(next_out_, cache_line);
    keep_warm(mine_.progress.accepted);
    keep_warm(mine_.slots_sent);
}

void ShmLink::on_quiet() noexcept {
    flush(Pace::flushing, 0);
    trim_chunks(1);
}

std::uint32_t ShmLink::on_rest() noexcept {
    trim_chunks(0);
    return 0;
}

bool ShmLink::on_doorbell() noexcept {
    if (const std::optional<Doorbell::RegionNews> news = doorbell_.answer())
        imported_.update(*news);
    return !doorbell_.ended();
}

Frame ShmLink::final_frame() const noexcept {
    return {.kind = Frame::Kind::goodbye,
            .accepted = peer_accepted(),
            .length = theirs_.status.failed_request,
            .address = theirs_.status.violation,
            .key = theirs_.status.failed_status,
            .immediate = theirs_.status.broken};
}

bool ShmLink::peer_has_left() const noexcept {
    // A peer hangs up only outside a copy, or by dying.
    return cross_memory_.peer_is_out() || doorbell_.hung_up();
}

void ShmLink::close(const Frame& goodbye) noexcept {
    cross_memory_.shut_out();
    mine_.progress.accepted = goodbye.accepted;
    mine_.status.failed_request = goodbye.length;
    mine_.status.failed_status = goodbye.key;
    mine_.status.violation = static_cast<std::uint32_t>(goodbye.address);
    mine_.status.broken = goodbye.immediate;
    mine_.status.closed = 1;
    doorbell_.hang_up();
}

bool ShmLink::drained() noexcept {
    return peer_has_left() && exported_.shut_out();
}

} // namespace dapl::soft
