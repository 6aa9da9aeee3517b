// The life of an EVD, and the events that do not come from a completion queue.
#include "dapl/core/evd.hpp"

#include "dapl/core/calls.hpp"
#include "dapl/core/service_point.hpp"
#include "dapl/support/event_fd.hpp"
#include "dapl/support/log.hpp"

namespace dapl::core {
namespace {

constexpr unsigned known_flags = DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG | DAT_EVD_EXTENSION_BASE;
/// An async EVD that nobody drains keeps this many events beyond its length, and then drops them.
constexpr std::uint32_t most_surplus_async_events = 65536;

} // namespace

void EventRing::reserve(std::uint64_t capacity) {
    if (capacity <= capacity_)
        return;
    if (capacity > std::uint64_t{1} << 31)
        throw std::bad_alloc();
    const auto rounded = std::bit_ceil(static_cast<std::uint32_t>(capacity));
    auto slots = std::make_unique_for_overwrite<QueuedEvent[]>(rounded);
    for (std::uint32_t i = 0; i < size_; ++i)
        slots[i] = at(i);
    slots_ = std::move(slots);
    capacity_ = rounded;
    head_ = 0;
}

QueuedEvent* EventRing::next_slot() noexcept {
    if (size_ == capacity_) [[unlikely]] {
        try {
            reserve(std::uint64_t{size_} + 1);
        } catch (const std::bad_alloc&) {
            return nullptr;
        }
    }
    return &at(size_);
}

Evd::Feed::Feed(Evd* evd, std::uint32_t depth, bool solicited)
    : evd_(evd), depth_(depth), solicited_(solicited) {
    if (evd == nullptr)
        return;
    const std::lock_guard lock(evd->lock());
    if (evd->role_ != Role::sink)
        evd->ring_.reserve(evd->length_ + evd->reserved_ + depth);
    const bool was_solicited_only = evd->solicited_only();
    evd->reserved_ += depth;
    ++evd->feeds_;
    evd->solicited_feeds_ += solicited ? 1 : 0;
    // A sleeper or the CNO's watch may have armed the queue too narrowly, or before it had work to wait for.
    if ((was_solicited_only || evd->feeds_ == 1) && (evd->cno_ || evd->waiter_ != nullptr))
        evd->arm();
}

Evd::Feed& Evd::Feed::operator=(Feed&& other) noexcept {
    std::swap(evd_, other.evd_);
    std::swap(depth_, other.depth_);
    std::swap(solicited_, other.solicited_);
    return *this;
}

Evd::Feed::~Feed() {
    if (!evd_)
        return;
    const std::lock_guard lock(evd_->lock());
    evd_->reserved_ -= depth_;
    --evd_->feeds_;
    evd_->solicited_feeds_ -= solicited_ ? 1 : 0;
}

Evd::Evd(Ia& ia, DAT_COUNT length, DAT_EVD_FLAGS flags, Role role, Cno* cno)
    : length_(static_cast<std::uint32_t>(length)), flags_(flags), role_(role) {
    require(length <= ia.info().max_cq_depth, error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_TEVD),
            "the length is above max_evd_qlen");
    ring_.reserve(length_);
    if ((flags & (DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG)) != 0)
        cq_ = ia.device().create_cq(length);
    set_cno(cno);
}

Evd::~Evd() {
    for (DAT_EVENT discarded; ring_.size() != 0;)
        pop(discarded);
    if (cno_)
        cno_->forget(*this, cno_->users == 1);
}

void Evd::require_stream(DAT_EVD_FLAGS flag, DAT_RETURN_SUBTYPE subtype) const {
    require((flags_ & flag) != 0, error(DAT_INVALID_HANDLE, subtype),
            "the EVD was not created for these events");
}

void Evd::push(const DAT_EVENT& event) noexcept {
    if (QueuedEvent* slot = ring_.next_slot()) {
        *slot = {event};
        slot->event.evd_handle = handle_of(this);
        commit();
    }
}

void Evd::wake_waiter() noexcept {
    if (waiter_->wake_fd >= 0)
        raise_event_fd(std::exchange(waiter_->wake_fd, -1));
}

void Evd::notify() noexcept {
    if (waiter_ != nullptr) {
        waiter_->notified = true;
        if (ring_.size() >= waiter_->threshold)
            wake_waiter();
    } else if (cno_ && enabled_) {
        cno_->trigger(handle_of(this));
    }
}

