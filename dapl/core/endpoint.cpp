// An endpoint's queues: building them, taking them down, and watching what they hold.
#include "dapl/core/endpoint.hpp"

#include <algorithm>

namespace dapl::core {
namespace {

using namespace std::chrono_literals;
using Mode = WorkQueue::Mode;

/// How long a stopped queue pair may take to flush. After that the rest is reported as flushed regardless.
constexpr auto flush_limit = 1s;
/// How long a queue pair in error may wait for the event that tells why.
constexpr auto reason_patience = 1s;
constexpr std::chrono::microseconds shortest_poll_delay = 100us;
constexpr std::chrono::microseconds longest_poll_delay = 20ms;
/// Room in the EVD for the connection events of one endpoint.
constexpr std::uint32_t connection_events = 2;

/// The locks of two EVDs that may be the same.
class EvdLocks {
public:
    EvdLocks(Evd& first, Evd& second) : first_(first.lock()), second_(second.lock(), std::defer_lock) {
        if (&first != &second)
            second_.lock();
    }

private:
    std::lock_guard<SpinLock> first_;
    std::unique_lock<SpinLock> second_;
};

transport::QpConfig qp_config(const EndpointSetup& setup, const transport::DeviceInfo& info) {
    const DAT_EP_ATTR& attr = setup.attr;
    transport::QpConfig config;
    config.datagram = setup.datagram();
    config.srq = setup.srq != nullptr ? &setup.srq->queue() : nullptr;
    config.send_depth = attr.max_request_dtos;
    config.receive_depth = setup.srq != nullptr ? 0 : attr.max_recv_dtos;
    // Programs leave the RDMA limits at zero, or at anything, and use max_request_iov for all requests.
    config.send_segments =
        std::min(std::max({1, attr.max_request_iov, attr.max_rdma_read_iov, attr.max_rdma_write_iov}),
                 info.max_segments);
    config.least_send_segments = std::max(1, attr.max_request_iov);
    config.receive_segments = setup.srq != nullptr ? 1 : std::max(1, attr.max_recv_iov);
    config.reads_in = attr.max_rdma_read_in;
    config.reads_out = attr.max_rdma_read_out;
    config.attributes = setup.named.list();
    return config;
}

} // namespace

Endpoint::Endpoint(Ia& ia, EndpointSetup setup)
    : requests(handle_of(this), header_of(*this).lock, header_of(*this).gate, *this),
      receives(handle_of(this), header_of(*this).receive_lock, header_of(*this).receive_gate, *this),
      comm{ia.info().address.family(), setup.datagram() ? SOCK_DGRAM : SOCK_STREAM, 0}, self_(*this) {
    configure(std::move(setup));
}

Endpoint::~Endpoint() {
    const QueueLocks locks(*this);
    destroy_qp(Outstanding::discard);
    withdraw_private_data();
    add_traffic_to(ia_of(*this).past_traffic);
}

void Endpoint::add_traffic_to(Traffic& total) const noexcept {
    const auto add = [](auto& sums, const auto& counts) {
        std::ranges::transform(sums, counts, sums.begin(), std::plus());
    };
    add(total.requests, requests.posted);
    add(total.receives, receives.completed);
    add(total.failures, requests.failures);
    add(total.failures, receives.failures);
}

/// The transport's slow half runs with the EVDs unlocked, since other endpoints complete there.
std::unique_ptr<transport::Qp> Endpoint::create_qp(const EndpointSetup& setup,
                                                   const transport::QpConfig& config, Evd& request_evd,
                                                   Evd& receive_evd) {
    std::unique_ptr<transport::Qp> qp;
    {
        const EvdLocks locks(request_evd, receive_evd);
        qp = setup.pz->pd->create_qp(config, *this);
    }
    try {
        qp->open();
        if (setup.srq != nullptr) {
            const std::lock_guard lock(receive_evd.lock());
            receive_evd.srq_receivers()[qp->number()] = &receives;
        }
    } catch (...) {
        qp->close();
        const EvdLocks locks(request_evd, receive_evd);
        qp.reset();
        throw;
    }
    return qp;
}

void Endpoint::configure(EndpointSetup setup) {
    Ia& ia = ia_of(*this);
    transport::QpConfig config = qp_config(setup, ia.info());
    Evd& request_evd = setup.request_evd != nullptr ? *setup.request_evd : sink_evd(ia);
    Evd& receive_evd = setup.receive_evd != nullptr ? *setup.receive_evd : sink_evd(ia);
    config.send_cq = request_evd.cq();
    config.receive_cq = receive_evd.cq();
    if (setup.srq != nullptr && setup.receive_evd == nullptr)
        setup.srq->completes_on(receive_evd);

    const QueueLocks locks(*this);
    require(std::ssize(recorded_receives_) <= config.receive_depth &&
                std::ranges::all_of(recorded_receives_,
                                    [&](const RecordedReceive& receive) {
                                        return std::ssize(receive.segments) <= config.receive_segments;
                                    }),
            error(DAT_INVALID_STATE), "the receives already posted do not fit the new attributes");
    WorkQueue::Slots request_slots(config.send_depth, transport::Direction::request, config.send_segments);
    WorkQueue::Slots receive_slots(config.receive_depth, transport::Direction::receive,
                                   config.receive_segments);
    Evd::Feed request_feed(request_evd, request_slots.depth + connection_events, false);
    Evd::Feed receive_feed(receive_evd, receive_slots.depth + connection_events,
                           (setup.attr.recv_completion_flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG) != 0);
    std::unique_ptr<transport::Qp> qp =
        setup.pz != nullptr ? create_qp(setup, config, request_evd, receive_evd) : nullptr;
    const int send_segments = qp ? qp->send_segments().value_or(config.send_segments) : config.send_segments;

    // Nothing fails from here on. The queue pair's end would end a pending connect, so that is set aside.
    std::list<Peer> pending;
    if (state_ == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING)
        pending.swap(peers_);
    destroy_qp(Outstanding::discard);
    withdraw_private_data();
    peers_.swap(pending);
    stopped_ = disconnect_once_established_ = false;
    qp_in_error_ = false;
    qp_ = std::move(qp);
    request_feed_ = std::move(request_feed);
    receive_feed_ = std::move(receive_feed);
    pz_use_ = Use(setup.pz);
    srq_use_ = Use(setup.srq);
    connect_use_ = Use(setup.connect_evd);
    setup_ = std::move(setup);
    {
        const EvdLocks evd_locks(request_evd, receive_evd);
        requests.restart(std::move(request_slots), send_segments, setup_.attr.request_completion_flags,
                         ia.info().exact_flush);
        receives.restart(std::move(receive_slots), config.receive_segments, setup_.attr.recv_completion_flags,
                         true);
        requests.qp = receives.qp = qp_.get();
        receives.datagrams = config.datagram;
        receives.early = !config.datagram;
        receives.drop_early_events();
    }
    if (qp_)
        for (const RecordedReceive& receive : recorded_receives_)
            qp_in_error_ = post_recorded(receive) != 0 || qp_in_error_;
    // Under the same locks: a receive flushed in between would be held back until the next connection.
    if (state_ == DAT_EP_STATE_DISCONNECTED)
        state_ = DAT_EP_STATE_UNCONNECTED;
    update_modes();
}

void Endpoint::set_state(DAT_EP_STATE state) {
    const QueueLocks locks(*this);
    state_ = state;
    update_modes();
}

void Endpoint::update_modes() noexcept {
    const bool datagram = setup_.datagram() && qp_;
    const bool accepted = state_ == DAT_EP_STATE_COMPLETION_PENDING;
    const auto choose = [this](WorkQueue& queue, Mode usual) {
        const bool stopped = stopped_ || queue.mode() == Mode::stopped;
        queue.set_mode(state_ == DAT_EP_STATE_DISCONNECTED ? Mode::flushing
                       : stopped                           ? Mode::stopped
                                                           : usual);
    };

    // Servers post straight after an accept, or as soon as the client's first write shows in their memory.
    requests.refusal = wrong_state(state_);
    if (datagram)
        choose(requests, Mode::datagram);
    else if (accepted && !disconnect_once_established_)
        choose(requests, Mode::recorded);
    else
        choose(requests, state_ == DAT_EP_STATE_CONNECTED ? Mode::open : Mode::refusing);

    receives.refusal = error(DAT_INVALID_STATE, DAT_INVALID_STATE_SRQ_IN_USE);
    if (setup_.srq != nullptr)
        receives.set_mode(Mode::refusing);
    else if (connected())
        choose(receives, has_watermark() ? Mode::checked : Mode::open);
    else
        choose(receives, accepted || datagram ? Mode::checked : Mode::recorded);
    if (receives.mode() != Mode::recorded && receives.mode() != Mode::stopped)
        recorded_receives_ = decltype(recorded_receives_)();
}

void Endpoint::stop_posting(WorkQueue& queue) noexcept {
    queue.set_mode(Mode::stopped);
    on_qp_error();
}

void Endpoint::on_qp_error() noexcept {
    if (!qp_in_error_.exchange(true))
        review_soon();
}

void Endpoint::stop_qp(Outstanding outstanding) noexcept {
    timer_.cancel();
    if (!qp_)
        return;
    if (outstanding == Outstanding::discard) {
        const EvdLocks locks(evd_of(requests), evd_of(receives));
        requests.discarding = receives.discarding = true;
        if (stopped_ && !qp_->must_be_emptied())
            transport_flush_.reset();
    }
    if (std::exchange(stopped_, true))
        return;
    qp_->stop();
    for (Peer& each : peers_)
        each.close();
    const Deadline deadline(Clock::now(), flush_limit);
    if (qp_->must_be_emptied()) {
        transport_flush_ = {recorded_requests_.empty() ? requests.tail() : nullptr, receives.tail(),
                            deadline};
    } else if (outstanding == Outstanding::flush && ia_of(*this).info().exact_flush &&
               transport_has_requests() && requests.holds_suppressed()) {
        // Only the transport knows which suppressed requests succeeded, so it has to flush them itself.
        post_marker();
        if (!requests.ends_unsignalled())
            transport_flush_ = {requests.tail(), nullptr, deadline};
    }
    recorded_requests_ = decltype(recorded_requests_)();
    update_modes();
}

bool Endpoint::qp_drained() noexcept {
    // This comes first, since a transport may need these calls to get on with its flush.
    const bool drained = !qp_ || qp_->drained();
    if (transport_flush_) {
        const auto flushed = [this](const WorkQueue& queue, const Work* end) {
            const std::lock_guard lock(evd_of(queue).lock());
            if (end != nullptr)
                evd_of(queue).collect_all();
            return end == nullptr || &queue.oldest() == end;
        };
        if (!(flushed(requests, transport_flush_->requests_end) &&
              flushed(receives, transport_flush_->receives_end)) &&
            !transport_flush_->deadline.passed(Clock::now()))
            return false;
        transport_flush_.reset();
    }
    return drained;
}

void Endpoint::destroy_qp(Outstanding outstanding) noexcept {
    stop_qp(outstanding);
    if (!qp_)
        return;
    // Callers have waited for a queue pair that had a connection. Any other takes moments at most.
    for (Backoff backoff; !qp_drained();)
        backoff.pause();
    binds.drop_tied_windows();

    Evd& request_evd = evd_of(requests);
    Evd& receive_evd = evd_of(receives);
    const std::uint32_t number = qp_->number();
    // Some drivers erase a destroyed queue pair's completions, and others add to them until it is gone.
    {
        const EvdLocks locks(request_evd, receive_evd);
        request_evd.collect_all();
        receive_evd.collect_all();
    }
    qp_->close();
    {
        const EvdLocks locks(request_evd, receive_evd);
        qp_.reset();
        request_evd.collect_all();
        receive_evd.collect_all();
        receive_evd.srq_receivers().erase(number);
        requests.qp = receives.qp = nullptr;
        for (WorkQueue* queue : {&requests, &receives})
            while (!queue->idle())
                evd_of(*queue).flush(queue->oldest());
    }
    binds.retire();
}

bool Endpoint::abandon() noexcept {
    const QueueLocks locks(*this);
    shutdown_.reset();
    stop_qp(Outstanding::discard);
    return qp_drained();
}

void Endpoint::collect(const WorkQueue& queue) const noexcept {
    const std::lock_guard lock(evd_of(queue).lock());
    evd_of(queue).collect();
}

void Endpoint::retire_binds() noexcept {
    if (!binds.retire()) {
        collect(requests);
        binds.retire();
    }
}

bool Endpoint::receives_idle() {
    const std::lock_guard lock(receives.lock());
    if (!receives.idle())
        collect(receives);
    return receives.idle() && (qp_ || recorded_receives_.empty());
}

bool Endpoint::requests_idle() {
    const std::lock_guard lock(requests.lock());
    if (!requests.idle())
        collect(requests);
    if (!requests.holds_marker() && requests.ends_unsignalled()) {
        post_marker();
        collect(requests);
    }
    return requests.idle();
}

std::optional<int> Endpoint::held_receives() {
    if (setup_.srq != nullptr)
        return qp_ && connected() ? qp_->held_receives() : 0;
    const std::lock_guard lock(receives.lock());
    collect(receives);
    return static_cast<int>(qp_ ? receives.outstanding() : recorded_receives_.size());
}

void Endpoint::set_watermarks(DAT_COUNT soft, DAT_COUNT hard) {
    {
        const QueueLocks locks(*this);
        soft_watermark_ = static_cast<std::uint32_t>(soft);
        hard_watermark_ = static_cast<std::uint32_t>(hard);
        took_shared_ = false;
        update_modes();
        const std::lock_guard lock(evd_of(receives).lock());
        receives.reports_shared = soft == 0 || hard == 0;
    }
    setup_.attr.srq_soft_hw = soft;
    check_watermarks(held_receives().value_or(0));
    start_polling();
}

void Endpoint::check_watermarks(int held) noexcept {
    if (static_cast<std::uint32_t>(held) > soft_watermark_) {
        soft_watermark_ = ~0U;
        raise_async(ia_of(*this), DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, handle_of(this),
                    DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
    }
    if (static_cast<std::uint32_t>(held) > hard_watermark_ && connected())
        end(DAT_CONNECTION_EVENT_BROKEN);
}

void Endpoint::on_shared_receive() noexcept {
    // Messages arrive one at a time, so the endpoint held exactly this one buffer.
    if ((soft_watermark_ == 0 || hard_watermark_ == 0) && !took_shared_.exchange(true))
        review_soon();
}

void Endpoint::review_soon() noexcept {
    try {
        transport::post([self = self_] {
            if (Endpoint* ep = self.get())
                ep->review();
        });
    } catch (const std::bad_alloc&) {
        // The consumer has the completion, and the peer's reaction ends the connection.
    }
}

void Endpoint::review() noexcept {
    const bool took_shared = took_shared_.exchange(false);
    if (has_watermark())
        check_watermarks(took_shared ? 1 : held_receives().value_or(0));
    if (!connected())
        return;
    bool failed = false;
    {
        const EvdLocks locks(evd_of(requests), evd_of(receives));
        failed = requests.failed || receives.failed;
    }
    if (qp_in_error_ && !failed && state_ == DAT_EP_STATE_CONNECTED) {
        // The usual cause is the peer's disconnect, whose own event is on its way.
        try {
            timer_ = transport::Timer(reason_patience, [this] { end(DAT_CONNECTION_EVENT_BROKEN); });
            return;
        } catch (const std::bad_alloc&) {
            // The connection ends now instead.
        }
    }
    if (failed || qp_in_error_)
        end(state_ == DAT_EP_STATE_CONNECTED ? DAT_CONNECTION_EVENT_BROKEN
                                             : DAT_CONNECTION_EVENT_DISCONNECTED);
}

/// Says whether it must be called again.
bool Endpoint::poll_once() noexcept {
    if (stopped_)
        return !try_finish();
    if (state_ == DAT_EP_STATE_DISCONNECT_PENDING) {
        std::unique_lock lock(requests.lock());
        post_marker();
        {
            const std::lock_guard evd_lock(evd_of(requests).lock());
            evd_of(requests).collect_all();
        }
        if (!requests.idle() && !qp_in_error_)
            return true;
        lock.unlock();
        end(DAT_CONNECTION_EVENT_DISCONNECTED);
        return false;
    }
    if (!connected() || setup_.srq == nullptr || (soft_watermark_ != 0 && hard_watermark_ != 0))
        return false;
    collect(receives);
    return !qp_in_error_;
}

void Endpoint::start_polling() noexcept {
    poll_delay_ = {};
    poll_with_backoff();
}

void Endpoint::poll_with_backoff() noexcept {
    for (Backoff backoff; poll_once(); backoff.pause()) {
        try {
            poll_delay_ = std::clamp(2 * poll_delay_, shortest_poll_delay, longest_poll_delay);
            timer_ = transport::Timer(poll_delay_, [this] { poll_with_backoff(); });
            return;
        } catch (const std::bad_alloc&) {
            // Without a timer a graceful disconnect turns abrupt, a watermark waits for the consumer's own
            // polls, and a stopped queue pair is waited for here.
            if (!stopped_)
                return state_ == DAT_EP_STATE_DISCONNECT_PENDING ? end(DAT_CONNECTION_EVENT_DISCONNECTED)
                                                                 : void();
        }
    }
}

} // namespace dapl::core
