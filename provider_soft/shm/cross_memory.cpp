#include "provider_soft/shm/cross_memory.hpp"

#include "dapl/support/environment.hpp"
#include "dapl/support/optional_calls.hpp"

#include <cerrno>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

namespace dapl::soft {
namespace {

/// What each copy moves besides its data: the two words and the byte of the gate.
constexpr std::size_t guard_bytes = 2 * sizeof(SharedWord) + 1;

void rewrite(Grant& grant, std::uint32_t key, const Permission& permission) {
    // Sequential consistency pairs the new version with the peer's count of copies: either the peer sees the
    // change, or we see its copy.
    grant.version.fetch_add(1);
    grant.key = key;
    grant.access = permission.access;
    grant.base = permission.base;
    grant.length = permission.length;
    grant.version.fetch_add(1);
}

/// A process in another namespace of ids has none here. Valgrind cannot see another process write, and would
/// take the data for uninitialised.
bool may_try(pid_t peer, bool allowed) {
    return allowed && peer > 0 && may_call(OptionalCall::cross_memory) && !runs_under_valgrind();
}

} // namespace

void CrossMemory::announce(const LinkSegment& segment, pid_t peer, bool allowed) {
    segment.mine().status.allows_copy = may_try(peer, allowed) ? 1 : 0;
}

CrossMemory::CrossMemory(const LinkSegment& segment, pid_t peer, bool allowed)
    : layout_(segment.layout()), mine_(segment.mine()), theirs_(segment.theirs()),
      peer_layout_(theirs_.status.mapped_at), peer_(peer), allowed_(may_try(peer, allowed)),
      can_copy_(allowed_) {
    // Reading the nonce through the peer's own mapping also proves that the process id is the peer's.
    std::uint64_t nonce = 0;
    can_copy_ =
        fetch(std::as_writable_bytes(std::span(&nonce, 1)), peer_layout_ + offsetof(LinkLayout, nonce)) &&
        nonce == layout_.nonce;
    mine_.status.can_copy = can_copy_ ? 1 : 0;
}

long CrossMemory::call_kernel(const Request& request) noexcept {
    const auto there = [](std::uint64_t address, std::size_t size) {
        return iovec{reinterpret_cast<void*>(address), size};
    };
    // The kernel moves each word from one process's view of the segment to the other's.
    const auto word_there = [&](SharedWord& word) {
        return there(peer_layout_ +
                         (reinterpret_cast<std::byte*>(&word) - reinterpret_cast<std::byte*>(&layout_)),
                     sizeof word);
    };
    const bool writes = request.direction == Direction::to_peer;
    LinkEnd::Access& access = mine_.access;
    std::byte gate{};
    const std::size_t body = request.local.size() - request.tail;
    const std::array<iovec, 4> local{{{writes ? &access.copy : &access.entered, sizeof(SharedWord)},
                                      {&gate, 1},
                                      {request.local.data(), request.local.size()},
                                      {writes ? &access.copy : &access.left, sizeof(SharedWord)}}};
    const std::array<iovec, 5> remote{word_there(writes ? access.entered : access.copy),
                                      there(peer_layout_ + LinkSegment::gate_offset(), 1),
                                      there(request.remote, body), there(request.remote + body, request.tail),
                                      word_there(writes ? access.left : access.copy)};
    return syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, long{peer_}, local.data(),
                   local.size(), remote.data(), remote.size(), 0L);
}

template <class StillGranted>
bool CrossMemory::guarded_copy(const Request& request, const StillGranted& still_granted) noexcept {
    mine_.access.key.store(request.key, std::memory_order_relaxed);
    mine_.access.copy.store(++copies_);
    const bool welcome = theirs_.status.allows_copy.load() != 0;
    const bool granted = still_granted();
    const long copied = welcome && granted ? call_kernel(request) : 0;
    mine_.access.copy.store(++copies_, std::memory_order_release);

    if (copied == static_cast<long>(request.local.size() + guard_bytes))
        return true;
    // Memory that the kernel cannot pin may still be open to the processor. A granted copy gives up only its
    // key, but one by reference would be asked for again.
    if (copied > static_cast<long>(sizeof(SharedWord)) && request.key != 0)
        return false;
    // The gate is shut, the system denies such copies, or the peer's first thread has ended. All are final.
    if (granted) {
        can_copy_ = false;
        mine_.status.can_copy = 0;
    }
    return false;
}

bool CrossMemory::fetch(Bytes local, std::uint64_t remote) noexcept {
    return can_copy_ && guarded_copy({Direction::from_peer, local, remote}, [] { return true; });
}

bool CrossMemory::is_granted(const Segment& target, std::uint32_t access) const noexcept {
    const Grant& grant = theirs_.grants[target.key % granted_.size()];
    return can_copy_ && target.key != failed_key_ && grant.key == target.key &&
           (grant.access & access) != 0 && within(grant.base, grant.length, target.address, target.length);
}

bool CrossMemory::copy_granted(Direction direction, Bytes local, const Segment& target,
                               std::uint32_t offset) noexcept {
    const Grant& grant = theirs_.grants[target.key % granted_.size()];
    const bool writes = direction == Direction::to_peer;
    const std::uint64_t version = grant.version;
    const bool granted = version % 2 == 0 && is_granted(target, writes ? transport::access::remote_write
                                                                       : transport::access::remote_read);
    const bool has_tail = writes && offset + local.size() == target.length;
    const bool copied = guarded_copy({direction, local, target.address + offset,
                                      has_tail ? std::min(sizeof(Tail), local.size()) : 0, target.key},
                                     [&] { return granted && grant.version == version; });
    if (!copied)
        failed_key_ = target.key;
    return copied;
}

void CrossMemory::grant(std::uint32_t key, const Permission& permission) noexcept {
    const std::size_t index = key % granted_.size();
    if (granted_[index] == key || !peer_can_copy())
        return;
    granted_[index] = key;
    rewrite(mine_.grants[index], key, permission);
}

bool CrossMemory::revoke(std::uint32_t key) noexcept {
    if (const std::size_t index = key % granted_.size(); granted_[index] == key) {
        granted_[index] = 0;
        rewrite(mine_.grants[index], 0, {});
    }
    // Even a grant that has since been replaced may still be in use.
    return theirs_.access.copy % 2 != 0 && theirs_.access.key == key;
}

void CrossMemory::revoke_all() noexcept {
    for (std::size_t index = 0; index < granted_.size(); ++index)
        if (std::exchange(granted_[index], 0) != 0)
            rewrite(mine_.grants[index], 0, {});
}

void CrossMemory::shut_out() noexcept {
    if (!std::exchange(allowed_, false))
        return;
    mine_.status.allows_copy.store(0);
    const std::uint32_t copy = theirs_.access.copy;
    if (copy % 2 == 0)
        return;
    last_copy_ = copy;
    gate_closed_ = mprotect(reinterpret_cast<std::byte*>(&layout_) + LinkSegment::gate_offset(), page_size(),
                            PROT_NONE) == 0;
}

bool CrossMemory::peer_is_out() const noexcept {
    const LinkEnd::Access& access = theirs_.access;
    return last_copy_ == 0 || access.copy != last_copy_ || access.left == last_copy_ ||
           (gate_closed_ && access.entered != last_copy_);
}

} // namespace dapl::soft
