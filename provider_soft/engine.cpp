#include "provider_soft/engine.hpp"

#include "dapl/transport/error.hpp"
#include "dapl/transport/reactor.hpp"
#include "dapl/transport/work.hpp"

#include <map>

namespace dapl::soft {
namespace {

using namespace std::chrono_literals;

constexpr auto tick = 1ms;
/// The helper goes on ticking this long after it takes over, so that a consumer which comes back soon
/// need not wake it.
constexpr std::uint32_t grace_ticks = 8;
constexpr std::uint32_t brisk_polls = 256;
constexpr unsigned lock_attempts = 16;
constexpr auto lock_nap = 10us;
constexpr std::uint32_t least_patience = 32;
constexpr std::uint32_t most_patience = 4096;
constexpr std::uint32_t ticks_to_halve_patience = 32;

/// A member without traffic between two sweeps is no longer polled, unless the IA has only a few.
constexpr auto sweep_period = 10ms;
constexpr std::size_t always_hot = 4;
/// With more sockets than this, one poll() is cheaper than trying each.
constexpr std::uint32_t few_sockets = 1;

/// Powers of two. A core is crowded when a yield takes long, because another thread ran.
constexpr std::uint32_t polls_per_yield_alone = 1024;
constexpr std::uint32_t polls_per_yield_crowded = 8;
constexpr auto slow_yield = 3us;
// Of the process, since the engine may be gone once its poller has released the locks.
std::atomic<std::uint32_t> polls_per_yield{polls_per_yield_alone};
std::atomic<bool> yield_due{false};

/// The engines whose helpers run, with the fork generation that owns each. Under the control mutex.
std::map<Engine*, unsigned>& running_engines() {
    static auto& engines = *new std::map<Engine*, unsigned>;
    return engines;
}

/// Bounded, since the exiting thread itself may hold the lock.
template <class Lock>
std::unique_lock<Lock> lock_if_soon_free(Lock& lock) {
    std::unique_lock held(lock, std::defer_lock);
    Backoff backoff;
    for (int attempts = 500; attempts != 0 && !held.try_lock(); --attempts)
        backoff.pause();
    return held;
}

/// A process that exits right after a receive must still send the acknowledgement that it had put off.
[[gnu::destructor]] void settle_at_exit() {
    const auto control = lock_if_soon_free(transport::control_mutex());
    if (!control)
        return;
    for (const auto& [engine, generation] : running_engines())
        if (generation == transport::fork_generation())
            if (const auto held = lock_if_soon_free(engine->lock))
                engine->hand_over();
}

/// A short time slice lets a thread that wakes pre-empt one that spins, from Linux 6.12 on.
void ask_for_short_slices() {
    struct {
        std::uint32_t size, policy;
        std::uint64_t flags;
        std::int32_t nice;
        std::uint32_t priority;
        std::uint64_t runtime, deadline, period;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = 100'000;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

/// Offers the core to others, one of whom may be the peer.
[[gnu::noinline]] void yield() noexcept {
    using Clock = std::chrono::steady_clock;
    yield_due.store(false, std::memory_order_relaxed);
    const Clock::time_point before = Clock::now();
    sched_yield();
    const std::uint32_t period = polls_per_yield.load(std::memory_order_relaxed);
    polls_per_yield.store(Clock::now() - before > slow_yield ? polls_per_yield_crowded
                                                             : std::min(2 * period, polls_per_yield_alone),
                          std::memory_order_relaxed);
}

} // namespace

Engine::Engine() : patience_(least_patience) {}

Engine::~Engine() {
    running_engines().erase(this);
    if (!helper_.joinable())
        return;
    {
        const std::lock_guard held(lock);
        stopping_ = true;
    }
    raise_event_fd(bell_.get());
    helper_.join();
}

void Engine::start() {
    if (helper_.joinable())
        return;
    epoll_.reset(epoll_create1(EPOLL_CLOEXEC));
    if (epoll_)
        bell_ = open_event_fd();
    epoll_event event{EPOLLIN, {.u64 = 0}};
    if (!epoll_ || !bell_ || epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, bell_.get(), &event) != 0)
        transport::throw_errno(errno, "set up the progress thread");
    running_engines()[this] = transport::fork_generation();
    try {
        transport::with_signals_blocked([this] { helper_ = std::thread([this] { run(); }); });
    } catch (const std::system_error& error) {
        transport::throw_errno(error.code().value(), "start the progress thread");
    }
}

void Engine::join(Member& member, int fd, std::uint32_t events) {
    // With room for all, the data path never allocates.
    if (const std::size_t room = 2 * members_.size() + 2; members_.size() >= questions_.size()) {
        hot_.reserve(room);
        awake_.reserve(room);
        questions_.resize(room);
    }
    member.id_ = ++last_id_;
    members_[member.id_] = &member;
    epoll_event event{events, {.u64 = member.id_}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
        const int error = errno;
        members_.erase(member.id_);
        transport::throw_errno(error, "watch a socket");
    }
    if (hot_.size() < always_hot)
        heat(member);
    call_helper(member);
}

void Engine::leave(Member& member, int fd) noexcept {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    members_.erase(member.id_);
    if (std::exchange(member.hot_, false)) {
        std::erase(hot_, &member);
        polled_sockets_ -= member.polled_fd_ >= 0 ? 1 : 0;
    }
    if (std::exchange(member.awake_, false))
        std::erase(awake_, &member);
}

void Engine::rewatch(const Member& member, int fd, std::uint32_t events) noexcept {
    epoll_event event{events, {.u64 = member.id_}};
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Engine::make_hot(Member& member) noexcept {
    member.hot_ = true;
    hot_.push_back(&member);
    polled_sockets_ += member.polled_fd_ >= 0 ? 1 : 0;
}

void Engine::wake(Member& member) noexcept {
    if (!std::exchange(member.awake_, true))
        awake_.push_back(&member);
}

void Engine::call_helper(Member& member) noexcept {
    // With a list that is not empty, the helper is on its way already.
    if (awake_.empty())
        raise_event_fd(bell_.get());
    wake(member);
}

void Engine::ask_sockets() noexcept {
    nfds_t count = 0;
    for (const Member* member : hot_)
        if (member->polled_fd_ >= 0)
            questions_[count++] = {member->polled_fd_, POLLIN, 0};
    const timespec now{};
    if (syscall(SYS_ppoll, questions_.data(), count, &now, nullptr, 0) < 0)
        return;
    count = 0;
    for (Member* member : hot_)
        if (member->polled_fd_ >= 0)
            member->may_be_readable_ = questions_[count++].revents != 0;
}

void Engine::poll() noexcept {
    if (mail_count_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
        read_mail();
        attend(Pace::settling);
        if (!awake_.empty())
            raise_event_fd(bell_.get());
    }
    if (polled_sockets_ > few_sockets) [[unlikely]]
        ask_sockets();
    Activity most = Activity::idle;
    for (Member* member : hot_) {
        const Activity activity = member->serve(pace());
        if (activity != Activity::idle) {
            member->active_ = true;
            most = std::max(most, activity);
        }
    }
    ++polls_;
    if (!supervising_ && (most == Activity::unfinished || polls_ >= supervise_at_)) [[unlikely]]
        supervise();
    if (most != Activity::idle) {
        idle_polls_ = 0;
        return;
    }
    if (++idle_polls_ == patience_) [[unlikely]]
        for (Member* member : hot_)
            member->on_attentive();
    if ((idle_polls_ & (polls_per_yield.load(std::memory_order_relaxed) - 1)) == 0) [[unlikely]]
        yield_due.store(true, std::memory_order_relaxed);
}

void Engine::supervise() noexcept {
    if (members_.empty())
        return;
    supervising_ = true;
    if (std::exchange(ticks_left_, grace_ticks) == 0)
        raise_event_fd(bell_.get());
}

void Engine::end_supervision() noexcept {
    supervising_ = false;
    for (Member* member : hot_)
        wake(*member);
}

void Engine::hand_over() noexcept {
    supervise_at_ = polls_ + patience_;
    if (!supervising_)
        return;
    end_supervision();
    attend(Pace::settling);
    if (!awake_.empty())
        raise_event_fd(bell_.get());
}

void Engine::withdraw(Key& key) noexcept {
    const Key withdrawn = std::exchange(key, {});
    if (withdrawn.shown_to_peer) {
        for (const auto& [id, member] : members_)
            member->on_withdrawn(withdrawn.value);
    } else {
        // Otherwise only a transfer in progress can involve the peer, and those are all hot.
        for (Member* member : hot_)
            member->on_withdrawn(withdrawn.value);
    }
}

bool Engine::attend(Pace pace) noexcept {
    bool worked = false;
    const auto serve = [&](Member& member, Pace how) {
        member.may_be_readable_ = true;
        const Activity activity = member.serve(how);
        if (activity != Activity::idle) {
            worked = true;
            idle_polls_ = 0;
            heat(member);
        }
        return activity;
    };
    std::erase_if(awake_, [&](Member* member) {
        const Activity activity = serve(*member, supervising_ ? Pace::settling : pace);
        bool done = supervising_ && member->hot_;
        if (!done && activity != Activity::unfinished) {
            member->arm();
            done = serve(*member, supervising_ ? Pace::settling : pace) != Activity::unfinished;
        }
        member->awake_ = !done;
        return done;
    });
    return worked;
}

void Engine::sweep() noexcept {
    std::size_t count = hot_.size();
    std::erase_if(hot_, [&](Member* member) {
        // An idle socket costs each poll a system call, so even a few are too many. The last member stays.
        const bool spare = count > 1 && (member->polled_fd_ >= 0 || members_.size() > always_hot);
        if (std::exchange(member->active_, false) || !spare || member->busy())
            return false;
        --count;
        member->hot_ = false;
        polled_sockets_ -= member->polled_fd_ >= 0 ? 1 : 0;
        wake(*member);
        return true;
    });
}

void Engine::on_tick(Clock::time_point now) noexcept {
    if (supervising_ && polls_ == polls_at_tick_) {
        end_supervision();
        if (attend(Pace::unattended))
            patience_ = std::min(4 * patience_, most_patience);
        supervise_at_ = polls_ + patience_;
    } else if (supervising_) {
        // Work is put off for a number of polls, which for a consumer that polls seldom would be a long time.
        if (polls_ - polls_at_tick_ < brisk_polls)
            for (Member* member : hot_)
                wake(*member);
        if (++ticks_ % ticks_to_halve_patience == 0)
            patience_ = std::max(patience_ / 2, least_patience);
    } else if (!supervising_ && ticks_left_ != 0) {
        --ticks_left_;
    }
    polls_at_tick_ = polls_;
    if (now >= next_sweep_) {
        next_sweep_ = now + sweep_period;
        sweep();
    }
}

void Engine::read_mail() noexcept {
    const auto count = static_cast<std::size_t>(mail_count_.load(std::memory_order_acquire));
    if (count == 0)
        return;
    for (const epoll_event& event : std::span(mail_.data(), count)) {
        // A member is named by a number, since it may have gone since the event.
        const std::uint64_t id = event.data.u64;
        if (const auto found = members_.find(id); found != members_.end()) {
            found->second->on_event();
            wake(*found->second);
        } else if (id == 0) {
            clear_event_fd(bell_.get());
        }
    }
    mail_count_.store(0, std::memory_order_release);
}

bool Engine::lock_briefly() noexcept {
    for (unsigned attempt = 0; attempt < lock_attempts; ++attempt, cpu_relax())
        if (lock.try_lock())
            return true;
    return false;
}

void Engine::run() noexcept {
    pthread_setname_np(pthread_self(), "dapl-progress");
    ask_for_short_slices();
    Clock::time_point next_tick;
    for (int timeout = 0;;) {
        if (mail_count_.load(std::memory_order_acquire) == 0)
            mail_count_.store(
                std::max(epoll_wait(epoll_.get(), mail_.data(), static_cast<int>(mail_.size()), timeout), 0),
                std::memory_order_release);
        // We may just have pre-empted the lock's holder, and yielding to it is slow. A mere tick can wait,
        // and a holder that polls reads the mail itself.
        if (!lock_briefly()) {
            if (timeout == 0 || mail_count_.load(std::memory_order_relaxed) != 0)
                std::this_thread::sleep_for(lock_nap);
            timeout = timeout == 0 ? 0 : static_cast<int>(tick.count());
            continue;
        }
        const std::lock_guard held(lock, std::adopt_lock);
        const Clock::time_point now = Clock::now();
        read_mail();
        if (stopping_)
            return;
        if (now >= next_tick) {
            next_tick = now + tick;
            on_tick(now);
        }
        attend(Pace::unattended);
        timeout = !awake_.empty() ? 0 : ticks_left_ != 0 ? static_cast<int>(tick.count()) : -1;
    }
}

} // namespace dapl::soft

void dapl::transport::give_way() noexcept {
    if (soft::yield_due.load(std::memory_order_relaxed)) [[unlikely]]
        soft::yield();
}
