// Work for a peer, and the pools that it comes from.
#pragma once

#include "tools/common/dat_check.hpp"
#include "tools/ompi_btl/adapter.hpp"
#include "tools/ompi_btl/open_mpi.hpp"

#include <memory>

namespace dapl::btl {

using Peer = mca_btl_base_endpoint_t;
class Pool;

// Its address is the cookie of its DAT operation.
struct Request {
    enum class Kind : std::uint8_t { receive, send, put, get, fetch_and_add, compare_and_swap };

    // First, so that the descriptor that Open MPI hands back is the request.
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;

    Kind kind;
    bool calls_back; // a send whose completion someone waits for
    DAT_LMR_TRIPLET local;
    Peer* peer;
    Pool* pool;
    Request* next; // in its pool, or in a queue of its peer

    struct OneSided {
        DAT_RMR_TRIPLET remote;
        std::uint64_t operand;
        std::uint64_t expected;
        mca_btl_base_registration_handle_t* local_handle;
        mca_btl_base_rdma_completion_fn_t callback;
        void* context;
        void* data;
    } one_sided;

    [[nodiscard]] unsigned char* bytes() const {
        return reinterpret_cast<unsigned char*>(local.virtual_address);
    }
    static Request& of(mca_btl_base_descriptor_t* descriptor) {
        return *reinterpret_cast<Request*>(descriptor);
    }
};

class RequestQueue {
public:
    [[nodiscard]] std::uint32_t size() const { return size_; }
    [[nodiscard]] bool empty() const { return size_ == 0; }

    void push(Request& request) {
        (size_++ == 0 ? head_ : tail_->next) = &request;
        tail_ = &request;
    }

    Request& pop() {
        --size_;
        return *std::exchange(head_, head_->next);
    }

private:
    Request* head_ = nullptr;
    Request* tail_ = nullptr;
    std::uint32_t size_ = 0;
};

// On the wire a message is its payload and then its tag, which keeps the payload aligned at the cost of a
// byte.
inline constexpr std::size_t tag_size = sizeof(mca_btl_base_tag_t);

// Requests with registered buffers of one size. The last to be returned is the next taken, while it is in the
// cache.
class Pool {
public:
    // A pool of capacity 0 has no buffers.
    Pool(const Adapter& adapter, std::size_t capacity) : adapter_(adapter), capacity_(capacity) {}
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;

    [[nodiscard]] std::size_t capacity() const { return capacity_; }

    Request& take() {
        if (!free_) [[unlikely]]
            grow();
        return *std::exchange(free_, free_->next);
    }

    void give_back(Request& request) { request.next = std::exchange(free_, &request); }

private:
    struct Chunk {
        std::unique_ptr<Request[]> requests;
        std::unique_ptr<unsigned char[]> memory;
        tools::LmrHandle lmr;
    };

    [[gnu::noinline]] void grow() {
        // An odd number of cache lines spreads the buffers' first lines over the whole cache.
        constexpr std::size_t line = 64;
        const std::size_t stride = capacity_ == 0 ? 0 : ((capacity_ + tag_size + line - 1) / line | 1) * line;
        const std::size_t count = stride > 4096 ? 16 : 128;
        Chunk& chunk = chunks_.emplace_back();
        chunk.requests = std::make_unique<Request[]>(count);
        DAT_LMR_TRIPLET buffer{};
        if (stride > 0) {
            chunk.memory = std::make_unique_for_overwrite<unsigned char[]>(count * stride + line);
            buffer.virtual_address =
                (reinterpret_cast<std::uintptr_t>(chunk.memory.get()) + line - 1) / line * line;
            const auto rights =
                DAT_MEM_PRIV_FLAGS(DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
            tools::check(dat_lmr_create(adapter_.ia.get(), DAT_MEM_TYPE_VIRTUAL,
                                        {.for_va = chunk.memory.get()}, count * stride + line,
                                        adapter_.pz.get(), rights, DAT_VA_TYPE_VA, chunk.lmr.out(),
                                        &buffer.lmr_context, nullptr, nullptr, nullptr),
                         "cannot register message buffers");
        }
        for (std::size_t i = 0; i < count; ++i, buffer.virtual_address += stride) {
            Request& request = chunk.requests[i];
            request.pool = this;
            request.local = buffer;
            request.segment.seg_addr.pval = request.bytes();
            request.descriptor.des_segments = &request.segment;
            request.descriptor.des_segment_count = 1;
            give_back(request);
        }
    }

    const Adapter& adapter_;
    std::size_t capacity_;
    Request* free_ = nullptr;
    std::vector<Chunk> chunks_;
};

} // namespace dapl::btl
