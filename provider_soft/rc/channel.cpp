#include "provider_soft/rc/channel.hpp"

#include "dapl/transport/reactor.hpp"

namespace dapl::soft {

void EndListeners::tell(transport::Ending ending, const char* explanation, bool own_fault) const noexcept {
    const auto report = [listeners = *this, ending, explanation, own_fault] {
        if (const auto events = listeners.connection.lock())
            own_fault ? listeners.queue_pair->on_qp_fault(explanation)
                      : events->on_link_ended(ending, explanation);
    };
    // The consumer would wait for ever without this event, so a lack of memory is waited out for a while.
    const Clock::time_point deadline = Clock::now() + tunable::memory_wait;
    for (Backoff backoff; Clock::now() < deadline; backoff.pause()) {
        try {
            return transport::post(report);
        } catch (const std::bad_alloc&) {
            continue;
        }
    }
}

/// By Violation: the words of the end that has refused, and of the end that had asked.
constexpr std::array<std::array<const char*, 2>, 6> refusals{{
    {"the peer's request could not be carried out", "the peer could not carry out a request"},
    {"the peer used a key that is unknown, freed, or of another PZ or endpoint",
     "the peer refused a request: its key is unknown, freed, or of another PZ or endpoint"},
    {"the peer's access went beyond the bounds of its LMR or RMR",
     "the peer refused a request: it goes beyond the bounds of the LMR or RMR"},
    {"the peer tried to write to memory that lacks the remote write privilege",
     "the peer refused a request: the memory lacks the remote write privilege"},
    {"the peer tried to read memory that lacks the remote read privilege",
     "the peer refused a request: the memory lacks the remote read privilege"},
    {"the peer tried an atomic operation on memory that lacks the privilege for it",
     "the peer refused a request: the memory lacks the privilege for atomic operations"},
}};

const char* explain_refusal(Violation violation) noexcept {
    return refusals[static_cast<std::size_t>(violation)][0];
}

const char* explain_being_refused(Status status, Violation violation) noexcept {
    if (status == Status::local_protection)
        return "a request names local memory that its key does not grant";
    // The peer has chosen this value.
    const auto index = static_cast<std::size_t>(violation);
    return refusals[status == Status::remote_access && index < refusals.size() ? index : 0][1];
}

} // namespace dapl::soft
