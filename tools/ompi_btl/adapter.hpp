// Choosing and opening the interface adapter.
#pragma once

#include "tools/common/address.hpp"
#include "tools/common/handle.hpp"

namespace dapl::btl {

class Adapter {
public:
    explicit Adapter(std::string adapter_name);

    // The first RDMA adapter that opens, or else a software adapter that can reach the whole job.
    static Adapter choose(bool job_is_on_one_host);

    std::string name;
    tools::IaHandle ia;
    tools::PzHandle pz;
    DAT_IA_ATTR limits{};
    tools::Address address;
    std::string provider; // adapters connect only to their own kind
    bool has_atomics = false;
};

bool is_loopback(const tools::Address& address);

} // namespace dapl::btl
