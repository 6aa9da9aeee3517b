// Programs that wait for exactly what they are about to get must not depend on the helper's ticks.
#include "test/soft/held_helper.hpp"
#include "test/soft/joining.hpp"

#include <cstdlib>

namespace conform {
namespace {

/// One connection between two adapters of one thread, so that a poll of one does nothing for the other.
struct TwoAdapters {
    TwoAdapters(const std::string& name, bool one_evd) : client(name), server(name) {
        DAT_EVD_HANDLE events = one_evd ? client.evd(DAT_EVD_DTO_FLAG, 2 * depth).handle : nullptr;
        std::tie(near, far) = join(client, {.depth = depth, .receives = events, .requests = events}, server,
                                   {.depth = depth}, server.listen());
    }

    static constexpr int depth = 512;
    Adapter client, server;
    const Buffer here = client.buffer(8), there = server.buffer(8);
    Endpoint near, far;
};

bool has_event(Evd evd) {
    DAT_EVENT event{};
    return dat_evd_dequeue(evd, &event) == DAT_SUCCESS;
}

CHECK("stall.slow-poller", "A sender rings for each message that is stuck, however slowly it polls") {
    // A tick is made so long that the rounds exhaust the check's patience if each needs one.
    constexpr std::int64_t tick_ms = 1000;
    setenv("DAPL_SOFT_LINK", "shm", 1);
    setenv("DAPL_SOFT_TICK_MS", std::to_string(tick_ms).c_str(), 1);
    TwoAdapters both(t.adapter, false);
    const std::int64_t end = microseconds_now() + patience();
    for (std::int64_t left = 2 * patience() / (1000 * tick_ms); left != 0; --left) {
        // This shows the server's helper that its program polls.
        for (int i = 0; i < 10'000; ++i)
            HOLDS(!has_event(both.far.receives));
        both.far.recv(both.there);
        both.near.send(both.here);
        while (!has_event(both.near.requests))
            for (const std::int64_t next = microseconds_now() + 2; microseconds_now() < next;)
                HOLDS(next < end);
        both.far.receives.completion();
        HOLDS(microseconds_now() < end);
    }
}

CHECK("stall.behind-writes", "One poll finds a message behind hundreds of short writes") {
    setenv("DAPL_SOFT_LINK", "shm-copy", 1);
    TwoAdapters both(t.adapter, false);
    const HeldHelper held(both.server);
    both.far.recv(both.there);
    for (int i = 0; i < 400; ++i)
        both.near.write(both.here, both.there.remote(), 0, suppressed);
    both.near.send(both.here);
    HOLDS(has_event(both.far.receives));
}

CHECK("stall.behind-own-completions", "Writes that complete at once do not hide a message from their EVD") {
    setenv("DAPL_SOFT_LINK", "shm", 1);
    TwoAdapters both(t.adapter, true);
    const auto write = [&] { both.near.write(both.here, both.there.remote()); };
    // The server's helper serves this one, and so lets the client copy the next by itself.
    write();
    both.near.requests.completion();
    const HeldHelper held(both.client);
    both.near.recv(both.here);
    HOLDS(!has_event(both.near.receives));
    both.far.send(both.there);
    DAT_EVENT event{};
    for (int writes = 0; event.event_data.dto_completion_event_data.operation != DAT_DTO_RECEIVE; ++writes) {
        HOLDS(writes < 100);
        write();
        await("an event", [&] { return dat_evd_dequeue(both.near.requests, &event) == DAT_SUCCESS; });
    }
}

} // namespace
} // namespace conform
