#include "provider_openib/iwarp/ready_flag.hpp"

namespace dapl::openib {

std::unique_ptr<ReadyFlag> ReadyFlag::create(ibv_pd* pd) {
    auto flag = std::make_unique<ReadyFlag>();
    flag->region_.reset(DAPL_VERB(ibv_reg_mr, pd, &flag->byte_, sizeof flag->byte_,
                                  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
    return flag->region_ ? std::move(flag) : nullptr;
}

void ReadyFlag::write(ibv_qp* qp, const wire::FlagPlace& place, Readiness value) noexcept {
    ibv_sge source{reinterpret_cast<std::uintptr_t>(&value), sizeof value};
    ibv_send_wr request{.sg_list = &source,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_INLINE,
                        .wr = {.rdma = {place.address, place.key}}};
    ibv_send_wr* refused = nullptr;
    DAPL_VERB(ibv_post_send, qp, &request, &refused);
}

} // namespace dapl::openib
