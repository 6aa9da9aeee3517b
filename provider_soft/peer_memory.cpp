#include "provider_soft/peer_memory.hpp"

#include "dapl/support/spin_lock.hpp"
#include "dapl/support/unique_fd.hpp"

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <dirent.h>
#include <fcntl.h>
#include <memory>
#include <sys/syscall.h>
#include <sys/uio.h>

namespace dapl::soft {
namespace {

using namespace std::chrono_literals;
constexpr auto relaxed = std::memory_order_relaxed;

/// No copy takes this long. Only a peer that is frozen outside the kernel, or lying, keeps us waiting so.
constexpr auto longest_wait = 5s;
/// A copy usually ends within this time, which spares us reading /proc.
constexpr auto usual_wait = 1ms;

bool is_halted(pid_t process, const char* thread) {
    std::array<char, 512> text{};
    std::snprintf(text.data(), text.size(), "/proc/%d/task/%s/stat", process, thread);
    const UniqueFd file(open(text.data(), O_RDONLY | O_CLOEXEC));
    if (!file)
        return errno == ENOENT || errno == ESRCH;
    const ssize_t size = read(file.get(), text.data(), text.size() - 1);
    text[static_cast<std::size_t>(std::max<ssize_t>(size, 0))] = '\0';
    // The state follows the name, which is in brackets and may contain any character.
    const char* name_end = std::strrchr(text.data(), ')');
    return name_end != nullptr && name_end[1] == ' ' && name_end[2] != '\0' &&
           std::strchr("TtZX", name_end[2]) != nullptr;
}

/// A thread stops or dies only outside a copy's system call, so such a process is not copying.
bool is_halted(pid_t process) {
    if (kill(process, 0) != 0 && errno == ESRCH)
        return true;
    std::array<char, 64> path{};
    std::snprintf(path.data(), path.size(), "/proc/%d/task", process);
    const std::unique_ptr<DIR, int (*)(DIR*)> threads(opendir(path.data()), closedir);
    if (!threads)
        return false;
    while (const dirent* thread = readdir(threads.get()))
        if (thread->d_name[0] != '.' && !is_halted(process, thread->d_name))
            return false;
    return true;
}

void rewrite(Grant& grant, const Key& key) {
    // Sequential consistency pairs the new version with the peer's `running`: either the peer sees the
    // change, or we see its copy.
    grant.version.fetch_add(1);
    grant.key = key.value;
    grant.access = key.access;
    grant.base = key.base;
    grant.length = key.length;
    grant.version.fetch_add(1);
}

} // namespace

PeerMemory::PeerMemory(SharedArea& area, unsigned end, pid_t peer, bool allowed)
    : area_(area), mine_(area.sides[end]), theirs_(area.sides[1 - end]), peer_(peer),
      allowed_(allowed && peer > 0) {
    mine_.status.mapped_at = reinterpret_cast<std::uintptr_t>(&area);
    mine_.status.allows_copy = allowed_ ? 1 : 0;
}

void PeerMemory::probe() noexcept {
    // Reading the nonce through the peer's own mapping also proves that the process id is the peer's.
    std::uint64_t nonce = 0;
    const std::uint64_t address = theirs_.status.mapped_at + offsetof(SharedArea, nonce);
    can_copy_ =
        allowed_ &&
        copy(Direction::from_peer, std::as_writable_bytes(std::span(&nonce, 1)), address) == Copied::all &&
        nonce == area_.nonce;
    mine_.status.can_copy = can_copy_ ? 1 : 0;
}

template <class StillValid>
Copied PeerMemory::guarded_copy(Direction direction, Bytes local, std::uint64_t remote, std::size_t tail,
                                std::uint32_t key, const StillValid& still_valid) noexcept {
    static_assert(sizeof(Side::Copy::Range) == sizeof(iovec));
    Side::Copy& copy = mine_.copy;
    // The kernel copies range by range, so a tail in a range of its own lands last.
    copy.ranges[0].address.store(remote, relaxed);
    copy.ranges[0].length.store(local.size() - tail, relaxed);
    copy.ranges[1].address.store(remote + local.size() - tail, relaxed);
    copy.ranges[1].length.store(tail, relaxed);
    copy.key.store(key, relaxed);
    copy.running.store(1);

    long copied = 0;
    if (theirs_.status.allows_copy.load() != 0 && still_valid()) {
        const iovec here{local.data(), local.size()};
        copied = syscall(direction == Direction::to_peer ? SYS_process_vm_writev : SYS_process_vm_readv,
                         peer_, &here, 1, copy.ranges.data(), tail != 0 ? 2 : 1, 0);
    }
    const int error = copied < 0 ? errno : 0;
    copy.running.store(0, std::memory_order_release);

    if (copied == static_cast<long>(local.size()))
        return Copied::all;
    if (theirs_.status.allows_copy.load() == 0 || !still_valid())
        return Copied::refused;
    if (error == 0 || error == EFAULT)
        return Copied::faulted;
    can_copy_ = false;
    mine_.status.can_copy = 0;
    return Copied::denied;
}

Copied PeerMemory::copy(Direction direction, Bytes local, std::uint64_t remote) noexcept {
    return guarded_copy(direction, local, remote, 0, 0, [] { return true; });
}

Copied PeerMemory::copy_granted(Direction direction, Bytes local, const Segment& target,
                                std::uint32_t offset) noexcept {
    const Grant& grant = theirs_.grants[target.key % granted_.size()];
    const std::uint32_t needed =
        direction == Direction::to_peer ? transport::access::remote_write : transport::access::remote_read;
    const std::uint64_t version = grant.version;
    if (version % 2 != 0 || grant.key != target.key || (grant.access & needed) == 0 ||
        !within(grant.base, grant.length, target.address, target.length))
        return Copied::refused;
    const bool has_tail = direction == Direction::to_peer && offset + local.size() == target.length;
    return guarded_copy(direction, local, target.address + offset,
                        has_tail && local.size() > sizeof(Tail) ? sizeof(Tail) : 0, target.key,
                        [&] { return grant.version == version; });
}

void PeerMemory::grant(Key& key) noexcept {
    const std::size_t index = key.value % granted_.size();
    if (granted_[index] == key.value || !peer_can_copy())
        return;
    key.shown_to_peer = true;
    granted_[index] = key.value;
    rewrite(mine_.grants[index], key);
}

void PeerMemory::withdraw(std::uint32_t key) noexcept {
    if (const std::size_t index = key % granted_.size(); granted_[index] == key) {
        granted_[index] = 0;
        rewrite(mine_.grants[index], {});
    }
    // Even a grant that has since been replaced may still be in use.
    wait_for_copy(key);
}

void PeerMemory::shut_out() noexcept {
    mine_.status.allows_copy.store(0);
    wait_for_copy(std::nullopt);
}

void PeerMemory::wait_for_copy(std::optional<std::uint32_t> key) noexcept {
    Side::Copy& copy = theirs_.copy;
    // We have waited for this very copy before, and emptied it.
    if (emptied_ && copy.ranges[0].length.load() == 0 && copy.ranges[1].length.load() == 0)
        return;
    emptied_ = false;
    const auto start = std::chrono::steady_clock::now();
    for (Backoff backoff; allowed_ && copy.running.load() != 0 && (!key || copy.key.load() == *key);
         backoff.pause()) {
        const auto waited = std::chrono::steady_clock::now() - start;
        if (waited < usual_wait || (waited < longest_wait && !is_halted(peer_)))
            continue;
        // The peer stands between its check and its system call, or is dead. If it goes on, it copies
        // nothing.
        copy.ranges[1].length.store(0);
        copy.ranges[0].length.store(0);
        emptied_ = waited >= longest_wait || is_halted(peer_);
        if (emptied_)
            return;
    }
}

} // namespace dapl::soft
