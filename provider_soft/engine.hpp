// What stands in for the adapter's processor: it moves every link of one IA forward.
//
// While the consumer polls, its own thread does the work and a helper thread only checks, once a tick, that
// it still does. That is supervision. When the polling stops the helper takes over: it arms every link and
// sleeps until one of them rings. So outside supervision each member is either armed or on the helper's
// list, and nobody may put work off.
#pragma once

#include "dapl/support/event_fd.hpp"
#include "dapl/support/spin_lock.hpp"
#include "provider_soft/keys.hpp"

#include <chrono>
#include <poll.h>
#include <sys/epoll.h>
#include <thread>
#include <unordered_map>

namespace dapl::soft {

enum class Activity : std::uint8_t {
    idle,
    worked,
    unfinished, ///< There is more to do at once; it stopped so as not to hold the lock for long.
};

/// On whose behalf a member is served.
enum class Pace : std::uint8_t {
    polling,    ///< Someone will be back soon, so work may be put off to save system calls.
    settling,   ///< Nothing may be left for later.
    unattended, ///< The same, and the consumer is away.
};

/// A queue pair with a socket, as the engine sees it. All of it needs the engine's lock.
class Member {
public:
    virtual Activity serve(Pace pace) noexcept = 0;
    /// Asks for one epoll event when there is something to do. The engine serves it once more afterwards.
    virtual void arm() noexcept = 0;
    /// That event has come.
    virtual void on_event() noexcept = 0;
    /// Whether it waits for its peer, and so must stay among the polled.
    [[nodiscard]] virtual bool busy() const noexcept { return false; }
    /// The consumer is polling in earnest.
    virtual void on_attentive() noexcept {}
    /// A key has been withdrawn. When this returns, the peer no longer copies by it.
    virtual void on_withdrawn(std::uint32_t /*key*/) noexcept {}

protected:
    ~Member() = default;

    /// The socket to ask before reading, if finding it empty costs a system call. Set before joining.
    int polled_fd_ = -1;
    /// False while the engine knows that socket to be empty.
    bool may_be_readable_ = true;

private:
    friend class Engine;
    std::uint64_t id_ = 0;
    bool hot_ = false;    ///< The consumer's polls look at it.
    bool awake_ = false;  ///< It is on the helper's list.
    bool active_ = false; ///< It has had traffic since the last sweep.
};

class Engine {
public:
    Engine();
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine();

    /// One lock guards all queues, links and keys of the IA. No other lock of ours is taken under it.
    alignas(cache_line) SpinLock lock;
    KeyTable keys;

    /// Starts the helper, unless it runs already. Needs the control mutex.
    void start();

    // The rest needs the lock.

    /// Watches `fd` for `events`, and has the member served. These two need the control mutex too.
    void join(Member& member, int fd, std::uint32_t events);
    void leave(Member& member, int fd) noexcept;
    /// Changes the events that a member's socket is watched for.
    void rewatch(const Member& member, int fd, std::uint32_t events) noexcept;

    /// One round of progress for a consumer that has found its queue empty.
    void poll() noexcept;

    [[nodiscard]] Pace pace() const { return supervising_ ? Pace::polling : Pace::settling; }

    /// Follows up on what a post did to a member.
    void after_post(Member& member, Activity activity) noexcept {
        idle_polls_ = 0;
        heat(member);
        if (activity == Activity::unfinished && !supervising_) [[unlikely]]
            call_helper(member);
    }

    /// The consumer is about to sleep.
    void hand_over() noexcept;
    /// Removes a key, and waits for peers that are copying by it.
    void withdraw(Key& key) noexcept;

private:
    using Clock = std::chrono::steady_clock;

    void heat(Member& member) noexcept {
        member.active_ = true;
        if (!member.hot_) [[unlikely]]
            make_hot(member);
    }
    void make_hot(Member& member) noexcept;
    void wake(Member& member) noexcept;
    void call_helper(Member& member) noexcept;
    void ask_sockets() noexcept;
    void supervise() noexcept;
    void end_supervision() noexcept;
    /// Serves the helper's list once, and arms what has run dry. True if any had work.
    bool attend(Pace pace) noexcept;
    void on_tick(Clock::time_point now) noexcept;
    void sweep() noexcept;
    void read_mail() noexcept;
    bool lock_briefly() noexcept;
    void run() noexcept;

    std::vector<Member*> hot_;
    bool supervising_ = false;
    std::uint32_t polled_sockets_ = 0; ///< Among the hot members.
    std::uint64_t polls_ = 0;
    std::uint32_t idle_polls_ = 0; ///< In a row.
    /// How many polls it takes to trust the consumer again. It grows when the helper finds traffic first.
    std::uint32_t patience_;
    std::uint64_t supervise_at_ = 0;

    /// The events that the helper has fetched. Storing the count hands them to whoever next holds the lock,
    /// and zeroing it hands the array back.
    std::atomic<int> mail_count_{0};
    std::array<epoll_event, 64> mail_{};
    std::vector<Member*> awake_;
    std::vector<pollfd> questions_;
    std::unordered_map<std::uint64_t, Member*> members_;
    std::uint64_t last_id_ = 0;
    std::uint64_t polls_at_tick_ = 0;
    std::uint32_t ticks_left_ = 0; ///< The helper sleeps without a time limit only when this is zero.
    std::uint32_t ticks_ = 0;
    Clock::time_point next_sweep_;
    bool stopping_ = false;
    UniqueFd epoll_;
    UniqueFd bell_;
    std::thread helper_;
};

} // namespace dapl::soft
