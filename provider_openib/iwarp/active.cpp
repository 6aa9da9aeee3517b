// The end that dials on iWARP, where the kernel moves the queue pair, and fails it with the request.
#include "provider_openib/iwarp/abandon.hpp"
#include "provider_openib/iwarp/ends.hpp"
#include "provider_openib/iwarp/ready_flag.hpp"

#include <unistd.h>

namespace dapl::openib {
namespace {

/// The time tells apart the attempts of one process, and those of processes that share an id.
std::uint64_t new_attempt() {
    static std::uint64_t last = 0;
    const auto now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch());
    last = std::max(last + 1, static_cast<std::uint64_t>(now.count()));
    return last ^ static_cast<std::uint64_t>(getpid()) << 42U;
}

bool is_tcp_refusal(int error) {
    return error == ECONNREFUSED || error == ECONNRESET || error == EPIPE;
}

class IwarpActive final : public ActiveRdmaConnection {
public:
    explicit IwarpActive(const Call& call) : ActiveRdmaConnection(call, "TCP") {
        if (driver().lacks_ready_message)
            flag_ = ReadyFlag::create(qp_->pd().get());
        if (flag_ && !wire::append(request_, wire::RequestTrailer{new_attempt(), flag_->place()},
                                   driver().max_mpa_data))
            flag_.reset();
        wire::append_mark(request_, ports_.qualifier, driver().max_mpa_data);
    }

    ~IwarpActive() override {
        if (awaiting_peer_)
            abandon(channel_, std::move(id_), qp_->get(), connecting_.cancel_and_release());
    }

    [[nodiscard]] bool host_answered() const override {
        return driver().connect_blocks ? answered_ : ActiveRdmaConnection::host_answered();
    }

private:
    [[nodiscard]] const Driver& driver() const { return channel_.port().driver(); }

    void send_request() override {
        // A server of another qualifier may have written it.
        if (flag_)
            flag_->clear();
        if (!cm_moves_qps())
            join_partition();
        rdma_conn_param request = parameters(request_, qp_->reads());
        if (!driver().connect_blocks)
            return check(DAPL_VERB(rdma_connect, id_.get(), &request), "send the request");
        connecting_.start(
            [id = id_.get(), request, data = request_](const std::atomic<bool>& /*cancelled*/) mutable {
                request.private_data = data.data();
                return DAPL_VERB(rdma_connect, id, &request) == 0 ? 0 : error_of(-1);
            },
            [this](int error) { attempt([this, error] { on_dialled(error); }); });
    }

    /// With an error, no request has reached the peer, and the queue pair is untouched.
    void on_dialled(int error) {
        constexpr int most_port_clashes = 16;
        awaiting_peer_ = error == 0;
        answered_ = answered_ || awaiting_peer_;
        if (error == 0)
            return;
        if (is_tcp_refusal(error))
            return on_refusal(false);
        // RDMA CM has chosen a local port that TCP is using.
        if ((error == EADDRINUSE || error == EADDRNOTAVAIL) && ++port_clashes_ <= most_port_clashes)
            return resolve();
        fail({.type = RDMA_CM_EVENT_CONNECT_ERROR, .status = -error});
    }

    void on_cm_event(CmEvent& event) override {
        // An answer may overtake the word of the thread, whose call has then returned or is about to.
        answered_ = answered_ || awaiting_peer_;
        connecting_.cancel_and_release().join();
        if (awaits_server_)
            return disconnect_after([this] { report(); });
        ActiveRdmaConnection::on_cm_event(event);
    }

    void on_answer(const CmEvent& event) override {
        transport::PrivateData data = event.data();
        const bool had_room = data.size() + wire::mark_size <= driver().max_mpa_data;
        const wire::Mark mark = wire::take_mark(data, ports_.qualifier);
        if ((had_room || mark != wire::Mark::absent) && is_other_service(mark))
            return on_other_service(true);
        // The driver has readied the queue pair, and the peer may send only once we have.
        const auto trailer = flag_ ? wire::take_reply_trailer(data) : std::nullopt;
        reply_.assign(data.begin(), data.end());
        if (!trailer) {
            flag_.reset();
            check(qp_->sender.send_nothing(0, 0), "send the first message");
            established_ = true;
            return report();
        }
        established_ = true;
        awaits_server_ = true;
        events_.on_accepted();
        ReadyFlag::write(qp_->get(), trailer->flag, Readiness::greeting);
        await_server(trailer->flag);
    }

    void await_server(const wire::FlagPlace& server_flag) {
        if (flag_->value() == Readiness::ready) {
            flag_.reset();
        } else if (wait_.pause(soon_, [this, server_flag] { await_server(server_flag); })) {
            if (wait_.is_long())
                ReadyFlag::write(qp_->get(), server_flag, Readiness::greeting);
            return;
        }
        ReadyFlag::write(qp_->get(), server_flag, Readiness::ready);
        report();
    }

    void report() {
        awaits_server_ = false;
        const wire::Bytes reply = std::move(reply_);
        events_.on_established(reply);
    }

    void on_failure(const CmEvent& event) override {
        if (is_tcp_refusal(-event.status)) {
            const auto reject =
                event.type == RDMA_CM_EVENT_REJECTED ? wire::parse_reject(event.data()) : std::nullopt;
            return reject ? fail(transport::Ending::rejected, "the peer rejected the request", *reject)
                          : on_refusal(true);
        }
        // The kernel has given up on a slow server, but the consumer has not. A silent host fails the next
        // dial in another way.
        if (event.type == RDMA_CM_EVENT_UNREACHABLE && event.status == -ETIMEDOUT && renew_qp())
            return resolve();
        fail(event);
    }

    BackgroundCall connecting_;
    std::unique_ptr<ReadyFlag> flag_;
    FlagWait wait_{FlagWait::usual_limit};
    wire::Bytes reply_; ///< Its private data, until the core has been told.
    bool awaits_server_ = false;
    bool answered_ = false; ///< The host has taken a request.
    int port_clashes_ = 0;
};

} // namespace

std::unique_ptr<transport::Connection> dial_iwarp(const ActiveRdmaConnection::Call& call) {
    return ActiveRdmaConnection::dial<IwarpActive>(call);
}

} // namespace dapl::openib
