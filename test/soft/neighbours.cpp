// What one connection does or leaves behind must not harm another.
#include "test/soft/held_helper.hpp"
#include "test/soft/joining.hpp"

#include <algorithm>
#include <array>
#include <sys/stat.h>

namespace conform {
namespace {

/// Long enough for an unused adapter's helper to stop its ticks, which would hide a lost wake-up.
constexpr DAT_TIMEOUT until_dormant = 200'000;

void abandon(const Endpoint& ep) {
    OK(dat_ep_disconnect(ep, abruptly));
    ep.disconnected();
    OK(dat_ep_free(ep));
}

PAIRED_CHECK("neighbour.former-peer",
             "A former peer that goes on after its connection has ended hides no message of the next") {
    if (t.active) {
        const auto server = t.hear<Target>();
        const auto client = [&](bool is_former) {
            const Buffer buffer = t.ia().buffer(16);
            const Endpoint ep = dial(t.ia(), server);
            ep.recv(buffer.slot(0, 8));
            raise(SIGSTOP);
            ep.send(buffer.slot(1, 8));
            if (is_former)
                ep.connection.expect_end();
            else
                ep.requests.completion();
        };
        Child former([&] { client(true); });
        HOLDS(WIFSTOPPED(former.await_change()));
        t.sync();
        Child next([&] { client(false); });
        HOLDS(WIFSTOPPED(next.await_change()));
        t.sync();
        for (Child* each : {&former, &next}) {
            pause_for(until_dormant);
            kill(each->id, SIGCONT);
            EQUAL(each->await_change(), 0);
        }
        return t.sync();
    }
    const Buffer buffer = t.ia().buffer(8);
    const ServicePoint point = t.rendezvous();
    const Endpoint former = accept_next(t.ia(), point);
    t.sync();
    former.send(buffer);
    // The wait lets the link rest, so that its peer has a reason to announce itself.
    former.receives.expect_nothing();
    abandon(former);
    const Endpoint next = accept_next(t.ia(), point);
    next.recv(buffer);
    Background sleeper([&] { next.receives.completion(); });
    sleeper.await_asleep();
    t.sync();
    sleeper.join();
    t.sync();
}

CHECK("neighbour.one-budget", "One call copies about 1 MiB, however many connections have traffic waiting") {
    constexpr std::size_t connections = 64, size = 256 * KiB, sample = 4 * KiB;
    Adapter& ia = t.ia();
    Adapter sender(t.adapter);
    const Buffer message = sender.buffer(size), inbox = ia.buffer(connections * size);
    const Evd arrivals = ia.evd(DAT_EVD_DTO_FLAG, connections), unused = ia.evd(DAT_EVD_DTO_FLAG);
    const ServicePoint point = ia.listen();
    message.fill(1);
    std::vector<std::pair<Endpoint, Endpoint>> ends;
    ends.reserve(connections);
    for (std::size_t i = 0; i < connections; ++i)
        ends.push_back(join(sender, {.depth = 1}, ia, {.depth = 1, .receives = arrivals}, point));

    // A poll serves the links of its own queue, and now and then those of others.
    using Call = std::function<DAT_RETURN(DAT_EVENT*)>;
    DAT_COUNT more = 0;
    DAT_EP_STATE state{};
    DAT_BOOLEAN idle{};
    const Call dequeue = [&](DAT_EVENT* event) { return dat_evd_dequeue(arrivals, event); };
    const Call dequeue_other = [&](DAT_EVENT* event) { return dat_evd_dequeue(unused, event); };
    const Call wait = [&](DAT_EVENT* event) { return dat_evd_wait(arrivals, 0, 1, event, &more); };
    const Call query = [&](DAT_EVENT*) {
        OK(dat_ep_get_status(ends.back().second, &state, &idle, &idle));
        return DAT_RETURN{DAT_QUEUE_EMPTY};
    };
    for (const Call& first_call : {dequeue, dequeue_other, wait, query}) {
        inbox.clear();
        const HeldHelper helper(ia);
        for (std::size_t i = 0; i < connections; ++i) {
            ends[i].second.recv(inbox.slot(i, size));
            ends[i].first.send(message);
        }
        pause_for(a_moment);
        std::array<std::size_t, connections> landed{};
        const std::int64_t end = microseconds_now() + patience();
        for (std::size_t polls = 0, completed = 0; completed < connections; ++polls) {
            DAT_EVENT event{};
            if ((polls < 4096 ? first_call : dequeue)(&event) == DAT_SUCCESS) {
                EQUAL(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
                ++completed;
            }
            std::size_t copied = 0;
            for (std::size_t i = 0; i < connections; ++i)
                for (; landed[i] < size && inbox.data[i * size + landed[i]] != 0; landed[i] += sample)
                    copied += sample;
            if (copied > 2 * MiB)
                fail("one call copied " + std::to_string(copied / KiB) + " KiB");
            HOLDS(microseconds_now() < end);
        }
        for (std::size_t i = 0; i < connections; ++i) {
            EQUAL(landed[i], size);
            ends[i].first.requests.completion();
        }
    }
}

/// Any poll may take messages, also one of the EVD for the server's requests.
void share_srq(Side& t, bool polls_requests) {
    constexpr int connections = 4, depth = 128, buffers = 32, share = 10'000;
    Adapter& ia = t.ia();
    Adapter sender(t.adapter);
    const Buffer message = sender.buffer(8), inbox = ia.buffer(std::size_t{8} * buffers);
    const Evd arrivals = ia.evd(DAT_EVD_DTO_FLAG, buffers);
    const Evd replies = ia.evd(DAT_EVD_DTO_FLAG);
    const Evd departures = sender.evd(DAT_EVD_DTO_FLAG, connections * depth);
    DAT_SRQ_HANDLE srq = ia.srq(buffers);
    const ServicePoint point = ia.listen();
    std::array<Endpoint, connections> out, in;
    for (int i = 0; i < connections; ++i)
        std::tie(out[i], in[i]) = join(sender, {.depth = depth, .requests = departures}, ia,
                                       {.receives = arrivals, .requests = replies, .srq = srq}, point);
    for (int i = 0; i < buffers; ++i)
        post_shared(srq, inbox.slot(i, 8), i);

    std::array<int, connections> served{};
    const std::int64_t end = microseconds_now() + patience();
    for (int total = 0; std::ranges::min(served) < share;) {
        if (total > 100 * share)
            fail("a connection had only " + std::to_string(std::ranges::min(served)) + " messages of " +
                 std::to_string(total));
        HOLDS(microseconds_now() < end);
        for (const Endpoint& ep : out)
            for (int i = 0; i < depth && ep.try_send(message) == DAT_SUCCESS; ++i) {
            }
        DAT_EVENT event{};
        const Completion& done = event.event_data.dto_completion_event_data;
        while (dat_evd_dequeue(departures, &event) == DAT_SUCCESS)
            EQUAL(done.status, DAT_DTO_SUCCESS);
        for (int i = 0; i < buffers / 2 && dat_evd_dequeue(arrivals, &event) == DAT_SUCCESS; ++i, ++total) {
            EQUAL(done.status, DAT_DTO_SUCCESS);
            ++served.at(std::ranges::find(in, done.ep_handle, &Endpoint::handle) - in.begin());
            post_shared(srq, inbox.slot(done.user_cookie.as_64, 8), done.user_cookie.as_64);
            if (polls_requests)
                GIVES(dat_evd_dequeue(replies, &event), DAT_QUEUE_EMPTY);
        }
    }
}

CHECK("neighbour.srq-shares", "Connections that always have messages waiting for an SRQ each get a share") {
    share_srq(t, false);
    share_srq(t, true);
}

CHECK("neighbour.many-hot", "Polls alone serve each of many busy connections, in every round") {
    constexpr int connections = 12;
    Adapter& ia = t.ia();
    const Evd events = ia.evd(DAT_EVD_DTO_FLAG, 4 * connections);
    const Shape shape{.depth = 1, .receives = events, .requests = events};
    const Buffer out = ia.buffer(8), in = ia.buffer(8);
    const ServicePoint point = ia.listen();
    std::vector<std::pair<Endpoint, Endpoint>> ends;
    while (ends.size() < connections)
        ends.push_back(join(ia, shape, ia, shape, point));
    const HeldHelper held(ia);
    for (int round = 0; round < 200; ++round) {
        for (const auto& [sender, receiver] : ends) {
            receiver.recv(in);
            sender.send(out);
        }
        const std::int64_t end = microseconds_now() + patience();
        for (int left = 2 * connections; left != 0;) {
            HOLDS(microseconds_now() < end);
            if (DAT_EVENT event{}; dat_evd_dequeue(events, &event) == DAT_SUCCESS) {
                EQUAL(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
                --left;
            }
        }
    }
}

/// With a `backlog`, the server has filled its link to the stopped peer.
void serve_behind_stopped(Side& t, std::size_t backlog) {
    constexpr std::size_t stopped_size = 8, healthy_size = 24;
    if (t.active) {
        const auto server = t.hear<Target>();
        const auto client = [&](std::size_t size) {
            const Endpoint ep = dial(t.ia(), server);
            if (backlog != 0)
                ep.recv(t.ia().buffer(backlog));
            ep.send(t.ia().buffer(size));
            // Meanwhile the server finds that it has no buffer, and puts this peer in line.
            ep.requests.expect_nothing();
            size == stopped_size ? static_cast<void>(raise(SIGSTOP)) : t.sync();
            ep.requests.completion();
        };
        Child stopped([&] { client(stopped_size); });
        HOLDS(WIFSTOPPED(stopped.await_change()));
        EQUAL(Child([&] { client(healthy_size); }).await_change(), 0);
        kill(stopped.id, SIGCONT);
        EQUAL(stopped.await_change(), 0);
        return t.sync();
    }
    Adapter& ia = t.ia();
    const Evd arrivals = ia.evd(DAT_EVD_DTO_FLAG);
    const Shape shape{.receives = arrivals, .srq = ia.srq()};
    const Buffer buffer = ia.buffer(healthy_size);
    const ServicePoint point = t.rendezvous();
    const Endpoint stopped = accept_next(ia, point, shape);
    accept_next(ia, point, shape);
    t.sync();
    if (backlog != 0)
        stopped.send(ia.buffer(backlog));
    // The first wait may run out before it has put the peers in line.
    arrivals.expect_nothing();
    arrivals.expect_nothing();
    for (const std::size_t size : {healthy_size, stopped_size}) {
        post_shared(shape.srq, buffer);
        EQUAL(arrivals.completion().transfered_length, size);
    }
    t.sync();
}

PAIRED_CHECK("neighbour.srq-behind-stopped",
             "A peer that waits for an SRQ's buffer behind a stopped one gets the only buffer") {
    serve_behind_stopped(t, 0);
}

PAIRED_CHECK("neighbour.srq-behind-full-link",
             "So it does when the stopped one cannot be told of the buffer") {
    serve_behind_stopped(t, 64 * MiB);
}

/// The pool is in the only file of this size, and a chunk has memory from its first use on.
std::int64_t pool_bytes_touched() {
    for (const int descriptor : open_descriptors())
        if (struct stat file{}; fstat(descriptor, &file) == 0 && file.st_size >= off_t{16 * MiB})
            return file.st_blocks * 512;
    fail("the adapter has no pool");
}

PAIRED_CHECK("remains.pool",
             "The chunks that a closed link left with a stopped peer come back when that dies") {
    constexpr int rounds = 4;
    setenv("DAPL_SOFT_LINK", "shm-copy", 1);
    if (t.active) {
        const auto server = t.hear<Target>();
        for (int round = 0; round < rounds; ++round) {
            Child client([&] {
                dial(t.ia(), server);
                raise(SIGSTOP);
            });
            HOLDS(WIFSTOPPED(client.await_change()));
            t.sync();
            t.sync();
            client.kill();
            t.sync();
        }
        return;
    }
    const Buffer message = t.ia().buffer(MiB);
    const ServicePoint point = t.rendezvous();
    const int unconnected = mappings_named("dapl-soft");
    std::int64_t after_one = 0;
    for (int round = 0; round < rounds; ++round) {
        const Endpoint ep = accept_next(t.ia(), point);
        t.sync();
        ep.send(message);
        await("the message to fill chunks", [] { return pool_bytes_touched() >= std::int64_t{MiB}; });
        abandon(ep);
        // The peer could still read them, so they are not used again yet.
        HOLDS(mappings_named("dapl-soft") > unconnected);
        t.sync();
        await("the link's remains to go", [&] { return mappings_named("dapl-soft") == unconnected; });
        if (round == 0)
            after_one = pool_bytes_touched();
        EQUAL(pool_bytes_touched(), after_one);
        t.sync();
    }
}

} // namespace
} // namespace conform
