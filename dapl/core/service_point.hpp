// Service points, and the connection requests that arrive at them.
#pragma once

#include "dapl/core/endpoint.hpp"

namespace dapl::core {

class ServicePoint;

/// Unless it is accepted or rejected first, its end refuses the peer.
class ConnectionRequest final {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_CR;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_CR;

    ConnectionRequest(Ia& ia, const transport::RequestInfo& arrived, DAT_CONN_QUAL arrived_at);
    ConnectionRequest(const ConnectionRequest&) = delete;
    ConnectionRequest& operator=(const ConnectionRequest&) = delete;
    /// Lets go of an endpoint that still waits for the answer.
    ~ConnectionRequest();

    std::vector<std::byte> data;
    transport::RequestInfo info; ///< Its private data is `data`.
    DAT_CONN_QUAL qualifier;
    std::unique_ptr<transport::Request> request;
    Endpoint* ep = nullptr; ///< The one that the request carries, if any.
};

/// What the three kinds of service point have in common. All of it needs the control mutex.
class ServicePoint : transport::ListenerEvents {
public:
    ServicePoint(const ServicePoint&) = delete;
    ServicePoint& operator=(const ServicePoint&) = delete;

    [[nodiscard]] DAT_CONN_QUAL qualifier() const { return qualifier_; }
    [[nodiscard]] DAT_EVD_HANDLE evd_handle() const { return handle_of(evd_.get()); }
    [[nodiscard]] bool listening() const { return listener_ != nullptr; }

    /// Queues a request for the consumer and takes it over. If this fails, the caller still has the request.
    void deliver(std::unique_ptr<transport::Request>& request, const transport::RequestInfo& info);

protected:
    enum class Endpoints { consumers, providers, one };

    /// `reserved` is the one endpoint, or null for one that the provider makes.
    ServicePoint(Ia& ia, DAT_HANDLE handle, DAT_CONN_QUAL qualifier, Evd& evd, Endpoints endpoints,
                 Endpoint* reserved = nullptr);
    ~ServicePoint();

    Endpoints endpoints_;
    DAT_EP_HANDLE reserved_handle_;

private:
    void on_request(std::unique_ptr<transport::Request> request, const transport::RequestInfo& info) override;

    Ia& ia_;
    DAT_HANDLE handle_;
    DAT_CONN_QUAL qualifier_;
    Use<Evd> evd_;
    Endpoint* reserved_;
    std::unique_ptr<transport::Listener> listener_;
};

class Psp final : public ServicePoint {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_PSP;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_PSP;

    Psp(Ia& ia, DAT_CONN_QUAL qualifier, Evd& evd, DAT_PSP_FLAGS flags)
        : ServicePoint(ia, handle_of(this), qualifier, evd,
                       flags == DAT_PSP_PROVIDER_FLAG ? Endpoints::providers : Endpoints::consumers) {}

    [[nodiscard]] DAT_PSP_FLAGS flags() const {
        return endpoints_ == Endpoints::providers ? DAT_PSP_PROVIDER_FLAG : DAT_PSP_CONSUMER_FLAG;
    }
};

/// It stops listening at its one request, but lives until it is freed, as programs written for OFED expect.
class Rsp final : public ServicePoint {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_RSP;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_RSP;

    Rsp(Ia& ia, DAT_CONN_QUAL qualifier, Evd& evd, Endpoint* ep)
        : ServicePoint(ia, handle_of(this), qualifier, evd, Endpoints::one, ep) {}

    [[nodiscard]] DAT_EP_HANDLE ep_handle() const { return reserved_handle_; }
};

/// A PSP whose qualifier is the port of a socket address.
class Csp final : public ServicePoint {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_CSP;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_CSP;

    Csp(Ia& ia, const DAT_COMM& kind, const transport::Address& named, Evd& evd)
        : ServicePoint(ia, handle_of(this), named.port(), evd, Endpoints::consumers), comm(kind),
          address(named) {}

    DAT_COMM comm;
    transport::Address address;
};

} // namespace dapl::core
