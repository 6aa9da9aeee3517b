// A watch is the only reader of its descriptor, so nothing may end it but its owner.
#include "dapl/support/unique_fd.hpp"
#include "dapl/transport/reactor.hpp"
#include "test/harness/catch.hpp"
#include "test/reliability/injection.hpp"

#include <condition_variable>
#include <optional>
#include <sys/eventfd.h>

namespace {

using namespace std::chrono_literals;
using dapl::transport::Watch;

// Watches a descriptor that is always ready, and gives `react` the number of each call.
class ReadyDescriptor {
public:
    explicit ReadyDescriptor(const std::function<void(Watch&, int)>& react)
        : watch_(ready_.get(), Watch::For::reading, [this, react] {
              react(watch_, ++calls_);
              called_.notify_all();
          }) {}

    bool gets_calls(int count) {
        return called_.wait_for(lock_, 60s, [&] { return calls_ >= count; });
    }

private:
    std::unique_lock<std::mutex> lock_{dapl::transport::control_mutex()};
    std::condition_variable called_;
    int calls_ = 0;
    dapl::UniqueFd ready_{eventfd(1, EFD_CLOEXEC)};
    Watch watch_;
};

TEST_CASE("A watch goes on when memory runs out") {
    std::optional<conform::Exposed> exposed;
    ReadyDescriptor descriptor([&](Watch& watch, int call) {
        // Other work on the loop spoils the block that Asio would recycle for the next wait.
        if (call == 1) {
            dapl::transport::post_unlocked([] {});
            conform::fail_nth(conform::Fault::allocation, 1);
            exposed.emplace();
        }
        if (call == 10) {
            conform::stop_injecting();
            watch.cancel();
        }
    });
    CHECK(descriptor.gets_calls(10));
    conform::stop_injecting();
}

TEST_CASE("A paused watch is silent, and then goes on") {
    std::vector<std::chrono::steady_clock::time_point> times;
    ReadyDescriptor descriptor([&](Watch& watch, int call) {
        times.push_back(std::chrono::steady_clock::now());
        if (call == 3)
            watch.cancel();
        else
            watch.pause(call == 1 ? 20ms : 0ms);
    });
    REQUIRE(descriptor.gets_calls(3));
    CHECK(times[1] - times[0] >= 20ms);
}

} // namespace
