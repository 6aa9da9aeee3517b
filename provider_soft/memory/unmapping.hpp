// Withdraws an adapter's keys when their memory is unmapped or replaced.
#pragma once

#include "dapl/support/unmap_watcher.hpp"
#include "provider_soft/memory/keys.hpp"
#include "provider_soft/progress/qp_table.hpp"

namespace dapl::soft {

/// Keeps memory watched for as long as it lives.
class WatchedPages {
public:
    /// It is empty if the watcher is null, or the pages cannot be watched.
    WatchedPages(UnmapWatcher* watcher, std::uint64_t address, std::uint64_t length)
        : watcher_(watcher),
          pages_(watcher != nullptr && length != 0 ? watcher->watch({address, address + length})
                                                   : std::nullopt) {}
    WatchedPages(const WatchedPages&) = delete;
    WatchedPages& operator=(const WatchedPages&) = delete;
    ~WatchedPages() {
        if (pages_)
            watcher_->unwatch(*pages_);
    }

    explicit operator bool() const { return pages_.has_value(); }

private:
    UnmapWatcher* watcher_;
    std::optional<AddressRange> pages_;
};

/// Thread safety: it is made and destroyed under the control mutex.
class Unmapping final : UnmapListener {
public:
    Unmapping(KeyTable& keys, QpTable& queue_pairs);
    Unmapping(const Unmapping&) = delete;
    Unmapping& operator=(const Unmapping&) = delete;
    ~Unmapping();

    /// Null where nothing can be watched.
    [[nodiscard]] UnmapWatcher* watcher() const { return watcher_.get(); }

private:
    void hold() noexcept override;
    void on_unmapped(std::span<const AddressRange> ranges) noexcept override;

    KeyTable& keys_;
    QpTable& queue_pairs_;
    std::shared_ptr<UnmapWatcher> watcher_;
    std::uint32_t held_slots_ = 0; ///< Only the watcher's thread uses it.
};

} // namespace dapl::soft
