#include "provider_soft/progress/progress.hpp"

#include "dapl/support/event_fd.hpp"
#include "dapl/transport/error.hpp"
#include "dapl/transport/reactor.hpp"
#include "dapl/transport/start_thread.hpp"
#include "provider_soft/progress/epoll.hpp"
#include "provider_soft/queues/completion_queue.hpp"

#include <map>

namespace dapl::soft {
namespace {

/// The adapters whose helpers run, with the fork generation that owns each. Under the control mutex.
std::map<Progress*, unsigned>& running_adapters() {
    static auto& adapters = *new std::map<Progress*, unsigned>;
    return adapters;
}

/// Gives each socket one turn, so that a peer that is stopped uses up no time of the others'.
bool owes_after_exit_round() {
    bool owes = false;
    for (const auto& [progress, generation] : running_adapters())
        if (generation == transport::fork_generation())
            progress->queue_pairs().for_each_with_bit(~std::uint64_t{0}, [&](QpSlot& slot) {
                owes |= slot.socket >= 0 && !(lock_at_exit(slot.lock) && slot.served->on_exit());
            });
    return owes;
}

/// Programs post their last sends and exit without waiting, so what is corked or owed goes out now.
[[gnu::destructor]] void flush_at_exit() {
    const auto control = lock_at_exit(transport::control_mutex());
    const Clock::time_point deadline = Clock::now() + tunable::goodbye_wait;
    for (Backoff backoff; control && owes_after_exit_round() && Clock::now() < deadline;)
        backoff.pause();
}

} // namespace

Progress::Progress(ReadySet& ready, Clock::duration tick, Clock::duration watchdog_period)
    : ready_(ready), queue_pairs_(ready), duty_(tick), watchdog_period_(watchdog_period) {
    publish_duty();
}

Progress::~Progress() {
    running_adapters().erase(this);
    if (!helper_.joinable())
        return;
    stopping_ = true;
    raise_event_fd(wake_.get());
    helper_.join();
}

void Progress::start() {
    if (has_started())
        return;
    const auto required = [](UniqueFd fd) {
        if (!fd)
            transport::throw_errno(errno, "set up the progress thread");
        return fd;
    };
    sockets_ = required(UniqueFd(epoll_create1(EPOLL_CLOEXEC)));
    alarms_ = required(UniqueFd(epoll_create1(EPOLL_CLOEXEC)));
    wake_ = required(open_event_fd());
    if (!control_epoll(alarms_, EPOLL_CTL_ADD, wake_.get(), EPOLLIN, wake_entry) ||
        !control_epoll(alarms_, EPOLL_CTL_ADD, sockets_.get(), 0, sockets_entry))
        transport::throw_errno(errno, "set up the progress thread");
    running_adapters()[this] = transport::fork_generation();
    helper_ = transport::start_thread("dapl-progress", Thread::Stack::foreign_code, [this] { run_helper(); });
}

void Progress::attach(QpSlot& slot, Served& served, int socket, int doorbell) {
    slot.lock.assert_held();
    if (socket >= 0 ? !control_epoll(sockets_, EPOLL_CTL_ADD, socket, EPOLLONESHOT, slot.index)
                    : !control_epoll(alarms_, EPOLL_CTL_ADD, doorbell, EPOLLIN, slot.index))
        transport::throw_errno(errno, "watch a socket");
    change_duty([&] {
        slot.served = &served;
        slot.socket = socket;
        slot.doorbell = doorbell;
        sockets_attached_ += socket >= 0 ? 1 : 0;
    });
    slot.lapses = 0;
    // A link begins hot in its peer's eyes, and the peer may have sent already.
    if (!heat_unless_attended(slot))
        summon(slot);
}

void Progress::detach(QpSlot& slot) noexcept {
    slot.lock.assert_held();
    control_epoll(slot.socket >= 0 ? sockets_ : alarms_, EPOLL_CTL_DEL, std::max(slot.socket, slot.doorbell),
                  0, 0);
    note_unwatched(slot);
    change_duty([&] {
        sockets_attached_ -= slot.socket >= 0 ? 1 : 0;
        slot.served = nullptr;
        slot.socket = slot.doorbell = -1;
    });
    slot.resting = true;
    slot.deferred = false;
    set_awaiting(slot, false);
    slot.visitor = 0;
    slot.bit.clear();
}

void Progress::wake_helper() noexcept {
    if (!wake_pending_.exchange(true))
        raise_event_fd(wake_.get());
}

void Progress::schedule(QpSlot& slot) noexcept {
    slot.bit.set();
    if (ready_.armed != 0)
        summon(slot);
}

void Progress::summon(QpSlot& slot) noexcept {
    slot.summoned = true;
    slot.bit.set();
    wake_helper();
}

void Progress::start_watchdog(QpSlot& slot) noexcept {
    if (slot.wants_watchdog.load(std::memory_order_relaxed))
        return;
    slot.wants_watchdog = true;
    if (!watchdog_wanted_.exchange(true))
        wake_helper();
}

bool Progress::is_attended(const QpSlot& slot) const noexcept {
    return state_ == Duty::State::attentive || slot.queues[0].load()->has_listener() ||
           slot.queues[1].load()->has_listener();
}

bool Progress::heat_unless_attended(QpSlot& slot) noexcept {
    slot.served->on_wake();
    if (is_attended(slot))
        return false;
    // CompletionQueue::arm and Progress::tick store their state and then scan the bits. So either they find
    // this bit, or the two loads below find their state.
    if (!slot.bit.is_set())
        slot.bit.set();
    if (is_attended(slot)) {
        summon(slot);
        return false;
    }
    if (state_ == Duty::State::dormant)
        wake_helper();
    slot.resting = false;
    set_awaiting(slot, false);
    slot.active = true;
    return true;
}

Activity Progress::tend(QpSlot& slot, Visit& visit) noexcept {
    slot.lock.assert_held();
    if (slot.served != nullptr && heat_unless_attended(slot))
        return slot.serve(visit);
    const Activity activity = rest(slot, visit);
    if (activity == Activity::unfinished && visit.pace != Pace::by_helper)
        summon(slot);
    return activity;
}

Activity Progress::rest(QpSlot& slot, Visit& visit) noexcept {
    slot.lock.assert_held();
    if (slot.served == nullptr) {
        slot.bit.clear();
        return Activity::idle;
    }
    const Pace pace = std::exchange(visit.pace, std::max(visit.pace, Pace::flushing));
    Activity activity = slot.is_left_to_epoll() ? Activity::idle : slot.serve(visit);
    if (activity != Activity::unfinished) {
        slot.resting = true;
        slot.bit.clear();
        slot.served->on_rest();
        // What was sent before the peer could see `on_rest` has not been announced.
        if (!slot.is_left_to_epoll())
            activity = std::max(activity, slot.serve(visit));
    }
    if (activity == Activity::unfinished)
        slot.bit.set();
    else
        watch_socket(slot);
    visit.pace = pace;
    return activity;
}

void Progress::watch_socket(QpSlot& slot) noexcept {
    const std::uint32_t events = slot.served->awaited_events();
    // If epoll has just reported the socket, the thread that took the report is about to set the bit.
    if ((slot.watched_events & events) == events)
        return;
    if (slot.watched_events.exchange(events) == 0)
        ++watched_sockets_;
    // Input is the usual case, which edges spare a system call for each message.
    const std::uint32_t mode = events == EPOLLIN ? EPOLLRDHUP | EPOLLET : EPOLLONESHOT;
    control_epoll(sockets_, EPOLL_CTL_MOD, slot.socket, events | mode, slot.index);
}

void Progress::unwatch_socket(QpSlot& slot) noexcept {
    if (note_unwatched(slot))
        control_epoll(sockets_, EPOLL_CTL_MOD, slot.socket, EPOLLONESHOT, slot.index);
}

bool Progress::note_unwatched(QpSlot& slot) noexcept {
    if (slot.watched_events == 0 || slot.watched_events.exchange(0) == 0)
        return false;
    --watched_sockets_;
    return true;
}

QpSlot& Progress::take_socket_event(std::uint32_t index, std::uint32_t events) noexcept {
    QpSlot& slot = queue_pairs_.at(index);
    slot.readable = true;
    // An end behind the data gets no second edge, and room is reported once. Watching anew tells what holds.
    if (events != EPOLLIN || slot.watched_events != EPOLLIN)
        note_unwatched(slot);
    return slot;
}

void Progress::poll_sockets() noexcept {
    take_epoll_events(sockets_, 0, [this](std::uint32_t index, std::uint32_t events) {
        schedule(take_socket_event(index, events));
    });
}

void Progress::publish_duty() noexcept {
    // Peers and pollers read these two all the time, so they are written only when they change.
    if (state_ != duty_.state())
        state_ = duty_.state();
    const bool armed = listeners_ != 0 || duty_.state() != Duty::State::ticking;
    if ((ready_.armed != 0) != armed)
        ready_.armed = armed ? 1 : 0;
    if (sockets_attached_ != 0 && std::exchange(helper_watches_sockets_, armed) != armed)
        control_epoll(alarms_, EPOLL_CTL_MOD, sockets_.get(), armed ? EPOLLIN : 0U, sockets_entry);
}

void Progress::add_listener() noexcept {
    change_duty([this] { ++listeners_; });
}

void Progress::remove_listener() noexcept {
    change_duty([this] { --listeners_; });
}

void Progress::trust_caller() noexcept {
    has_lapsed_ = false;
    ++waits_seen_;
    if (ready_.absent.load(std::memory_order_relaxed) != 0)
        ready_.absent.store(0, std::memory_order_relaxed);
    if (state_.load(std::memory_order_relaxed) == Duty::State::attentive)
        change_duty([this] { duty_.on_caller_waiting(); });
}

} // namespace dapl::soft
