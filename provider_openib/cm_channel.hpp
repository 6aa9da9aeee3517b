// An adapter's channel to RDMA CM, whose events are read on the control plane's loop.
#pragma once

#include "provider_openib/adapter.hpp"

#include <array>
#include <list>

namespace dapl::openib {

/// An event, copied so that it could be acknowledged: an identifier cannot be destroyed before that.
struct CmEvent {
    [[nodiscard]] transport::PrivateData data() const { return std::span(bytes).first(size); }

    rdma_cm_event_type type{};
    int status = 0;
    Owned<rdma_cm_id> request; ///< The new identifier of a connection request.
    std::uint8_t responder_resources = 0;
    std::uint8_t initiator_depth = 0;
    std::array<std::byte, 256> bytes{};
    std::size_t size = 0;
};

/// What the context pointer of each of our identifiers points to, unless it is null.
class CmTarget {
public:
    virtual void on_cm_event(CmEvent& event) = 0;

protected:
    ~CmTarget() = default;
};

class CmChannel {
public:
    CmChannel(Adapter& adapter, AsyncTarget& device);
    CmChannel(const CmChannel&) = delete;
    CmChannel& operator=(const CmChannel&) = delete;

    [[nodiscard]] const Port& port() const { return adapter_.port; }
    [[nodiscard]] const transport::DeviceInfo& info() const { return adapter_.info; }

    Owned<rdma_cm_id> create_id(rdma_port_space space, CmTarget& target);
    /// Keeps an identifier until the peer answers its disconnect, since the kernel repeats a lost one only
    /// that long.
    void linger(Owned<rdma_cm_id> id) noexcept;

private:
    struct Lingering final : CmTarget {
        void on_cm_event(CmEvent&) override { leave(); }
        void leave() { list->erase(std::list<Lingering>::iterator(place)); }

        std::list<Lingering>* list = nullptr;
        std::list<Lingering>::iterator place;
        Owned<rdma_cm_id> id;
        transport::Timer deadline;
    };

    void dispatch();

    Adapter& adapter_;
    AsyncTarget& device_;
    Owned<rdma_event_channel> channel_;
    std::list<Lingering> lingering_;
    transport::Watch watch_;
};

} // namespace dapl::openib
