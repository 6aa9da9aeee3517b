// The adapters of one execution context, and the pump that takes their events. Include dat_asio.hpp, not
// this file.
//
// The pump is a handler that polls for a moment and then posts itself again, so the context's other work
// gets every second turn. After a quiet spell it stops, and leaves an agent on each CNO to post it again.
#pragma once

#include "asio_operation.hpp"
#include "endpoint.hpp"
#include "memory.hpp"

#include <boost/asio/async_result.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

namespace dat::detail {

/// An endpoint or a service point, to which the pump passes events.
struct target : std::enable_shared_from_this<target> {
    target() = default;
    target(const target&) = delete;
    virtual ~target() = default;
    virtual void on_event(const DAT_EVENT& event) = 0;
    /// Aborts every operation. The target stays known to the service until its DAT object has been freed.
    virtual void close() = 0;
};

class chunk_pool;

/// An open adapter. One EVD takes all its events, so an endpoint's completions come before its end.
struct device {
    explicit device(const std::string& opened) : name(opened), adapter(opened) {}

    std::string name;
    ia adapter;
    pz zone{adapter};
    cno trigger{adapter};
    evd events{adapter, std::min(4096, adapter.limits().max_evd_qlen),
               DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG | DAT_EVD_CR_FLAG, trigger};
    bool has_agent = false;
    std::shared_ptr<chunk_pool> chunks; ///< Made for the first stream.
};

/// Decides how long to poll before sleeping. Sleeping costs tens of microseconds for each message, but
/// polling is a waste when messages are rare.
class patience {
public:
    void note_start() noexcept { state_ = state::active; }

    void note_finish() noexcept {
        if (state_ == state::polling)
            sleeps_ = 0;
        state_ = state::active;
    }

    /// After a few waits that polling has not shortened, it is tried only now and then.
    [[nodiscard]] bool polls() const noexcept { return sleeps_ < 4 || sleeps_ % 32 == 0; }

    [[nodiscard]] bool is_waiting() const noexcept { return state_ == state::polling; }

    /// Call it after each turn that has found nothing.
    [[nodiscard]] bool exhausted() noexcept {
        const clock::time_point now = clock::now();
        if (state_ == state::active) {
            since_ = now;
            state_ = state::polling;
        }
        if (state_ == state::polling && (!polls() || now - since_ >= longest)) {
            ++sleeps_;
            state_ = state::asleep;
        }
        return state_ == state::asleep;
    }

private:
    using clock = std::chrono::steady_clock;
    /// Long enough for a sleeping peer to wake and answer, so that two ends find their way back to polling.
    static constexpr timeout longest{200};

    clock::time_point since_;
    unsigned sleeps_ = 0; ///< since polling last paid
    enum class state { active, polling, asleep } state_ = state::active;
};

class service : public asio::execution_context::service {
public:
    static inline asio::execution_context::id id;
    /// How long run() and the context's destructor wait for a peer to take what was written before a close.
    static constexpr std::chrono::seconds linger{10};

    explicit service(asio::execution_context& owner) : asio::execution_context::service(owner) {}
    /// Endpoints that still linger go before their adapters.
    ~service() override { targets.clear(); }

    static service& of(const asio::any_io_executor& executor) {
        auto& found = asio::use_service<service>(asio::query(executor, asio::execution::context));
        std::call_once(found.started_, [&] {
            found.timer_.emplace(
                asio::prefer(without_strand(executor), asio::execution::outstanding_work.untracked));
            found.executor_ = found.timer_->get_executor();
        });
        return found;
    }

    /// Holds the mutex, which guards every object of the context. The operations that have finished
    /// meanwhile complete after its release, because a handler's destructor may close a stream.
    class lock {
    public:
        explicit lock(service& owner) : owner_(owner) { owner.mutex_.lock(); }
        lock(const lock&) = delete;
        ~lock() { release(false); }

