#include "dapl/transport/reactor.hpp"

#include "dapl/support/deadline.hpp"
#include "dapl/support/descriptor_state.hpp"
#include "dapl/support/log.hpp"
#include "dapl/support/standard_slots.hpp"
#include "dapl/transport/error.hpp"
#include "dapl/transport/fork_handlers.hpp"
#include "dapl/transport/start_thread.hpp"

// Boost 1.74 uses std::exchange without including its header.
#include <utility>

#include <array>
#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <optional>
#include <pthread.h>

namespace dapl::transport {
namespace {

namespace asio = boost::asio;

/// A consumer's agent may block the loop's thread, and must not hold up a close for ever.
constexpr time_t join_patience_seconds = 5;

struct Loop {
    asio::io_context context{1};
    asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
    // Its construction opens Asio's descriptors now, while a failure can still be reported.
    asio::steady_timer first_timer{context};
    pthread_t thread{};
};

/// The loop belongs to its thread. This pointer changes under the control mutex and `post_mutex`, so either
/// is enough to use it.
Loop* loop = nullptr;
std::mutex post_mutex;
std::size_t loop_users = 0; ///< Under the control mutex.
std::atomic<unsigned> generation{0};

void run(Loop* given) {
    const std::unique_ptr<Loop> own(given);
    for (bool finished = false; !finished;) {
        try {
            own->context.run();
            finished = true;
        } catch (const std::exception& error) {
            provider_log()(Topic::error, "control thread: ", error.what());
        }
    }
    // The last user may still be inside the call that ended the run.
    const std::lock_guard lock(post_mutex);
}

void before_fork() {
    control_mutex().lock();
    post_mutex.lock();
}

void after_fork() {
    post_mutex.unlock();
    control_mutex().unlock();
}

void after_fork_in_child() {
    // The child has no loop thread, and the parent still uses the loop's descriptors.
    [[gnu::used, maybe_unused]] static Loop* abandoned = nullptr;
    abandoned = std::exchange(loop, nullptr);
    loop_users = 0;
    ++generation;
    after_fork();
}

const ForkHandlers loop_fork_handlers(before_fork, after_fork, after_fork_in_child);

void start_loop() {
    loop_fork_handlers.require();
    std::unique_ptr<Loop> fresh;
    try {
        errno = 0;
        fresh = std::make_unique<Loop>();
        // Asio does not check that epoll took its own descriptors, without which the loop would never wake.
        if (errno == ENOMEM || errno == ENOSPC)
            throw_errno(errno, "set up the control thread");
    } catch (const boost::system::system_error& error) {
        throw_errno(error.code().value(), "set up the control thread");
    }
    // The thread frees the loop, and so cannot be joined by it. It runs until the loop's last user has gone.
    const auto body = [own = fresh.get()] { run(own); };
    fresh->thread =
        start_thread("dapl-control", Thread::Stack::foreign_code, body).release().value_or(pthread_t{});
    const std::lock_guard lock(post_mutex);
    loop = fresh.release();
}

void add_user() {
    if (loop == nullptr)
        start_loop();
    ++loop_users;
}

/// After the last user, gives the thread. That runs what has been posted, and ends.
std::optional<pthread_t> remove_user_and_take_thread() noexcept {
    if (--loop_users != 0)
        return std::nullopt;
    const std::lock_guard lock(post_mutex);
    Loop& ending = *std::exchange(loop, nullptr);
    ending.work.reset();
    return ending.thread;
}

void remove_user() noexcept {
    if (const auto thread = remove_user_and_take_thread())
        pthread_detach(*thread);
}

/// Holds Asio's record of one wait. Asio releases the record before it calls the handler.
struct alignas(std::max_align_t) WaitRoom {
    std::array<std::byte, 256> bytes;
};

template <class T>
struct WaitAllocator {
    using value_type = T;

    explicit WaitAllocator(WaitRoom* own) : room(own) {}
    template <class Other>
    explicit WaitAllocator(const WaitAllocator<Other>& other) : room(other.room) {}

    T* allocate(std::size_t) {
        static_assert(sizeof(T) <= sizeof(WaitRoom));
        return reinterpret_cast<T*>(room);
    }
    void deallocate(T*, std::size_t) noexcept {}
    bool operator==(const WaitAllocator&) const = default;

