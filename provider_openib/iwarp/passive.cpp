// The end that accepts on iWARP.
#include "provider_openib/iwarp/abandon.hpp"
#include "provider_openib/iwarp/ends.hpp"
#include "provider_openib/iwarp/ready_flag.hpp"

namespace dapl::openib {
namespace {

/// For a client that cannot show when it has taken in the reply.
constexpr std::chrono::milliseconds wait_without_flag{100};

class IwarpPassive final : public PassiveRdmaConnection {
public:
    using PassiveRdmaConnection::PassiveRdmaConnection;

    ~IwarpPassive() override {
        if (awaiting_peer_)
            abandon(channel_, std::move(id_), qp_->get());
    }

    /// Decides how the client will show that it is ready.
    wire::Bytes prepare_reply(const IwarpTerms& terms, transport::PrivateData data) {
        const Driver& driver = channel_.port().driver();
        wire::Bytes reply(data.begin(), data.end());
        client_flag_ = terms.client_flag;
        if (client_flag_ && qp_->sender.goes_inline(sizeof(Readiness)))
            flag_ = ReadyFlag::create(qp_->pd().get());
        if (flag_ && !wire::append(reply, wire::ReplyTrailer{flag_->place()}, driver.max_mpa_data))
            flag_.reset();
        if (flag_)
            wait_ = FlagWait(FlagWait::usual_limit);
        else if (client_flag_ || driver.lacks_ready_message)
            wait_ = FlagWait(wait_without_flag);
        wire::append_mark(reply, terms.qualifier, driver.max_mpa_data);
        return reply;
    }

private:
    void on_confirmed() override { await_client(); }
    [[nodiscard]] bool was_connected() const override { return !flag_ || flag_->value() == Readiness::ready; }

    void await_client() {
        const Readiness client = flag_ ? flag_->value() : Readiness::unknown;
        const bool waits = client != Readiness::ready && wait_.pause(soon_, [this] { await_client(); });
        // A client that was stopped for all of the wait finds the answer when it goes on.
        if (flag_ && client_flag_ && (client != Readiness::unknown || !waits)) {
            ReadyFlag::write(qp_->get(), *client_flag_, Readiness::ready);
            client_flag_.reset();
        }
        if (client == Readiness::ready)
            flag_.reset();
        if (!waits)
            report();
    }

    std::unique_ptr<ReadyFlag> flag_;
    std::optional<wire::FlagPlace> client_flag_; ///< Until it has been written.
    FlagWait wait_;
};

} // namespace

std::unique_ptr<transport::Connection> accept_iwarp(CmChannel& channel, VerbsQp& qp, CmId& id,
                                                    const IwarpTerms& terms, transport::PrivateData data,
                                                    transport::ConnectionEvents& events) {
    auto connection = std::make_unique<IwarpPassive>(channel, qp, events);
    connection->accept(id, terms.reads, connection->prepare_reply(terms, data));
    return connection;
}

} // namespace dapl::openib
