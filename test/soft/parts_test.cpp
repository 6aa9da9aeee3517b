// The parts of the provider that can be tried alone: its decisions, with a clock that the test sets, the
// bulk pool, and the biased lock.
#include "dapl/support/courtesy.hpp"
#include "provider_soft/progress/duty.hpp"
#include "provider_soft/rc/pool_record.hpp"
#include "provider_soft/shm/bulk_pool.hpp"
#include "test/harness/catch.hpp"

#include <list>
#include <set>
#include <thread>

namespace dapl::soft {
namespace {

using namespace std::chrono_literals;
using State = Duty::State;
using Use = Duty::Use;

constexpr auto quiet_spell = tunable::quiet_ticks * tunable::tick;
constexpr auto evidence_life = tunable::evidence_ticks * tunable::tick;

struct Timeline {
    /// Runs the ticks of this long, or until they stop, and gives the time that has passed.
    Clock::duration pass(Clock::duration time, Use use) {
        const Clock::time_point start = now;
        while (duty.next_tick() && now - start < time) {
            now = duty.next_tick().value_or(now);
            REQUIRE(duty.is_tick_due(now));
            duty.on_tick(now, use);
        }
        return now - start;
    }

    Duty duty{tunable::tick};
    Clock::time_point now{1h};
};

TEST_CASE_METHOD(Timeline, "The helper ticks from a wake-up until a quiet spell has passed", "[parts]") {
    CHECK_FALSE(duty.next_tick());
    duty.on_wake(now);
    CHECK_FALSE(duty.is_tick_due(now + tunable::tick - 1ns));
    CHECK(pass(1h, Use::none) == quiet_spell);
    CHECK(duty.state() == State::dormant);
    CHECK_FALSE(duty.is_tick_due(now + 1h));
}

TEST_CASE_METHOD(Timeline, "Wake-ups do not put off a tick", "[parts]") {
    duty.on_wake(now);
    duty.on_wake(now + tunable::tick / 2);
    CHECK(duty.next_tick() == now + tunable::tick);
}

TEST_CASE_METHOD(Timeline, "A program that computes between its polls changes nothing", "[parts]") {
    const Use use = GENERATE(Use::completions, Use::many_polls);
    duty.on_wake(now);
    for (int step = 0; step < 100; ++step) {
        pass(quiet_spell - tunable::tick, Use::none);
        REQUIRE(duty.state() == State::ticking);
        pass(tunable::tick, use);
    }
}

TEST_CASE_METHOD(Timeline, "The helper is attentive for as long as there is evidence", "[parts]") {
    for (int message = 0; message < 100; ++message) {
        duty.on_evidence(now);
        pass(evidence_life - tunable::tick, Use::many_polls);
        REQUIRE(duty.state() == State::attentive);
    }
    SECTION("Polls end that once the evidence is old") {
        pass(tunable::tick, Use::many_polls);
        CHECK(duty.state() == State::ticking);
    }
    SECTION("Completions alone do not, since a program that spins on memory takes its own") {
        pass(2 * quiet_spell, Use::completions);
        CHECK(duty.state() == State::attentive);
    }
    SECTION("A program that waits by polling ends it at once") {
        duty.on_caller_waiting();
        CHECK(duty.state() == State::ticking);
    }
    SECTION("Without polls it costs nothing, and lasts until the quiet spell") {
        pass(quiet_spell / 2, Use::none);
        CHECK(duty.state() == State::attentive);
        pass(1h, Use::none);
        duty.on_caller_waiting();
        CHECK(duty.state() == State::dormant);
    }
}

TEST_CASE("A thread yields as soon as its last yield and its peer's core suggest", "[parts]") {
    const auto [last_yield, patience] = GENERATE(table<Courtesy::Duration, Courtesy::Duration>(
        {{1us, Courtesy::patience_alone}, {30us, 1ns}, {3ms, Courtesy::patience_beside_work}}));
    Courtesy own;
    own.on_yield(last_yield);
    CHECK_FALSE(own.is_due());
    if (patience > 1ns) {
        CHECK_FALSE(own.on_idle(patience - 1ns, false));
        own.on_work();
        CHECK_FALSE(own.on_idle(patience - 1ns, false));
    }
    CHECK(own.on_idle(1ns, false));
    own.on_yield(last_yield);
    CHECK(own.on_idle(0ns, true));
}

TEST_CASE("Long messages go by reference for longer after each stall, until the pool flows", "[parts]") {
    constexpr std::uint32_t length = 1 << 20;
    PoolRecord record(true);
    const auto references_after = [&record](Clock::duration took, bool helped) {
        record.on_start({});
        if (helped)
            record.on_help();
        record.on_finish(Clock::time_point(took), length);
        std::uint32_t count = 0;
        for (; record.prefers_kernel(); ++count)
            record.on_kernel_copy();
        return count;
    };
    CHECK(references_after(50us, false) == 0);
    CHECK(references_after(5ms, false) == 1);
    CHECK(references_after(50us, true) == 2);
    for (int stall = 0; stall < 100; ++stall)
        references_after(5ms, false);
    CHECK(references_after(5ms, false) == tunable::most_kernel_copies_in_a_row);
    CHECK(references_after(50us, false) == 0);
    CHECK(references_after(5ms, false) == 1);
}

TEST_CASE("Where the pool cannot win, the kernel copies every long message", "[parts]") {
    PoolRecord record(false);
    CHECK(record.prefers_kernel());
    record.on_kernel_copy();
    record.on_start({});
    record.on_finish(Clock::time_point(1us), 1 << 20);
    CHECK(record.prefers_kernel());
}

/// Takes what a link to a stopped peer would, and gives the number of chunks.
std::uint32_t hoard(ChunkQueue& link) {
    while (link.renew(0, AdapterLayout::chunk_size))
        link.fill(AdapterLayout::chunk_size, link.size());
    return link.size();
}

TEST_CASE("Hundreds of stopped peers leave chunks of the bulk pool for a further link", "[parts]") {
    BulkPool pool;
    std::list<ChunkQueue> links;
    CHECK(hoard(links.emplace_back(pool)) == tunable::most_chunks_per_link);
    while (links.size() < 220)
        REQUIRE(hoard(links.emplace_back(pool)) >= tunable::chunks_always_granted);
    links.clear();
    CHECK(hoard(links.emplace_back(pool)) == tunable::most_chunks_per_link);
}

TEST_CASE("A link whose peer has caught up goes round in its working set again", "[parts]") {
    BulkPool pool;
    ChunkQueue link(pool);
    std::set<std::uint32_t> places;
    for (std::uint32_t taken = hoard(link); taken < 100; ++taken) {
        REQUIRE(link.renew(taken, AdapterLayout::chunk_size));
        places.insert(link.fill(AdapterLayout::chunk_size, taken + 1));
    }
    CHECK(places.size() * AdapterLayout::chunk_size == tunable::pool_working_set);
}

TEST_CASE("A chunk is used again only once the peer has taken its last frame", "[parts]") {
    const std::uint32_t first = GENERATE(1U, 0xFFFFFFFFU);
    BulkPool pool;
    ChunkQueue link(pool);
    REQUIRE(link.renew(first - 1, AdapterLayout::chunk_size));
    const std::uint32_t place = link.fill(100, first);
    CHECK(link.fill(100, first + 1) >= place + 100);
    CHECK_FALSE(link.reuse(first - 1, 128));
    CHECK_FALSE(link.reuse(first, 128));
    CHECK(link.reuse(first + 1, 128));
    CHECK(link.fill(100, first + 2) == place);
}

TEST_CASE("A lock that becomes biased to one thread after another still admits one at a time", "[parts]") {
    SpinLock::enable_bias();
    constexpr std::uint64_t threads = 4;
    constexpr std::uint64_t uses = 100'000;
    // A lock earns the bias more slowly after each revocation, so new ones are tried.
    for (int round = 0; round < 10; ++round) {
        SpinLock lock;
        std::uint64_t count = 0;
        {
            std::list<std::jthread> users;
            while (users.size() < threads) {
                users.emplace_back([&] {
                    for (std::uint64_t use = 0; use < uses; ++use) {
                        if (use % 5000 == 0)
                            std::this_thread::yield();
                        const std::lock_guard held(lock);
                        ++count;
                    }
                });
            }
        }
        REQUIRE(count == threads * uses);
    }
}

} // namespace
} // namespace dapl::soft
