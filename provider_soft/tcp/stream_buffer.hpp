// The bytes that wait on one side of a TCP link.
#pragma once

#include "provider_soft/tunables.hpp"

#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <utility>

namespace dapl::soft {

/// A link that needs a buffer trades its own for a spare one, and trades back once that is empty again. So
/// any number of links work in the same warm memory, none waits for it, and their own stays untouched.
///
/// Thread safety: it needs the lock of its link. Any thread may trade with the spare.
class StreamBuffer {
public:
    class Spare {
    public:
        ~Spare() { delete[] bytes_.load(); }

    private:
        friend StreamBuffer;
        std::atomic<std::byte*> bytes_{new std::byte[tunable::stream_buffer]};
    };

    explicit StreamBuffer(Spare& spare) : spare_(spare) {}

    [[nodiscard]] std::uint32_t size() const { return end_ - start_; }
    [[nodiscard]] std::byte* data() const { return bytes_.get() + start_; }
    [[nodiscard]] std::uint32_t room() const { return tunable::stream_buffer - end_; }
    /// Where further bytes go, which `add` then counts.
    std::byte* end() {
        trade(true);
        return bytes_.get() + end_;
    }
    void add(std::uint32_t count) { end_ += count; }
    /// The bytes stay in place until `compact`.
    void remove(std::uint32_t count) { start_ += count; }
    void compact() {
        if (start_ != 0)
            std::memmove(bytes_.get(), data(), size());
        end_ -= std::exchange(start_, 0);
    }
    void release_if_empty() {
        if (size() != 0)
            return;
        start_ = end_ = 0;
        trade(false);
    }

private:
    void trade(bool borrows) {
        if (std::exchange(has_borrowed_, borrows) != borrows)
            bytes_.reset(spare_.bytes_.exchange(bytes_.release(), std::memory_order_acq_rel));
    }

    Spare& spare_;
    std::unique_ptr<std::byte[]> bytes_{new std::byte[tunable::stream_buffer]};
    std::uint32_t start_ = 0;
    std::uint32_t end_ = 0;
    bool has_borrowed_ = false;
};

/// One for each direction.
using SpareBuffers = std::array<StreamBuffer::Spare, 2>;

} // namespace dapl::soft
