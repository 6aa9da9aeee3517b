#include "provider_soft/shm/link.hpp"

#include <sched.h>

namespace dapl::soft {
namespace {

std::list<AdapterSegment::Remains> parts_of(ShmLink::Setup& setup) {
    std::list<AdapterSegment::Remains> parts;
    parts.emplace_back(std::move(setup.memory.link), setup.adapter.pool(), std::move(setup.socket));
    return parts;
}

} // namespace

void ShmLink::announce(const SharedMemory& memory, std::uint32_t ready_index, bool allows_copy) {
    memory.link.mine().status.ready_index = ready_index;
    CrossMemory::announce(memory.link, memory.peer, allows_copy);
}

ShmLink::ShmLink(Setup setup)
    : mine_(setup.memory.link.mine()), theirs_(setup.memory.link.theirs()),
      out_(setup.memory.link.layout().rings[setup.memory.link.end()]),
      in_(setup.memory.link.layout().rings[1 - setup.memory.link.end()]),
      peer_ready_(setup.memory.peer_adapter->as<AdapterLayout>().ready),
      peer_bit_(peer_ready_, theirs_.status.ready_index), adapter_(setup.adapter),
      peer_adapter_(std::move(setup.memory.peer_adapter)), parts_(parts_of(setup)),
      chunks_(parts_.front().chunks), doorbell_(parts_.front().doorbell),
      cross_memory_(parts_.front().segment, setup.memory.peer, setup.allows_copy), exported_(doorbell_) {}

ShmLink::~ShmLink() {
    trim_chunks(0);
    if (chunks_.size() != 0 && !doorbell_.hung_up())
        adapter_.keep(parts_);
}

std::optional<std::uint32_t> ShmLink::send(const Frame& frame, ConstBytes payload) noexcept {
    const std::uint32_t piece =
        frame.length <= tunable::pipelined_length ? tunable::pipeline_piece : AdapterLayout::chunk_size;
    payload = payload.first(std::min<std::size_t>(payload.size(), piece));
    while (!send_whole<AdapterLayout::chunk_size>(frame, payload)) {
        if (!has_room() || chunks_.size() != 0)
            return std::nullopt;
        // Hundreds of stopped peers have the whole pool. The ring alone is slow, but never runs out for good.
        payload = payload.first(std::min<std::size_t>(payload.size(), Ring::inline_payload));
    }
    if (must_wake_peer())
        wake_peer();
    return static_cast<std::uint32_t>(payload.size());
}

bool ShmLink::put_in_pool(std::byte* place, ConstBytes payload, std::uint32_t message_length) noexcept {
    const auto size = static_cast<std::uint32_t>(payload.size());
    const std::uint32_t room =
        message_length <= tunable::short_chunk ? tunable::short_chunk : AdapterLayout::chunk_size;
    if (!chunks_.has_room(size) && !chunks_.reuse(lines_freed_, room)) {
        find_room();
        if (!chunks_.renew(lines_freed_, room))
            return false;
    }
    const std::uint32_t offset = chunks_.fill(size, lines_sent_ + 1);
    std::memcpy(&adapter_.layout().pool[offset], payload.data(), size);
    std::memcpy(place, &offset, sizeof offset);
    // The counterpart of `release_pooled`. Between far cores the two make a stream of 4 KiB 1.5 times as
    // fast.
    if (hands_over_lines_ && size <= tunable::single_frame && chunks_.size() > 1 && chunks_.has_room(size))
        for (std::uint32_t line = 0; line < size; line += cache_line)
            prefetch_for_writing(&adapter_.layout().pool[offset + size + line]);
    return true;
}

const std::byte* ShmLink::find_in_pool(std::uint32_t size) noexcept {
    auto& pool = peer_adapter_->as<AdapterLayout>().pool;
    const std::uint32_t offset = reinterpret_cast<const SharedWord*>(payload_)->load(relaxed);
    if (size > AdapterLayout::chunk_size || offset > pool.size() - size)
        return nullptr;
    pooled_ = {&pool[offset], size};
    return pooled_.data();
}

void ShmLink::release_pooled() noexcept {
    const Bytes payload = std::exchange(pooled_, {});
    if (hands_over_lines_ && payload.size() <= tunable::single_frame && has_frame())
        take_from_other_caches(payload.data(), payload.size());
}

[[gnu::noinline]] void ShmLink::wake_peer() noexcept {
    full_fence();
    unfenced_.store(false, relaxed);
    // With this load, the peer's clearing of its bit comes before our setting it.
    rests_answered_.store(theirs_.status.rests.load(), relaxed);
    if (!peer_bit_.is_set())
        peer_bit_.set();
    if (peer_ready_.armed.load() != 0)
        owes_doorbell_ = !doorbell_.ring();
}

void ShmLink::flush(Pace pace, std::uint32_t /*in_flight*/) noexcept {
    if (owes_doorbell_)
        owes_doorbell_ = !doorbell_.ring();
    if (!unfenced_.load(relaxed))
        return;
    if (pace != Pace::polling) {
        full_fence();
        unfenced_.store(false, relaxed);
    }
    if (must_wake_peer())
        wake_peer();
}

void ShmLink::trim_chunks(std::uint32_t kept) noexcept {
    if (chunks_.size() <= kept)
        return;
    find_room();
    chunks_.trim(lines_freed_, kept);
}

bool ShmLink::peer_shares_core() noexcept {
    const auto core = static_cast<std::uint32_t>(sched_getcpu() + 1);
    if (mine_.status.core.load(relaxed) != core)
        mine_.status.core.store(core, relaxed);
    return core != 0 && theirs_.status.core.load(relaxed) == core && peer_bit_.is_set();
}

void ShmLink::on_rest() noexcept {
    mine_.status.rests = ++rests_;
    trim_chunks(0);
}

void ShmLink::on_wake() const noexcept {
    // All of these are cold or in the peer's cache, and would otherwise be fetched one after another.
    prefetch_for_writing(&in_.at(lines_taken_));
    __builtin_prefetch(&theirs_.status);
    __builtin_prefetch(peer_bit_.word());
    prefetch_for_writing(&out_.at(lines_sent_));
    prefetch_for_writing(&mine_.progress);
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
    doorbell_.hang_up();
}

} // namespace dapl::soft
