#include "provider_soft/memory/unmapping.hpp"

#include "dapl/support/environment.hpp"
#include "dapl/support/log.hpp"
#include "dapl/transport/fork_handlers.hpp"

#include <algorithm>
#include <system_error>

namespace dapl::soft {
namespace {

/// Under the control mutex, which a fork takes too.
std::weak_ptr<UnmapWatcher>& watcher_of_process() {
    // Never destroyed: other threads may still use it while the process exits.
    static auto& watcher = *new std::weak_ptr<UnmapWatcher>;
    return watcher;
}

void abandon_watcher() {
    if (const auto inherited = std::exchange(watcher_of_process(), {}).lock())
        inherited->abandon();
}

const transport::ForkHandlers watcher_fork_handlers(nullptr, nullptr, abandon_watcher);

std::shared_ptr<UnmapWatcher> find_or_start_watcher() {
    watcher_fork_handlers.require();
    std::shared_ptr<UnmapWatcher> watcher = watcher_of_process().lock();
    // valgrind does not know the call, and would complain of it.
    if (watcher || env_number("DAPL_SOFT_WATCH", 0, 1) == 0U || runs_under_valgrind())
        return watcher;
    try {
        watcher_of_process() = watcher = UnmapWatcher::create();
    } catch (const std::system_error& error) {
        transport::throw_errno(error.code().value(), "watch for memory that is unmapped");
    }
    if (!watcher)
        provider_log()(Topic::warning, "without userfaultfd, a key outlives the unmapping of its memory");
    return watcher;
}

} // namespace

Unmapping::Unmapping(KeyTable& keys, QpTable& queue_pairs)
    : keys_(keys), queue_pairs_(queue_pairs), watcher_(find_or_start_watcher()) {
    if (watcher_)
        watcher_->add(*this);
}

Unmapping::~Unmapping() {
    if (watcher_)
        watcher_->remove(*this);
}

/// No other thread takes the locks of two slots, so taking them all cannot deadlock.
void Unmapping::hold() noexcept {
    SpinLock::decline_bias();
    held_slots_ = queue_pairs_.words() * ReadySet::word_bits;
    for (std::uint32_t index = 0; index < held_slots_; ++index) {
        QpSlot& slot = queue_pairs_.at(index);
        slot.lock.lock();
        if (slot.served != nullptr)
            slot.served->revoke_grants();
    }
}

void Unmapping::on_unmapped(std::span<const AddressRange> ranges) noexcept {
    const auto is_gone = [ranges](const Permission& permission) {
        return (permission.access & watched_memory) != 0 &&
               std::ranges::any_of(ranges, [&](const AddressRange& range) {
                   return range.begin < permission.base + permission.length && permission.base < range.end;
               });
    };
    std::size_t next = 0;
    for (std::uint32_t key = 0; (key = keys_.invalidate_next(next, is_gone)) != 0;)
        for (std::uint32_t index = 0; index < held_slots_; ++index)
            if (Served* served = queue_pairs_.at(index).served)
                served->on_withdrawn(key);
    for (std::uint32_t index = 0; index < held_slots_; ++index)
        queue_pairs_.at(index).lock.unlock();
}

} // namespace dapl::soft