        /// With `may_run_here`, the first handler is called before this returns, and may throw.
        void release(bool may_run_here) {
            if (!std::exchange(held_, false))
                return;
            operation* const first = owner_.finished_.take_all();
            operation* each = may_run_here && first != nullptr ? first->next : first;
            owner_.has_posted_ |= each != nullptr;
            owner_.mutex_.unlock();
            while (each != nullptr)
                std::exchange(each, each->next)->complete(false);
            if (may_run_here && first != nullptr)
                first->complete(true);
        }

    private:
        service& owner_;
        bool held_ = true;
    };

    // ---- These take the mutex ----

    void start(operation& started) {
        const lock held(*this);
        patience_.note_start();
        place(started, started.advance());
        schedule();
    }

    void cancel(operation& victim) {
        const lock held(*this);
        if (victim.place != nullptr && victim.place->cancellable)
            place(victim.place->remove(victim), victim.fail(asio::error::operation_aborted));
    }

    /// Carries an operation out in the calling thread, which need not be one that runs the context.
    template <class Step>
    std::size_t block(Step&& step, error_code& result, std::string* cause = nullptr) {
        struct blocking final : operation {
            explicit blocking(Step& body) : work(body) { blocks = true; }
            queue* advance() override { return take_step(work, *this); }
            void complete(bool) override {}
            Step& work;
        } call(step);
        start(call);
        await([&] { return call.place == nullptr; }, std::chrono::steady_clock::time_point::max());
        result = call.error;
        if (cause != nullptr)
            *cause = std::move(call.cause);
        return call.size;
    }

    template <class Step>
    std::size_t block(Step&& step, const char* action) {
        error_code result;
        std::string cause;
        const std::size_t size = block(step, result, &cause);
        if (result)
            throw boost::system::system_error(result, cause.empty() ? action : cause);
        return size;
    }

    void close(target& object) {
        const lock held(*this);
        object.close();
    }

    // ---- These need the mutex held ----

    device& open(const std::string& name) {
        for (const auto& each : devices_)
            if (each->name == name)
                return *each;
        if (stopped_)
            throw error(code(DAT_ABORT), "the execution context has been shut down");
        return *devices_.emplace_back(std::make_unique<device>(name));
    }

    /// Lets the waiting operations go on, in order, as far as they can.
    void resume(queue& waiting) {
        while (!waiting.empty()) {
            queue* next = waiting.front().advance();
            if (next == &waiting)
                return;
            place(waiting.pop(), next);
        }
    }

    void finish_all(queue& waiting, error_code why) {
        while (!waiting.empty()) {
            operation& each = waiting.pop();
            place(each, each.fail(why));
        }
    }

    /// Puts an operation in a queue, or with none ends it.
    void place(operation& moved, queue* next) {
        if (next != nullptr)
            return next->push(moved);
        patience_.note_finish();
        if (!moved.blocks)
            finished_.push(moved);
        else if (sleepers_ != 0)
            wake_sleepers();
    }

    /// Takes a bounded number of events from each adapter, and tells whether there were any.
    bool poll() {
        bool found = false;
        for (const auto& each : devices_) {
            DAT_EVENT event;
            int taken = 0;
            for (; taken < 64 && each->events.dequeue(event); ++taken)
                deliver(event);
            found |= taken != 0;
            // An agent makes the library raise an interrupt for every event.
            if (taken != 0 && each->has_agent && sleepers_ == 0 && patience_.polls()) {
                set_agent(*each, {});
                schedule();
            }
        }
        return found;
    }

    /// Makes sure that the pump has another turn.
    void schedule() {
        if (!scheduled_.exchange(true))
            asio::post(executor_, [this] { pump(); });
    }

