// Connections through RDMA CM: what the two ends share, on every fabric. The queue pairs are our own, so we
// move them through their states.
#pragma once

#include "provider_openib/cm/cm_channel.hpp"
#include "provider_openib/cm/connector.hpp"
#include "provider_openib/cm/routing.hpp"
#include "provider_openib/cm/wire.hpp"

namespace dapl::openib {

/// Before rdma-core 23, librdmacm connects only a queue pair that the identifier names, and moves it through
/// its states itself. It is named only for that step, since librdmacm would otherwise fail it at a
/// disconnect.
bool cm_moves_qps();

/// `firewalled` is that of QualifierPorts.
QualifierPorts cm_ports_of(std::uint64_t qualifier, bool firewalled);
std::string describe(const CmEvent& event, std::string_view preface = {});

/// Thread safety: it needs the control mutex.
class RdmaConnection : public transport::Connection, protected CmTarget {
public:
    ~RdmaConnection() override;

    [[nodiscard]] std::uint16_t local_port() const override;

protected:
    RdmaConnection(CmChannel& channel, VerbsQp& qp, transport::ConnectionEvents& events)
        : channel_(channel), qp_(&qp), events_(events) {}

    /// Takes the port and the partition of the path. It can be done again, for another path.
    void join_partition();
    /// As Routing::connect. Without `reads`, the depths are those that the peer's answer gave.
    void make_ready(const std::optional<ReadDepths>& reads, const BackgroundCall::Done& done);
    /// For a queue pair that librdmacm has made ready.
    void set_rnr_timer() noexcept;
    [[nodiscard]] rdma_conn_param parameters(transport::PrivateData data, ReadDepths reads) const;
    /// These three may destroy this object.
    void end(transport::Ending ending, std::string_view explanation, transport::PrivateData data = {});
    void on_disconnect() { end(transport::Ending::disconnected, "the peer disconnected"); }
    /// For a disconnect that comes before the core knows of the connection, of which `report` tells it.
    template <class Report>
    void disconnect_after(const Report& report) {
        try {
            soon_ = transport::Timer({}, [this] { on_disconnect(); });
        } catch (const std::bad_alloc&) {
            soon_.cancel();
            return on_disconnect();
        }
        report();
    }

    CmChannel& channel_;
    VerbsQp* qp_;
    transport::ConnectionEvents& events_;
    CmId id_;
    Routing routing_;
    transport::Timer soon_;

    /// From our request or accept until the event that answers it.
    bool awaiting_peer_ = false;
    /// As the kernel sees it, which may be before the core is told.
    bool established_ = false;
    bool ended_ = false;
};

} // namespace dapl::openib
