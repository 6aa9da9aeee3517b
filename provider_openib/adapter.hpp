// What all objects of one open adapter share. It is guarded by the control mutex.
#pragma once

#include "provider_openib/async_events.hpp"
#include "provider_openib/congestion.hpp"
#include "provider_openib/port.hpp"

namespace dapl::openib {

struct Adapter {
    Adapter(Port opened, AsyncTarget& device, transport::DeviceEvents& receiver)
        : port(std::move(opened)), async(port.context(), port.name().number, device), congestion(port),
          events(receiver), max_inline(port.settings().max_inline) {}

    const Port port;
    AsyncEvents async;
    const Congestion congestion;
    transport::DeviceEvents& events;
    transport::DeviceInfo info; ///< Constant once the adapter is open.

    /// All operations that we post, if the driver has the ibv_wr_* calls for them; else zero.
    std::uint64_t send_operations = 0;
    /// Lowered when the device turns out to take less.
    std::uint32_t max_inline;
};

} // namespace dapl::openib
