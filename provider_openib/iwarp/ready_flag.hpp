// How two ends of ours learn that the other's driver is ready, where the drivers do not tell each other.
//
// A server must not send until the client has taken in the reply. A client must not send until the server's
// driver reads the socket: siw begins to only after it has sent the reply, and overlooks what has come in
// between until more comes. So each end has a flag that the other writes:
//
//     client                            server
//     writes `greeting`, and again ---> sees it
//     sees it <------------------------ writes `ready`
//     writes `ready`, and reports ----> sees it, and reports
#pragma once

#include "dapl/transport/reactor.hpp"
#include "provider_openib/iwarp/trailer.hpp"
#include "provider_openib/verbs.hpp"

#include <algorithm>
#include <atomic>

namespace dapl::openib {

enum class Readiness : std::uint8_t { unknown, greeting, ready };

/// One byte that the peer may write. It must stay until it says `ready`, or the connection ends, since
/// writing to one that has gone is a fault.
class ReadyFlag {
public:
    /// Null if the byte cannot be registered.
    static std::unique_ptr<ReadyFlag> create(ibv_pd* pd);
    /// Writes the peer's flag inline. Where the queue pair allows that, it fails only on a connection that
    /// has already ended, whose event follows.
    static void write(ibv_qp* qp, const wire::FlagPlace& place, Readiness value) noexcept;

    [[nodiscard]] wire::FlagPlace place() const {
        return {reinterpret_cast<std::uintptr_t>(&byte_), region_->rkey};
    }
    [[nodiscard]] Readiness value() const { return byte_.load(); }
    void clear() { byte_ = Readiness::unknown; }

private:
    std::atomic<Readiness> byte_{Readiness::unknown};
    Owned<ibv_mr> region_;
};

/// The pauses between looks at a flag. The limit is on their sum, so it does not run out while we are
/// stopped.
class FlagWait {
public:
    /// Enough for a peer whose thread is held up. The kernel of one that is stopped goes on by itself.
    static constexpr std::chrono::microseconds usual_limit = std::chrono::seconds(2);

    explicit FlagWait(std::chrono::microseconds limit = {}) : left_(limit) {}

    /// Sets the timer for the next look. False if the wait is over.
    template <class Look>
    bool pause(transport::Timer& timer, const Look& look) noexcept {
        if (left_.count() <= 0)
            return false;
        try {
            timer = transport::Timer(pause_, look);
        } catch (const std::bad_alloc&) {
            // Early is better than never.
            return false;
        }
        left_ -= pause_;
        pause_ = std::min(2 * pause_, longest_pause);
        return true;
    }
    /// Whether it has lasted for longer than a peer that is running needs.
    [[nodiscard]] bool is_long() const { return pause_ == longest_pause; }

private:
    static constexpr std::chrono::microseconds first_pause{50};
    static constexpr std::chrono::microseconds longest_pause{20'000};

    std::chrono::microseconds left_;
    std::chrono::microseconds pause_ = first_pause;
};

} // namespace dapl::openib
