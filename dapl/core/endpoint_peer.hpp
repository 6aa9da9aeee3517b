// An endpoint's dealings with one peer.
#pragma once

#include "dapl/core/ia.hpp"

namespace dapl::core {

class Endpoint;

/// One connection, or one address resolution of a datagram endpoint, from the first attempt to its end.
///
/// Thread safety: it needs the control mutex.
class Peer final : transport::ConnectionEvents {
public:
    /// Connects.
    Peer(Endpoint& ep, const transport::Address& remote, DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
         transport::PrivateData data);
    /// Accepts.
    Peer(Endpoint& ep, transport::Request& request, const transport::RequestInfo& info,
         DAT_CONN_QUAL qualifier, transport::PrivateData data);
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;

    /// Tells the peer that it is over. No event follows.
    void close() noexcept;

    transport::Address& remote() { return remote_; }
    [[nodiscard]] DAT_PORT_QUAL remote_port() const { return remote_port_; }
    [[nodiscard]] DAT_PORT_QUAL local_port() const;
    /// What the event of an address resolution points to.
    [[nodiscard]] const void* data() const { return data_.data(); }

private:
    /// An entry in Ia::unconfirmed.
    class Unconfirmed {
    public:
        Unconfirmed(Ia& ia, const transport::Address& client)
            : ia_(ia), entry_(ia.unconfirmed.emplace(++ia.accepts, client).first) {}
        Unconfirmed(const Unconfirmed&) = delete;
        Unconfirmed& operator=(const Unconfirmed&) = delete;
        ~Unconfirmed() { ia_.unconfirmed.erase(entry_); }

    private:
        Ia& ia_;
        decltype(Ia::unconfirmed)::iterator entry_;
    };

    void dial();
    void on_accepted() noexcept override { timeout_.cancel(); }
    void on_established(transport::PrivateData data) override;
    void on_resolved(const transport::DatagramPeer& peer, transport::PrivateData data) override;
    void on_ended(transport::Ending ending, transport::PrivateData data,
                  std::string_view explanation) override;
    transport::Qp* renew_qp() override;
    /// Runs `step` after the next pause. False if those add up to `patience` already.
    bool after_pause(std::chrono::microseconds patience, void (Peer::*step)());
    void redial();
    void on_disconnected();
    [[nodiscard]] bool awaits_earlier_confirmation() const;
    void fail(DAT_EVENT_NUMBER number, transport::PrivateData data, std::string_view explanation);
    void report_datagram(DAT_IB_EVENT_NUMBER number, DAT_IB_EXTENSION_EVENT_DATA extension);

    Endpoint& ep_;
    transport::Address remote_;
    DAT_PORT_QUAL remote_port_;
    DAT_PORT_QUAL local_port_ = 0;
    std::uint16_t dialled_port_ = 0; ///< The transport's, for the log.
    bool active_;
    std::optional<Unconfirmed> unconfirmed_;
    std::uint64_t accepts_before_disconnect_ = 0;
    /// The request's private data; on a datagram endpoint it is then what the event points to.
    std::vector<std::byte> data_;
    /// The pauses between the dials of an active end, or before the disconnect of a passive one.
    std::chrono::microseconds retry_delay_{1000};
    std::chrono::microseconds retry_total_{0};
    transport::Timer timeout_;
    transport::Timer retry_;
    std::unique_ptr<transport::Connection> connection_;
};

} // namespace dapl::core
