// Whether a long message should go through the pool or by the kernel's copy.
//
// The pool takes two pipelined copies, which on some processors are faster than the kernel's one. But it
// needs both ends to keep turning, and the kernel's copy needs only one of them, once.
#pragma once

#include "provider_soft/tunables.hpp"

#include <algorithm>

namespace dapl::soft {

/// Thread safety: none. It reads no clock.
class PoolRecord {
public:
    explicit PoolRecord(bool pool_can_win) : pool_can_win_(pool_can_win) {}

    [[nodiscard]] bool prefers_kernel() const { return !pool_can_win_ || kernel_copies_left_ != 0; }
    void on_kernel_copy() { kernel_copies_left_ -= kernel_copies_left_ != 0 ? 1 : 0; }

    /// The first piece of a long message goes through the pool.
    void on_start(Clock::time_point now) {
        start_ = now;
        helped_ = false;
    }
    /// The helper has had to move a piece.
    void on_help() { helped_ = true; }
    void on_finish(Clock::time_point now, std::uint32_t length) {
        const bool stalled =
            helped_ || now - start_ > tunable::stall_time +
                                          std::chrono::nanoseconds(length / tunable::stall_bytes_per_ns);
        kernel_copies_left_ = penalty_ =
            stalled ? std::clamp(2 * penalty_, 1U, tunable::most_kernel_copies_in_a_row) : 0;
    }

private:
    const bool pool_can_win_;
    bool helped_ = false;
    Clock::time_point start_;
    std::uint32_t penalty_ = 0;
    std::uint32_t kernel_copies_left_ = 0;
};

} // namespace dapl::soft
