// The seam for a vendor's direct verbs. Another vendor is one more file, and one more line in find_vendor.
#pragma once

#include "provider_openib/verbs.hpp"

#include <vector>

namespace dapl::openib {

class Vendor {
public:
    virtual ~Vendor() = default;

    /// The congestion-control algorithms that this device offers, in capitals.
    [[nodiscard]] virtual std::vector<std::string> congestion_algorithms() const = 0;
    /// Like ibv_create_qp, with one of those algorithms.
    virtual ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr& attributes, const std::string& algorithm) = 0;
};

/// Null unless the device is HiSilicon's and its library can be loaded.
std::unique_ptr<Vendor> find_hns(ibv_context* context);
std::vector<std::string> hns_congestion_algorithms();

inline std::unique_ptr<Vendor> find_vendor(ibv_context* context) {
    return find_hns(context);
}

/// The algorithms of all vendors, whether or not such a device is present.
inline std::vector<std::string> known_congestion_algorithms() {
    return hns_congestion_algorithms();
}

} // namespace dapl::openib
