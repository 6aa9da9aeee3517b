// A completion queue. It only links records, so it has no length and cannot overrun.
#pragma once

#include "dapl/transport/device.hpp"
#include "provider_soft/progress/poller.hpp"
#include "provider_soft/queues/wqe.hpp"
#include "provider_soft/tcp/stream_buffer.hpp"

namespace dapl::soft {

/// Thread safety: any thread may call `add` and `has_listener`. The core serialises the rest.
class CompletionQueue final : public transport::Cq {
public:
    explicit CompletionQueue(Progress& progress) : poller_(progress, *this), progress_(progress) {}
    CompletionQueue(const CompletionQueue&) = delete;
    CompletionQueue& operator=(const CompletionQueue&) = delete;
    ~CompletionQueue() override { stop_listening(); }

    void resize(int /*length*/) override {}
    int notification_fd() override;
    void arm(bool solicited_only) noexcept override;
    bool take_notification() noexcept override;
    void stop_listening() noexcept override;
    void note_other_event() noexcept override { poller_.note_completion(false); }
    [[nodiscard]] bool has_listener() const { return listened_to_; }

    Poller& poller() { return poller_; }
    /// For the TCP links that receive on it, which one thread is likely to serve. Needs the control mutex.
    SpareBuffers& spare_buffers() { return spares_ ? *spares_ : spares_.emplace(); }

    [[gnu::always_inline]] transport::Polled poll(transport::Wanted wanted) noexcept {
        const bool all = wanted == transport::Wanted::all;
        // A queue that one direction of one link feeds gives its backlog without serving the link, which on
        // TCP is a system call. Any other is always served, or its own posts could keep it from its receives.
        const bool serves = all || !has_backlog_.load(std::memory_order_relaxed) || !poller_.has_one_member();
        const bool yields = serves && poller_.poll(all);
        if (has_backlog_.load(std::memory_order_relaxed))
            take_backlog();
        if (batch.empty())
            return yields ? transport::Polled::nothing_for_long : transport::Polled::nothing;
        poller_.note_completion(batch.first()->is_receive());
        return all ? transport::Polled::all : transport::Polled::part;
    }

    /// Takes completed work from a queue pair whose lock the caller holds. A poll's own finds go straight to
    /// its batch, unless they would overtake others or a notification is owed.
    [[gnu::always_inline]] void add(WqeList<Wqe>& completed, bool solicited,
                                    const CompletionQueue* polled) noexcept {
        if (polled != nullptr && polled == this && !has_backlog_.load(std::memory_order_relaxed) &&
            armed_.load(std::memory_order_relaxed) == Armed::no) [[likely]]
            batch.append(completed);
        else
            add_to_backlog(completed, solicited);
    }

    /// What has been polled, and not yet taken by the core.
    WqeList<Wqe> batch;

private:
    enum class Armed : std::uint8_t { no, for_solicited, for_any };

    void add_to_backlog(WqeList<Wqe>& completed, bool solicited) noexcept;
    void take_backlog() noexcept;

    Poller poller_;
    // These three change under the lock, which comes after those of slots.
    std::atomic<bool> has_backlog_{false};
    std::atomic<Armed> armed_{Armed::no};
    WqeList<Wqe> backlog_; ///< What has completed outside this queue's polls.
    SpinLock lock_;
    std::atomic<bool> listened_to_{false};
    Progress& progress_;
    UniqueFd notification_;
    std::optional<SpareBuffers> spares_;
};

} // namespace dapl::soft