void Evd::release_waiters() noexcept {
    if (waiter_ != nullptr) {
        waiter_->aborted = true;
        wake_waiter();
        waiter_ = nullptr;
    }
}

/// Says whether the EVD has just become full, so that one spell of overflow is reported once.
bool Evd::note_overflow() noexcept {
    const bool full = ring_.size() >= length_;
    return !std::exchange(overflowing_, full) && full;
}

void Evd::deliver(const DAT_EVENT& event) noexcept {
    bool overflowed = false;
    {
        const std::lock_guard guard(lock());
        // Completions wait in their own queue and never overflow, so they do not count against the length.
        overflowed = !cq_ && note_overflow();
        if (role_ == Role::async && ring_.size() >= length_ + most_surplus_async_events)
            return;
        ++counters[DCNT_EVD_CONN_CALLBACK];
        push(event);
        notify();
    }
    if (overflowed && ia_of(*this).async_evd() != this)
        ia_of(*this).raise(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle_of(this), DAT_EVD_OVERFLOW_ERROR);
}

bool Evd::admits_request() noexcept {
    std::unique_lock guard(lock());
    const bool overflowed = note_overflow();
    const bool admitted = !overflowing_;
    guard.unlock();
    if (overflowed)
        ia_of(*this).raise(DAT_ASYNC_ERROR_EVD_OVERFLOW, handle_of(this), DAT_EVD_OVERFLOW_ERROR);
    return admitted;
}

DAT_RETURN Evd::post_software_event(const DAT_EVENT& event) noexcept {
    if (event.event_number != DAT_SOFTWARE_EVENT)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    if ((flags_ & DAT_EVD_SOFTWARE_FLAG) == 0)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1);
    if (ring_.size() >= length_)
        return error(DAT_QUEUE_FULL);
    DAT_EVENT copy{DAT_SOFTWARE_EVENT};
    copy.event_data.software_event_data = event.event_data.software_event_data;
    push(copy);
    notify();
    return DAT_SUCCESS;
}

void Evd::resize(DAT_COUNT length) {
    require_argument(length > 0 && length <= ia_of(*this).info().max_cq_depth, 2,
                     "the length must be from 1 to max_evd_qlen");
    const auto wanted = static_cast<std::uint32_t>(length);
    const std::lock_guard guard(lock());
    require(waiter_ == nullptr || waiter_->threshold <= wanted,
            error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_WAITER),
            "a waiter's threshold is above the new length");
    if (wanted < length_) {
        if (drain(wanted + 1) && !solicited_only())
            notify();
        require(ring_.size() <= wanted, error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE),
                "more events are queued than the new length holds");
    }
    ring_.reserve(wanted + reserved_);
    if (cq_)
        cq_->resize(length);
    length_ = wanted;
}

void Evd::arm() noexcept {
    // A request for any completion cannot be narrowed later, so it waits for the first feed to say which
    // count.
    if (feeds_ != 0)
        cq_->arm(solicited_only());
}

bool Evd::refill() noexcept {
    return drain(length_) || ring_.size() >= length_;
}

void Evd::answer_notification() noexcept {
    if (!cq_->take_notification())
        return;
    ++counters[DCNT_EVD_DTO_CALLBACK];
    // Arming is one-shot and sees only later completions, so it comes before the poll. The sleeper that
    // armed the queue may not be the one who got here.
    if (cno_ || (waiter_ != nullptr && (waiter_->wake_fd >= 0 || solicited_only())))
        arm();
    // Only the notification tells that a receive was solicited, and a query may have collected it already.
    if (refill() || (solicited_only() && ring_.size() != 0))
        notify();
}

void Evd::set_cno(Cno* cno) {
    if (cno == cno_.get())
        return;
    const std::lock_guard guard(lock());
    if (cno == nullptr)
        cq_watch_.cancel();
    else if (cq_ && !cq_watch_)
        cq_watch_ = transport::Watch(cq_->notification_fd(), transport::Watch::For::reading, [this] {
            const std::lock_guard watching(lock());
            answer_notification();
        });
    // What has already arrived belongs to the old CNO.
    collect();
    if (cno_)
        cno_->forget(*this, false);
    cno_ = Use(cno);
    if (cno_ && cq_) {
        arm();
        collect();
    }
}

