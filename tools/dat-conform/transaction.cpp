// `dat-conform transaction`: a list of transfers, repeated over many endpoints and threads.
#include "tools/dat-conform/fixture.hpp"
#include "tools/dat-conform/plans.hpp"

#include <algorithm>
#include <list>
#include <sched.h>
#include <span>

namespace conform {
namespace {

// One connection. Every iteration begins with an empty message each way, which says that the receives are
// posted and the sources are filled. With validation it ends with another, which says that all has landed.
class Lane {
public:
    Lane(Side& t, const TransactionPlan& plan, std::uint64_t number)
        : plan_(plan), operations_(plan.operations, plan.operation_count), client_(t.active),
          number_(number) {
        Adapter& ia = t.ia();
        const int depth = static_cast<int>(operations_.size()) + 4;
        DAT_EP_ATTR attributes = ia.endpoint_attributes(depth);
        std::size_t bytes = 0;
        for (const Operation& operation : operations_) {
            const int segments = static_cast<int>(operation.segments);
            require(segments <= (operation.type == Operation::read
                                     ? ia.attributes.max_iov_segments_per_rdma_read
                                     : ia.attributes.max_iov_segments_per_dto),
                    "transfers with so many segments");
            require(size_of(operation) <= ia.attributes.max_message_size,
                    "messages so large (max_message_size)");
            DAT_COUNT& limit = operation.type == Operation::read ? attributes.max_rdma_read_iov
                                                                 : attributes.max_rdma_write_iov;
            limit = std::max(limit, segments);
            attributes.max_recv_iov = attributes.max_request_iov =
                std::max(attributes.max_recv_iov, segments);
            bytes += size_of(operation);
        }
        cno_ = plan.waiting == TransactionPlan::on_cno ? ia.cno() : nullptr;
        endpoint_ = t.connected({.attributes = &attributes,
                                 .receives = ia.evd(DAT_EVD_DTO_FLAG, depth, cno_),
                                 .requests = ia.evd(DAT_EVD_DTO_FLAG, depth, cno_)});
        const Buffer all = ia.buffer(bytes + 1);
        remote_ = t.exchange(all.remote());
        for (std::size_t offset = 0; const Operation& operation : operations_) {
            buffers_.push_back(all.part(offset, size_of(operation)));
            offset += size_of(operation);
        }
        expect_signal();
    }

    static std::size_t size_of(const Operation& operation) {
        return std::size_t{operation.segment_size} * operation.segments;
    }

    void begin(std::uint32_t iteration) {
        for (std::size_t i = 0; i < operations_.size(); ++i) {
            if (plan_.validate != 0 && supplies(i))
                buffers_[i].fill(seed(iteration, i));
            if (operations_[i].type == Operation::send && !starts(i))
                post(i);
        }
        if (plan_.validate != 0)
            expect_signal();
        // For the next iteration, which the peer may begin before this end does.
        expect_signal();
        signal();
    }

    void start(std::size_t i) {
        if (starts(i))
            post(i);
    }

    void finish(std::size_t i) {
        if (starts(i) && operations_[i].reap_late == 0) {
            reap();
        } else if (!starts(i) && operations_[i].type == Operation::send) {
            EQUAL(take(endpoint_.receives, received_++).transfered_length, buffers_[i].size);
            reap();
        }
    }

    void signal() { OK(dat_ep_post_send(endpoint_, 0, nullptr, cookie(requested_++), plain)); }

    void await_signal() {
        EQUAL(take(endpoint_.receives, received_++).transfered_length, 0);
        reap();
    }

    void reap() {
        while (reaped_ < requested_)
            take(endpoint_.requests, reaped_++);
    }

    void validate(std::uint32_t iteration) const {
        for (std::size_t i = 0; i < operations_.size(); ++i)
            if (!supplies(i))
                buffers_[i].expect(seed(iteration, i));
    }

private:
    [[nodiscard]] bool starts(std::size_t i) const { return (operations_[i].by_client != 0) == client_; }
    [[nodiscard]] bool supplies(std::size_t i) const {
        return starts(i) != (operations_[i].type == Operation::read);
    }
    [[nodiscard]] std::uint64_t seed(std::uint64_t iteration, std::size_t i) const {
        return iteration << 24 | number_ << 8 | i;
    }

    void expect_signal() { OK(dat_ep_post_recv(endpoint_, 0, nullptr, cookie(receives_posted_++), plain)); }