    std::unordered_map<DAT_HANDLE, std::shared_ptr<target>> targets;
    std::map<std::string, device*> by_address;
    std::size_t closing = 0; ///< connections that the program has closed, and that have yet to end
    std::uint64_t serials = 0;

private:
    /// Within a strand, the pump would hold every handler of the context to that strand's pace.
    static asio::any_io_executor without_strand(const asio::any_io_executor& executor) {
        using of_context = asio::strand<asio::io_context::executor_type>;
        using of_any = asio::strand<asio::any_io_executor>;
        if (executor.target_type() == typeid(of_context))
            return executor.target<of_context>()->get_inner_executor();
        if (executor.target_type() == typeid(of_any))
            return without_strand(executor.target<of_any>()->get_inner_executor());
        return executor;
    }

    void deliver(const DAT_EVENT& event) {
        const DAT_EVENT_DATA& data = event.event_data;
        DAT_HANDLE subject = data.connect_event_data.ep_handle;
        if (event.event_number == DAT_DTO_COMPLETION_EVENT)
            subject = data.dto_completion_event_data.ep_handle;
        else if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
            subject = data.cr_arrival_event_data.sp_handle.psp_handle;
        if (const auto found = targets.find(subject); found != targets.end())
            std::shared_ptr(found->second)->on_event(event);
        else if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
            cr(event).reset();
    }

    /// A turn is short while a handler may be ready, and otherwise lasts some microseconds, since going round
    /// the context costs a system call. Against turns of one length, this gives 1.5 times the round trips.
    bool poll_for_a_turn() {
        if (!patience_.is_waiting())
            return poll();
        const auto end = std::chrono::steady_clock::now() + timeout(3);
        for (unsigned polls = 1; polls % 16 != 0 || std::chrono::steady_clock::now() < end; ++polls)
            if (poll())
                return true;
        return false;
    }

    /// An agent is called once, on a thread of the library. It must not take the mutex, which is held during
    /// calls that wait for that thread.
    static void on_trigger(DAT_PVOID self, DAT_EVD_HANDLE) {
        static_cast<service*>(self)->wake_sleepers();
        static_cast<service*>(self)->schedule();
    }

    static void set_agent(device& on, DAT_OS_WAIT_PROXY_AGENT agent) {
        check(dat_cno_modify_agent(on.trigger, agent), "cannot set the agent of a CNO");
        on.has_agent = agent.proxy_agent_func != nullptr;
    }

    /// An event that came before an agent was set calls none, so a last poll follows.
    bool ready_to_sleep() {
        for (const auto& each : devices_)
            set_agent(*each, {this, on_trigger});
        return !poll();
    }

    void wake_sleepers() {
        const std::lock_guard held(sleep_mutex_);
        ++wakeups_;
        woken_.notify_all();
    }

    void pump() {
        lock held(*this);
        if (stopped_)
            return;
        scheduled_ = false;
        // Handlers that were posted since the last turn began may still be queued behind this one, and a
        // handler that ran here would overtake them.
        const bool may_run_here = !std::exchange(has_posted_, false);
        if (poll_for_a_turn() || !patience_.exhausted() || !ready_to_sleep())
            schedule();
        // The timer only keeps run() from returning, and the process from ending, before the data has left.
        if (std::exchange(lingering_, closing != 0) != (closing != 0)) {
            timer_->expires_after(linger);
            if (lingering_)
                timer_->async_wait([](error_code) {});
        }
        held.release(may_run_here);
    }

    template <class Done>
    void await(const Done& done, std::chrono::steady_clock::time_point deadline) {
        for (;;) {
            std::uint64_t seen = 0;
            {
                const lock held(*this);
                if (done())
                    return;
                if (poll_for_a_turn() || !patience_.exhausted())
                    continue;
                seen = wakeups_;
                if (!ready_to_sleep())
                    continue;
                ++sleepers_;
            }
            std::unique_lock asleep(sleep_mutex_);
            const bool woken = woken_.wait_until(asleep, deadline, [&] { return wakeups_ != seen; });
            asleep.unlock();
            const lock held(*this);
            --sleepers_;
            if (!woken)
                return;
        }
    }

