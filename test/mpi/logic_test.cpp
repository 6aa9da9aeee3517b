// The parts of the MPI transport that decide without Open MPI, an adapter or a clock.
#include "test/harness/catch.hpp"
#include "tools/ompi_btl/attachments.hpp"
#include "tools/ompi_btl/credits.hpp"
#include "tools/ompi_btl/default_variables.hpp"
#include "tools/ompi_btl/dialling.hpp"
#include "tools/ompi_btl/striping.hpp"

#include <deque>
#include <random>

using namespace dapl::btl;
using namespace std::chrono_literals;

namespace {

using Kind = Dialling::Kind;
using Failure = Dialling::Failure;
using Routes = std::vector<Route>;

constexpr Clock::time_point start{1h};

Dialling dialling_over(const std::vector<Kind>& kinds) {
    std::vector<Dialling::Attempt> attempts;
    attempts.reserve(kinds.size());
    for (const Kind kind : kinds)
        attempts.push_back({{0, attempts.size()}, kind});
    return {attempts, start};
}

Listing software(const std::string& host) {
    return {.address = dapl::tools::resolve(host).front(), .provider = {'S'}};
}

Listing rail(std::uint64_t port, std::uint64_t network, bool is_nearest) {
    return {.address = dapl::tools::resolve("192.0.2.1").front(),
            .network = network,
            .port = port,
            .provider = {'R'},
            .is_rdma = true,
            .is_rail = true,
            .is_nearest = is_nearest};
}

Card card_at(std::uint64_t place, std::vector<Listing> listings) {
    Card card;
    card.heading.place = place;
    card.listings = std::move(listings);
    return card;
}

// Posts stripes for as long as a lane takes one, and completes them at the lanes' true speeds. Returns the
// bytes that each has carried.
std::vector<std::size_t> carry(std::vector<Lane> lanes, const std::vector<double>& speeds, std::size_t size) {
    std::vector<std::size_t> carried(lanes.size());
    std::vector<double> busy_until(lanes.size());
    std::multimap<double, Stripe> ends;
    for (auto [left, now] = std::pair(size, 0.0); left != 0;) {
        if (const auto stripe = next_stripe(lanes, size, left)) {
            REQUIRE((stripe->length != 0 && stripe->length <= left));
            left -= stripe->length;
            lanes[stripe->lane].bytes_in_flight += stripe->length;
            carried[stripe->lane] += stripe->length;
            double& end = busy_until[stripe->lane];
            end = std::max(end, now) + double(stripe->length) / speeds[stripe->lane];
            ends.emplace(end, *stripe);
        } else {
            REQUIRE(!ends.empty());
            const auto first = ends.extract(ends.begin());
            now = first.key();
            lanes[first.mapped().lane].bytes_in_flight -= first.mapped().length;
        }
    }
    return carried;
}

} // namespace

TEST_CASE("Defaults for variables leave the user's values, and the list that another thread may be reading") {
    using Entries = std::vector<std::string>;
    const auto entries_of = [](char** list) {
        Entries entries;
        while (*list)
            entries.emplace_back(*list++);
        return entries;
    };
    setenv("DAPL_TEST_GIVEN", "theirs", 1);
    char** const original = environ;
    const Entries before = entries_of(original);
    char** longer = nullptr;
    {
        const DefaultVariables defaults({{"DAPL_TEST_GIVEN", "ours"}, {"DAPL_TEST_ABSENT", "ours"}});
        longer = environ;
        CHECK(std::getenv("DAPL_TEST_GIVEN") == std::string("theirs"));
        CHECK(std::getenv("DAPL_TEST_ABSENT") == std::string("ours"));
        CHECK(entries_of(original) == before);
    }
    CHECK(entries_of(environ) == before);
    CHECK(entries_of(longer).size() == before.size() + 1);
}

TEST_CASE("A route that refuses is given up after three calls") {
    Dialling dialling = dialling_over({Kind::tcp, Kind::tcp});
    std::vector<std::size_t> called;
    for (std::optional now = start; now && called.size() < 100;) {
        called.push_back(dialling.current().route.to);
        dialling.begin(*now);
        now = dialling.fail(Failure::refused, "refused", *now);
    }
    CHECK(called == std::vector<std::size_t>{0, 1, 0, 1, 0, 1});
}

TEST_CASE("A stopped peer is called for ever, and a silent host for two minutes") {
    for (const Failure failure : {Failure::no_answer, Failure::unreachable}) {
        Dialling dialling = dialling_over({Kind::tcp, Kind::tcp});
        std::optional now = start;
        Clock::time_point last = start;
        for (int call = 0; now && call < 1000; ++call)
            now = dialling.fail(failure, {}, last = *now + *dialling.begin(*now));
        CHECK(now.has_value() == (failure == Failure::no_answer));
        CHECK(last - start >= 128s);
    }
}

TEST_CASE("A crossed call is repeated on its route, and counts for nothing") {
    Dialling dialling = dialling_over({Kind::local, Kind::tcp});
    for (int call = 0; call < 10; ++call)
        CHECK(dialling.fail(Failure::crossed, {}, start) > start);
    CHECK(dialling.current().route.to == 0);
    CHECK(!dialling.has_failed());
}

TEST_CASE("RDMA is given longer than TCP, and no limit as the last resort") {
    CHECK(*dialling_over({Kind::rdma, Kind::tcp}).begin(start) >
          *dialling_over({Kind::tcp, Kind::tcp}).begin(start));
    CHECK(!dialling_over({Kind::rdma}).begin(start));
}

