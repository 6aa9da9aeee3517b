// RDMA CM on iWARP, whose qualifiers are TCP ports and whose private data is not padded.
#include "provider_openib/cm/rdma_connector.hpp"
#include "provider_openib/iwarp/ends.hpp"
#include "provider_openib/iwarp/trailer.hpp"

#include <map>

namespace dapl::openib {
namespace {

class IwarpRequest;
/// The requests with a trailer that the consumer has yet to answer, by the client's host and attempt.
using OpenRequests = std::map<std::pair<std::string, std::uint64_t>, IwarpRequest*>;

class IwarpRequest final : public RdmaRequest {
public:
    using RdmaRequest::RdmaRequest;

    ~IwarpRequest() override {
        if (open_ != nullptr)
            open_->erase(entry_);
    }

    void enter(OpenRequests& open, const OpenRequests::key_type& key, const wire::FlagPlace& client_flag) {
        entry_ = open.emplace(key, this).first;
        open_ = &open;
        client_flag_ = client_flag;
    }

    /// The client's kernel has given up on this request, and the client has dialled again.
    void replace(CmId id) { id_ = std::move(id); }

    std::unique_ptr<transport::Connection> accept(transport::Qp& qp, transport::PrivateData data,
                                                  transport::ConnectionEvents& events) override {
        return accept_iwarp(channel_, static_cast<VerbsQp&>(qp), id_, {reads_, qualifier_, client_flag_},
                            data, events);
    }

private:
    OpenRequests* open_ = nullptr; ///< Null unless the request had a trailer.
    OpenRequests::iterator entry_;
    std::optional<wire::FlagPlace> client_flag_;
};

class IwarpConnector final : public RdmaConnector {
public:
    using RdmaConnector::RdmaConnector;

    [[nodiscard]] int max_private_data() const override {
        constexpr int of_ofed = 248, reject_header = 4;
        return std::min(of_ofed, channel_.port().driver().max_mpa_data - reject_header);
    }

    std::unique_ptr<transport::Listener> listen(std::uint64_t qualifier,
                                                transport::ListenerEvents& events) override {
        return listen_at(cm_ports_of(qualifier, true),
                         [this, qualifier, &events](CmEvent& event, const transport::Address& remote) {
                             on_request(event, remote, qualifier, events);
                         });
    }

    std::unique_ptr<transport::Connection> connect(VerbsQp& qp, const transport::Address& remote,
                                                   std::uint64_t qualifier, transport::PrivateData data,
                                                   transport::ConnectionEvents& events) override {
        return dial_iwarp({channel_, qp, remote, cm_ports_of(qualifier, true), data, events});
    }

private:
    void on_request(CmEvent& event, const transport::Address& remote, std::uint64_t qualifier,
                    transport::ListenerEvents& events) {
        transport::PrivateData data = event.data();
        const wire::Mark mark = wire::take_mark(data, qualifier);
        const auto trailer = wire::take_request_trailer(data);
        const OpenRequests::key_type key(remote.text(), trailer ? trailer->attempt : 0);
        if (const auto earlier = open_.find(key); trailer && earlier != open_.end())
            return earlier->second->replace(std::move(event.request));
        auto request = std::make_unique<IwarpRequest>(channel_, event, qualifier);
        if (trailer)
            request->enter(open_, key, trailer->flag);
        if (!trailer && wire::has_request_trailer_of_other_version(data))
            provider_log()(Topic::error, "refusing ", remote.text(), ": ", other_version);
        else if (mark != wire::Mark::other)
            events.on_request(std::move(request), {remote, data, false});
    }

    OpenRequests open_;
};

} // namespace

std::unique_ptr<Connector> make_iwarp_connector(Adapter& adapter, AsyncTarget& device) {
    return std::make_unique<IwarpConnector>(adapter, device);
}

} // namespace dapl::openib