    WaitRoom* room;
};

} // namespace

std::mutex& control_mutex() {
    static std::mutex mutex;
    return mutex;
}

unsigned fork_generation() {
    return generation.load(std::memory_order_relaxed);
}

ReactorUse::ReactorUse() {
    add_user();
}

ReactorUse::~ReactorUse() {
    if (held_)
        remove_user();
}

void ReactorUse::release_and_wait() noexcept {
    const auto thread = std::exchange(held_, false) ? remove_user_and_take_thread() : std::nullopt;
    if (!thread)
        return;
    const Unlocked unlocked;
    const timespec limit{time(nullptr) + join_patience_seconds, 0};
    if (pthread_equal(*thread, pthread_self()) != 0 || pthread_timedjoin_np(*thread, nullptr, &limit) != 0)
        pthread_detach(*thread);
}

void post_unlocked(Callback callback) {
    const std::lock_guard lock(post_mutex);
    if (loop != nullptr)
        asio::post(loop->context, std::move(callback));
}

void post(Callback callback) {
    post_unlocked([callback = std::move(callback)]() mutable {
        const std::lock_guard lock(control_mutex());
        // What the callback captured is destroyed under the mutex too.
        std::exchange(callback, nullptr)();
    });
}

struct Watch::State : std::enable_shared_from_this<State> {
    using Descriptor = asio::posix::stream_descriptor;

    State(For what, Callback function) : direction(what), callback(std::move(function)) {}

    // With Asio's own allocator, a wait that found no memory would silently end the watch.
    struct Handler {
        using allocator_type = WaitAllocator<Handler>;
        [[nodiscard]] allocator_type get_allocator() const noexcept { return allocator_type(&self->room); }
        void operator()(const boost::system::error_code&) const { self->fire(); }

        std::shared_ptr<State> self;
    };

    void wait() {
        if (!std::exchange(waiting, true))
            descriptor.async_wait(direction == For::reading ? Descriptor::wait_read : Descriptor::wait_write,
                                  Handler{shared_from_this()});
    }

    void fire() {
        const std::lock_guard lock(control_mutex());
        waiting = false;
        if (paused || !descriptor.is_open())
            return;
        // Asio asks epoll afresh for each wait, so a descriptor that stays ready fires again. Waiting first
        // keeps the watch alive if the callback throws; the price is a wake-up that the callback has since
        // satisfied, which the poll filters out.
        wait();
        if (!shows(descriptor.native_handle(), direction == For::reading ? POLLIN : POLLOUT))
            return;
        const StandardSlots slots;
        callback();
    }

    Descriptor descriptor{loop->context};
    For direction;
    Callback callback;
    WaitRoom room{};
    bool waiting = false;
    bool paused = false;
    Timer resumption;
};

Watch::Watch(int fd, For direction, Callback callback) {
    const ReactorUse running;
    Watch watch;
    watch.state_ = std::make_shared<State>(direction, std::move(callback));
    add_user();
    boost::system::error_code error;
    watch.state_->descriptor.assign(fd, error);
    if (error)
        throw_errno(error.value(), "watch a descriptor");
    watch.state_->wait();
    state_ = std::move(watch.state_);
}

Watch& Watch::operator=(Watch&& other) noexcept {
    cancel();
    state_ = std::move(other.state_);
    return *this;
}

void Watch::cancel() noexcept {
    if (auto state = std::exchange(state_, nullptr)) {
        state->resumption.cancel();
        state->descriptor.release();
        state.reset();
        remove_user();
    }
}

void Watch::pause(std::chrono::microseconds delay) {
    state_->resumption = Timer(delay, [&state = *state_] {
        state.paused = false;
        state.wait();
    });
    state_->paused = true;
}

struct Timer::State : std::enable_shared_from_this<State> {
    State(std::chrono::microseconds delay, Callback function)
        : deadline(Clock::now(), delay), callback(std::move(function)) {}

    void wait() {
        timer.expires_at(deadline.time());
        timer.async_wait([weak = weak_from_this()](const boost::system::error_code&) {
            const std::lock_guard lock(control_mutex());
            if (const auto state = weak.lock())
                state->fire();
        });
    }

    void fire() {
        try {
            if (!deadline.passed(Clock::now()))
                return wait();
        } catch (const std::bad_alloc&) {
            // It does without the extension.
        }
        std::exchange(callback, nullptr)();
    }

    asio::steady_timer timer{loop->context};
    Deadline deadline;
    Callback callback;
};

Timer::Timer(std::chrono::microseconds delay, Callback callback) {
    const ReactorUse running;
    auto state = std::make_shared<State>(delay, std::move(callback));
    state->wait();
    add_user();
    state_ = std::move(state);
}

Timer& Timer::operator=(Timer&& other) noexcept {
    cancel();
    state_ = std::move(other.state_);
    return *this;
}

void Timer::cancel() noexcept {
    if (std::exchange(state_, nullptr) == nullptr)
        return;
    remove_user();
}

} // namespace dapl::transport