TEST_CASE("With credits no send lacks a receive, and both ends finish") {
    struct End {
        Credits credits;
        int unsent = 300;
        std::deque<std::pair<std::uint8_t, bool>> receives; // the credits in each, and whether it took one
    };
    for (unsigned seed = 0; seed < 200; ++seed) {
        std::mt19937 random(seed);
        std::array<End, 2> ends;
        ends[1].unsent = seed % 2 ? 300 : 0;
        for (End& end : ends)
            end.credits.take_grant(Credits::granted);
        std::size_t most_used = 0;
        // One end gets long turns, as when the other computes.
        for (int turn = 0; turn < 2000; ++turn) {
            const unsigned who = random() % 2;
            End &own = ends[who], &other = ends[1 - who];
            for (unsigned steps = random() % 30; steps != 0; --steps) {
                const unsigned step = random() % 3;
                if (step == 0 && own.unsent != 0 && own.credits.allow_send()) {
                    --own.unsent;
                    other.receives.emplace_back(own.credits.on_send(), true);
                } else if (step == 1 && own.credits.need_notice()) {
                    other.receives.emplace_back(own.credits.on_notice(), false);
                } else if (step == 2 && !own.receives.empty()) {
                    own.credits.on_receive(own.receives.front().first, own.receives.front().second);
                    own.receives.pop_front();
                }
                most_used = std::max(most_used, other.receives.size());
            }
        }
        INFO("seed " << seed);
        REQUIRE(most_used <= Credits::receives);
        REQUIRE(ends[0].unsent + ends[1].unsent == 0);
    }
}

TEST_CASE("A card comes back as it was, and one of another version has no listings") {
    Card card = card_at(7, {rail(1, 2, true), software("::1")});
    CHECK(Card(card.bytes()).bytes() == card.bytes());
    const Card ours = card;
    ++card.heading.version;
    CHECK(Card(card.bytes()).listings.empty());
    CHECK(obstacle(ours, Card(card.bytes())) == std::string("it runs another version of this transport"));
}

TEST_CASE("Shared memory comes first, and a host that looks like ours keeps its other routes") {
    const Card ours = card_at(1, {rail(1, 1, true), software("127.0.0.1"), software("198.51.100.1")});
    CHECK(routes_between(ours, ours, 0).front() == Route{1, 1});
    const Card clone = card_at(1, {software("127.0.0.1"), software("198.51.100.2")});
    const Routes routes = routes_between(ours, clone, 0);
    CHECK(routes == Routes{{1, 0}, {2, 1}});
}

TEST_CASE("Another host is called neither on loopback nor at an address of ours") {
    const Card ours = card_at(1, {software("127.0.0.1"), software("203.0.113.9"), software("2001:db8::1")});
    const Card theirs = card_at(2, {software("127.0.0.1"), software("203.0.113.9"), software("2001:db8::2")});
    CHECK(routes_between(ours, theirs, 0) == Routes{{2, 2}});
}

TEST_CASE("Ranks take turns among their nearest rails, and side links pair the rest") {
    const Card card = card_at(1, {rail(1, 9, true), rail(2, 9, true), rail(3, 9, false)});
    const Card other = card_at(2, card.listings);
    CHECK(routes_between(card, other, 0).front() == Route{0, 0});
    CHECK(routes_between(card, other, 1).front() == Route{1, 1});
    CHECK(routes_between(card, other, 2).front() == Route{0, 0});
    CHECK(side_routes(card, other, {1, 1}) == Routes{{0, 0}, {2, 2}});
}

TEST_CASE("Nearest rails meet only if they are in one subnet") {
    const auto routes = [](std::uint64_t second_network) {
        return routes_between(card_at(1, {rail(1, 5, true), rail(2, second_network, false)}),
                              card_at(2, {rail(2, second_network, true), rail(1, 5, false)}), 0);
    };
    CHECK(routes(6).front() == Route{0, 1});
    CHECK(routes(5).front() == Route{0, 0});
    // The subnet may be two fabrics that have the same prefix.
    CHECK(routes(5).at(1) == Route{0, 1});
}

TEST_CASE("Stripes follow the lanes' speeds, known or not") {
    const auto share = [](const std::vector<std::size_t>& carried) {
        return double(carried[0]) / double(carried[0] + carried[1]);
    };
    for (const std::size_t size : {shortest_striped, std::size_t{1} << 20, std::size_t{100} << 20})
        CHECK(share(carry({{0, 0, true}, {0, 0, true}}, {1, 1}, size)) == 0.5);
    for (const std::size_t size : {std::size_t{1} << 20, std::size_t{100} << 20})
        CHECK(std::abs(share(carry({{300, 0, true}, {100, 0, true}}, {3, 1}, size)) - 0.75) < 0.02);
    CHECK(std::abs(share(carry({{0, 0, true}, {0, 0, true}}, {3, 1}, 32 << 20)) - 0.75) < 0.02);
    CHECK(share(carry({{100, 0, false}, {100, 0, true}}, {1, 1}, 1 << 20)) == 0);
}

TEST_CASE("An attachment holds exactly its bytes") {
    Attachments attachments;
    attachments.add({100, 10});
    attachments.add({110, 5});
    CHECK(attachments.find(109, 4).base == 100);
    CHECK(attachments.find(96, 8).base == 100);
    CHECK(attachments.find(96, 4).length == 0);
    CHECK(attachments.find(115, 8).length == 0);
    CHECK(Attachments::holds({100, 10}, 100, 10));
    CHECK(!Attachments::holds({100, 10}, 101, 10));
    CHECK(!Attachments::holds({100, 10}, 101, UINT64_MAX));
}
