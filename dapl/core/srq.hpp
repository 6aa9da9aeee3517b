// The shared receive queue.
#pragma once

#include "dapl/core/evd.hpp"
#include "dapl/core/memory.hpp"

namespace dapl::core {

class Srq final : transport::SrqEvents {
public:
    static constexpr DAT_HANDLE_TYPE handle_type = DAT_HANDLE_TYPE_SRQ;
    static constexpr DAT_RETURN_SUBTYPE invalid_handle = DAT_INVALID_HANDLE_SRQ;

    Srq(Ia& ia, Pz& zone, const DAT_SRQ_ATTR& attr);

    /// Needs the lock.
    DAT_RETURN post(DAT_COUNT count, const DAT_LMR_TRIPLET* local, DAT_DTO_COOKIE cookie) noexcept;

    /// A buffer has become an event. Called under that EVD's lock.
    void note_completion() noexcept { completed_.fetch_add(1, std::memory_order_relaxed); }
    /// Gives back the buffer of an event that is leaving its EVD, if it has one and the SRQ still lives.
    static void release(const QueuedEvent& queued) noexcept {
        if (queued.shared_work != nullptr)
            release_buffer(queued);
    }

    /// Both at once, for a buffer whose event goes straight to the consumer. Its endpoint must be alive.
    void consume(Work& work) noexcept;

    // These need the control mutex.

    void resize(DAT_COUNT depth);
    void set_low_watermark(DAT_COUNT mark);
    [[nodiscard]] DAT_SRQ_PARAM describe();
    [[nodiscard]] Pz& pz() const { return *pz_; }
    [[nodiscard]] transport::Srq& queue() const { return *queue_; }
    [[nodiscard]] std::uint32_t depth() const { return depth_; }

    int users = 0;

private:
    static void release_buffer(const QueuedEvent& queued) noexcept;
    void free_slot(Work& work) noexcept;
    void on_below_limit() override;
    void on_srq_fault() override;
    DAT_COUNT available();
    void provide_slots(std::uint32_t depth);

    Use<Pz> pz_;
    /// Blocks are only added, because the transport holds the addresses of the slots.
    std::vector<std::unique_ptr<Work[]>> blocks_;
    std::unique_ptr<transport::Srq> queue_;
    Work* free_ = nullptr;
    std::uint32_t slots_ = 0;
    std::uint32_t depth_ = 0;
    std::uint32_t max_segments_;
    std::uint32_t outstanding_ = 0;
    std::uint32_t posted_ = 0; ///< Less those consumed, which `completed_` does not count.
    std::atomic<std::uint32_t> completed_{0};
    DAT_COUNT low_watermark_ = 0;
    bool watching_ = false;
    bool failed_ = false;
};

} // namespace dapl::core
