// Posts requests to a queue pair, from a work request that is built once.
#pragma once

#include "provider_openib/iwarp/completion_order.hpp"
#include "provider_openib/memory/pd.hpp"
#include "provider_openib/queues/qp_creation.hpp"
#include "provider_openib/queues/segments.hpp"

namespace dapl::openib {

/// The key of all datagram queue pairs, which is also OFED's.
constexpr std::uint32_t datagram_key = 0x78654321;

/// Thread safety: the core serialises the posts to one queue.
class Sender {
public:
    /// `extended` says whether the queue pair was created for the ibv_wr_* calls.
    void attach(const Adapter& adapter, VerbsPd& pd, const CreatedQp& created, bool extended);

    int send(const transport::SendRequest& request) noexcept;
    int send_datagram(const transport::SendRequest& request, const transport::DatagramPeer& peer) noexcept;
    int bind(const transport::BindRequest& request, std::uint32_t& key) noexcept;
    /// Posts a request without any effect, on a connected queue pair.
    int send_nothing(std::uint64_t id, std::uint32_t flags) noexcept;
    /// Never for an empty message.
    [[nodiscard]] bool goes_inline(std::uint32_t length) const { return length - 1 < max_inline_.get(); }

private:
    int post(ibv_send_wr& request) noexcept;
    int post_in_place(ibv_qp_ex* qp, const transport::SendRequest& request) noexcept;

    int post_empty(std::uint64_t id, transport::Opcode opcode, std::uint32_t flags,
                   std::uint64_t remote_address, std::uint32_t remote_key) noexcept;
    /// False for a read with more segments than the device can fill.
    bool set_list(const transport::Segment* segments, std::uint32_t count, bool read) noexcept;
    bool prepare(const transport::SendRequest& request, bool may_inline) noexcept;
    bool reserve_second_slot(const transport::BindRequest& request) noexcept;
    int bind_in_domain(const transport::BindRequest& request, VerbsWindow& window,
                       ibv_mw_bind_info to) noexcept;
    int bind_to_queue_pair(const transport::BindRequest& request, VerbsWindow& window,
                           const ibv_mw_bind_info& to) noexcept;

    int (*post_)(ibv_qp*, ibv_send_wr*, ibv_send_wr**) = nullptr;
    ibv_qp* qp_ = nullptr;
    ibv_qp_ex* extended_ = nullptr;
    /// Inlining copies with the CPU and ignores the key, so this is zero while there is device memory.
    DeviceMemory::Threshold max_inline_;
    /// IBV_SEND_FENCE if a read must not have it; else zero.
    std::uint32_t barred_from_reads_ = 0;
    std::unique_ptr<CompletionOrder> order_; ///< Only if the driver does not keep it.
    ibv_send_wr* refused_ = nullptr;
    ibv_send_wr request_{};
    SegmentFilter filter_;
    std::uint32_t max_read_segments_ = 0;
    std::uint32_t slots_ = 0;
    /// The positions of the rebinds that may be outstanding, oldest first. Each takes two slots.
    std::vector<std::uint32_t> rebinds_;
};

} // namespace dapl::openib