    void post(std::size_t i) {
        const Operation& operation = operations_[i];
        const int count = static_cast<int>(operation.segments);
        segments_.clear();
        for (int segment = 0; segment < count; ++segment)
            segments_.push_back(buffers_[i].slot(segment, operation.segment_size));
        const DAT_RMR_TRIPLET remote = part(remote_, buffers_[i].data - buffers_[0].data, buffers_[i].size);
        if (!starts(i))
            OK(dat_ep_post_recv(endpoint_, count, segments_.data(), cookie(receives_posted_++), plain));
        else if (operation.type == Operation::send)
            OK(dat_ep_post_send(endpoint_, count, segments_.data(), cookie(requested_++), plain));
        else if (operation.type == Operation::read)
            OK(dat_ep_post_rdma_read(endpoint_, count, segments_.data(), cookie(requested_++), &remote,
                                     plain));
        else
            OK(dat_ep_post_rdma_write(endpoint_, count, segments_.data(), cookie(requested_++), &remote,
                                      plain));
    }

    Completion take(Evd evd, std::uint64_t number) const {
        if (plan_.waiting == TransactionPlan::on_evd)
            return evd.completion(number);
        DAT_EVENT event{};
        const std::int64_t deadline = microseconds_now() + patience();
        while (dat_evd_dequeue(evd, &event) != DAT_SUCCESS) {
            DAT_EVD_HANDLE hint = nullptr;
            if (microseconds_now() > deadline)
                fail("expected a completion, but waited in vain");
            if (cno_ != nullptr)
                OK(dat_cno_wait(cno_, patience(), &hint));
            else
                sched_yield();
        }
        const Completion& done = event.event_data.dto_completion_event_data;
        EQUAL(done.status, DAT_DTO_SUCCESS);
        EQUAL(done.user_cookie.as_64, number);
        return done;
    }

    const TransactionPlan& plan_;
    std::span<const Operation> operations_;
    bool client_;
    std::uint64_t number_;
    DAT_CNO_HANDLE cno_;
    Endpoint endpoint_;
    DAT_RMR_TRIPLET remote_{};
    std::vector<Buffer> buffers_;
    std::vector<DAT_LMR_TRIPLET> segments_;
    std::uint64_t receives_posted_ = 0, received_ = 0, requested_ = 0, reaped_ = 0;
};

// Each step is taken on all of a thread's endpoints before any is waited for, so that they overlap.
void drive(const TransactionPlan& plan, std::span<Lane> lanes) {
    for (std::uint32_t iteration = 0; iteration < plan.iterations; ++iteration) {
        std::ranges::for_each(lanes, [&](Lane& lane) { lane.begin(iteration); });
        std::ranges::for_each(lanes, &Lane::await_signal);
        for (std::size_t i = 0; i < plan.operation_count; ++i) {
            std::ranges::for_each(lanes, [&](Lane& lane) { lane.start(i); });
            std::ranges::for_each(lanes, [&](Lane& lane) { lane.finish(i); });
        }
        if (plan.validate != 0) {
            std::ranges::for_each(lanes, &Lane::signal);
            std::ranges::for_each(lanes, &Lane::await_signal);
            std::ranges::for_each(lanes, [&](const Lane& lane) { lane.validate(iteration); });
        }
    }
    std::ranges::for_each(lanes, &Lane::reap);
}

void transaction(Side& t) {
    if (t.active)
        t.tell(from_argument<TransactionPlan>(t.argument));
    const auto plan = t.active ? from_argument<TransactionPlan>(t.argument) : t.hear<TransactionPlan>();
    check_bounds(plan);
    std::vector<Lane> lanes;
    lanes.reserve(std::size_t{plan.threads} * plan.endpoints);
    for (std::uint32_t number = 0; number < plan.threads * plan.endpoints; ++number)
        lanes.emplace_back(t, plan, number);
    t.sync();

    const std::int64_t start = microseconds_now();
    {
        std::list<Background> threads;
        for (std::size_t i = 0; i < plan.threads; ++i)
            threads.emplace_back(
                [&, i] { drive(plan, std::span(lanes).subspan(i * plan.endpoints, plan.endpoints)); });
    }
    const double seconds = static_cast<double>(microseconds_now() - start) / 1e6;
    const std::uint64_t rounds = std::uint64_t{plan.iterations} * lanes.size();
    std::uint64_t bytes = 0;
    for (const Operation& operation : std::span(plan.operations, plan.operation_count))
        bytes += rounds * Lane::size_of(operation);
    char figures[80];
    std::snprintf(figures, sizeof figures, " in %.2f s (%.1f MB/s)", seconds,
                  static_cast<double>(bytes) / seconds / 1e6);
    note(std::to_string(rounds * plan.operation_count) + " transfers, " + std::to_string(bytes) + " bytes" +
         (plan.validate != 0 ? " validated" : "") + figures);
}

const Registration transaction_check({"transaction", "Every transfer completes, in order", transaction, true,
                                      false});

} // namespace
} // namespace conform