void Evd::set_enabled(bool enabled) {
    const std::lock_guard guard(lock());
    // What has already arrived is judged by the old state.
    if (cno_ && cq_) {
        answer_notification();
        collect();
    }
    enabled_ = enabled;
}

void Evd::set_waitable(bool waitable) {
    const std::lock_guard guard(lock());
    waitable_ = waitable;
    if (!waitable && waiter_ != nullptr) {
        waiter_->dismissed = true;
        wake_waiter();
    }
}

DAT_EVD_PARAM Evd::describe() {
    const int state = (enabled_ ? DAT_EVD_STATE_ENABLED : DAT_EVD_STATE_DISABLED) |
                      (waitable_ ? DAT_EVD_STATE_WAITABLE : DAT_EVD_STATE_UNWAITABLE);
    return {ia_of(*this).public_handle(), static_cast<DAT_COUNT>(length_), static_cast<DAT_EVD_STATE>(state),
            handle_of(cno_.get()), flags_};
}

std::vector<DAT_CR_HANDLE> Evd::queued_requests() {
    std::vector<DAT_CR_HANDLE> requests;
    const std::lock_guard guard(lock());
    for (std::uint32_t i = 0; i < ring_.size(); ++i) {
        const DAT_EVENT& event = ring_.at(i).event;
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT ||
            event.event_number == static_cast<DAT_EVENT_NUMBER>(DAT_IB_UD_CONNECTION_REQUEST_EVENT))
            requests.push_back(event.event_data.cr_arrival_event_data.cr_handle);
    }
    return requests;
}

void evd_create(DAT_IA_HANDLE ia_handle, DAT_COUNT length, DAT_CNO_HANDLE cno, DAT_EVD_FLAGS flags,
                DAT_EVD_HANDLE* result) {
    Ia& ia = resolve<Ia>(ia_handle);
    require_argument(length > 0, 2, "the length must be positive");
    Cno* attached = resolve_optional<Cno>(ia, cno);
    require_argument((flags & ~known_flags) == 0, 4, "unknown EVD flags");
    output(result, 5);
    *result = handle_of(&ia.create<Evd>(length, flags, Evd::Role::consumer, attached));
}

void evd_query(DAT_EVD_HANDLE handle, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM* result) {
    answer_query(mask, result, resolve<Evd>(handle).describe());
}

void evd_modify_cno(DAT_EVD_HANDLE handle, DAT_CNO_HANDLE cno) {
    Evd& evd = resolve<Evd>(handle);
    evd.set_cno(resolve_optional<Cno>(ia_of(evd), cno));
}

void evd_enable(DAT_EVD_HANDLE handle) {
    resolve<Evd>(handle).set_enabled(true);
}

void evd_disable(DAT_EVD_HANDLE handle) {
    resolve<Evd>(handle).set_enabled(false);
}

void evd_set_unwaitable(DAT_EVD_HANDLE handle) {
    resolve<Evd>(handle).set_waitable(false);
}

void evd_clear_unwaitable(DAT_EVD_HANDLE handle) {
    resolve<Evd>(handle).set_waitable(true);
}

void evd_resize(DAT_EVD_HANDLE handle, DAT_COUNT length) {
    Evd& evd = resolve<Evd>(handle);
    provider_log()(Topic::evd, "resizing EVD ", hex(handle), " to ", length);
    evd.resize(length);
}

void evd_free(DAT_EVD_HANDLE handle) {
    Evd& evd = resolve<Evd>(handle);
    require(evd.users == 0, error(DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_IN_USE),
            "an endpoint, a service point or an IA sends events to the EVD");
    // Nobody can answer these any more, so their peers are refused rather than left waiting.
    for (DAT_CR_HANDLE request : evd.queued_requests())
        if (auto* unanswered = find<ConnectionRequest>(request))
            destroy(*unanswered);
    destroy(evd);
}

DAT_RETURN evd_post_se(DAT_EVD_HANDLE handle, const DAT_EVENT* event) {
    Header& header = *static_cast<Header*>(handle);
    const std::lock_guard lock(header.lock);
    if (!holds<Evd>(header))
        return error(DAT_INVALID_HANDLE, Evd::invalid_handle);
    if (event == nullptr)
        return error(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
    return object_of<Evd>(header).post_software_event(*event);
}

} // namespace dapl::core