    /// Handlers are destroyed without being called, as in all of Asio. The adapters stay open until the
    /// destructor, since a handler that another service holds may still own memory of theirs.
    void shutdown() override {
        scheduled_ = true;
        operation* dropped = nullptr;
        {
            const lock held(*this);
            stopped_ = true;
            for (const auto& each : decltype(targets)(targets))
                each.second->close();
            dropped = finished_.take_all();
        }
        while (dropped != nullptr)
            delete std::exchange(dropped, dropped->next);
        await([this] { return closing == 0; }, std::chrono::steady_clock::now() + linger);
        for (const auto& each : devices_) {
            // Freeing the CNO waits for an agent that is under way.
            dat_evd_modify_cno(each->events, nullptr);
            each->trigger.reset();
        }
        timer_.reset();
        executor_ = nullptr;
    }

    std::once_flag started_;
    asio::any_io_executor executor_;
    std::optional<asio::steady_timer> timer_;
    std::atomic<bool> scheduled_ = false;

    std::mutex mutex_;
    std::vector<std::unique_ptr<device>> devices_;
    queue finished_;
    patience patience_;
    unsigned sleepers_ = 0;
    bool lingering_ = false, stopped_ = false;
    bool has_posted_ = false;

    std::mutex sleep_mutex_;
    std::condition_variable woken_;
    std::atomic<std::uint64_t> wakeups_ = 0;
};

using default_token = asio::default_completion_token_t<asio::any_io_executor>;

template <class Signature>
struct initiation {
    using executor_type = asio::any_io_executor;
    [[nodiscard]] const executor_type& get_executor() const noexcept { return executor; }

    template <class Handler, class Step>
    void operator()(Handler&& handler, Step step) const {
#if BOOST_VERSION >= 107700
        auto slot = asio::get_associated_cancellation_slot(handler);
#endif
        auto made = std::make_unique<async_operation<Signature, Step, std::decay_t<Handler>>>(
            std::move(step), std::forward<Handler>(handler), executor);
#if BOOST_VERSION >= 107700
        if (slot.is_connected())
            slot.assign(
                [owner = owner, victim = made.get()](asio::cancellation_type) { owner->cancel(*victim); });
#endif
        owner->start(*made.release());
    }

    service* owner;
    executor_type executor;
};

/// What every class of dat_asio.hpp has: an executor, and a target that is closed with the object.
template <class Target>
class io_object {
public:
    using executor_type = asio::any_io_executor;
    [[nodiscard]] executor_type get_executor() const noexcept { return executor_; }

    /// An object that has been moved from is closed, and can be used again.
    io_object(io_object&& other) noexcept
        : executor_(other.executor_), service_(other.service_), device_(other.device_),
          target_(std::move(other.target_)) {}
    io_object& operator=(io_object&& other) noexcept {
        io_object taken(std::move(other));
        std::swap(executor_, taken.executor_);
        std::swap(service_, taken.service_);
        std::swap(device_, taken.device_);
        std::swap(target_, taken.target_);
        return *this;
    }
    ~io_object() { close(); }

    /// Operations that are under way complete with operation_aborted.
    void close() {
        if (const std::shared_ptr<Target> closed = std::move(target_))
            service_->close(*closed);
    }
    void close(error_code& result) {
        close();
        result = {};
    }

protected:
    explicit io_object(const executor_type& executor, device* chosen = nullptr)
        : executor_(executor), service_(&service::of(executor)), device_(chosen) {}

    template <class Signature, class Token, class Step>
    auto initiate(Token&& token, Step step) {
        return asio::async_initiate<Token, Signature>(initiation<Signature>{service_, executor_}, token,
                                                      std::move(step));
    }

    executor_type executor_;
    service* service_;
    device* device_;
    std::shared_ptr<Target> target_;
};

} // namespace dat::detail
