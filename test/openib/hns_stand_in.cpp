// Stands in for libhns.so.1 on any device: it checks its arguments as the hns driver does, and then creates
// an ordinary queue pair. HNS_STAND_IN_OFFERS is the mask of the algorithms that it offers (all four).
//
// The layouts are spelled out again, so that a mistake in the provider's declarations shows.
#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <infiniband/verbs.h>

namespace {

unsigned offered() {
    const char* mask = std::getenv("HNS_STAND_IN_OFFERS");
    return mask != nullptr ? static_cast<unsigned>(std::strtoul(mask, nullptr, 0)) : 0xf;
}

ibv_qp* refuse(int error) {
    errno = error;
    return nullptr;
}

} // namespace

extern "C" {

/// For tests: how many queue pairs were created with each value of the algorithm's field.
int hns_stand_in_created[16];

bool hnsdv_is_supported(ibv_device* device) {
    return device != nullptr;
}

int hnsdv_query_device(ibv_context* context, std::uint8_t* attributes) {
    if (context == nullptr || attributes == nullptr)
        return EINVAL;
    const std::uint64_t has_algorithms = 1;
    std::fill_n(attributes, 24, 0);
    std::memcpy(attributes, &has_algorithms, sizeof has_algorithms);
    attributes[16] = static_cast<std::uint8_t>(offered());
    return 0;
}

ibv_qp* hnsdv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes, const std::uint8_t* own) {
    if (context == nullptr || attributes == nullptr || own == nullptr)
        return refuse(EINVAL);
    std::uint64_t present = 0;
    std::memcpy(&present, own, sizeof present);
    const unsigned algorithm = own[12];
    if ((attributes->comp_mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD)) != 0 || (present & ~2U) != 0)
        return refuse(EOPNOTSUPP);
    if ((attributes->comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attributes->pd == nullptr)
        return refuse(EINVAL);
    if (present != 0 && (!std::has_single_bit(algorithm) || (algorithm & offered()) == 0))
        return refuse(EINVAL);
    ibv_qp* qp = ibv_create_qp(attributes->pd, reinterpret_cast<ibv_qp_init_attr*>(attributes));
    if (qp != nullptr)
        ++hns_stand_in_created[present != 0 ? algorithm : 0];
    return qp;
}

} // extern "C"
