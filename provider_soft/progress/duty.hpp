// How closely the helper attends to an adapter's links. This is only the decision: it reads no clock and
// wakes no thread.
//
//                 any wake-up                      traffic waits again and again
//     dormant  ---------------->  ticking  ------------------------------------------>  attentive
//        ^                          |  ^                                                   |  |
//        |                          |  +---- the program is seen to poll for itself -------+  |
//        +------ a quiet spell -----+---------------------------------------------------------+
#pragma once

#include "provider_soft/tunables.hpp"

#include <optional>

namespace dapl::soft {

/// Thread safety: none.
class Duty {
public:
    enum class State : std::uint8_t {
        dormant,   ///< Every link rests, and the helper sleeps until one of them wakes it.
        ticking,   ///< At each tick it looks for traffic that has waited since the last one.
        attentive, ///< Besides, a link that it has served rests, so that the next message wakes it.
    };
    /// What the program has done since the last tick. Completions keep the helper ticking. Only many polls
    /// end `attentive`, since a program that spins on memory takes completions too.
    enum class Use : std::uint8_t { none, completions, many_polls };

    explicit Duty(Clock::duration tick) : tick_(tick) {}

    [[nodiscard]] State state() const { return state_; }
    /// Nothing if the helper may sleep for good.
    [[nodiscard]] std::optional<Clock::time_point> next_tick() const {
        return state_ == State::dormant ? std::nullopt : std::optional(next_tick_);
    }
    [[nodiscard]] bool is_tick_due(Clock::time_point now) const {
        return state_ != State::dormant && now >= next_tick_;
    }

    /// A peer or the program has woken the helper.
    void on_wake(Clock::time_point now) {
        last_use_ = now;
        if (state_ != State::dormant)
            return;
        state_ = State::ticking;
        next_tick_ = now + tick_;
    }
    void on_tick(Clock::time_point now, Use use) {
        next_tick_ = now + tick_;
        if (use != Use::none)
            last_use_ = now;
        if (now - last_use_ >= tunable::quiet_ticks * tick_)
            state_ = State::dormant;
        else if (use == Use::many_polls && now - last_evidence_ >= tunable::evidence_ticks * tick_)
            state_ = State::ticking;
    }
    /// The helper has had to serve one link again and again.
    void on_evidence(Clock::time_point now) {
        on_wake(now);
        last_evidence_ = now;
        state_ = State::attentive;
    }
    /// The program has been seen to wait for its peers by polling.
    void on_caller_waiting() { state_ = state_ == State::attentive ? State::ticking : state_; }

private:
    const Clock::duration tick_;
    State state_ = State::dormant;
    Clock::time_point next_tick_;
    Clock::time_point last_use_;
    Clock::time_point last_evidence_;
};

} // namespace dapl::soft
