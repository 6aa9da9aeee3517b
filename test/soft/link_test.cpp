// Which link a connection gets, and how the links share their room and fall back.
#include "test/harness/catch.hpp"
#include "test/soft/ends.hpp"

#include <array>
#include <csignal>
#include <cstdlib>

namespace rig {
namespace {

bool names_link(const CapturedLog& log, const std::string& link) {
    return log.text().find("connected over " + link + '\n') != std::string::npos;
}

TEST_CASE("The link is the best that both ends allow", "[link]") {
    struct Choice {
        std::string caller, listener, link;
    };
    const Choice choice =
        GENERATE(Choice{"", "", "shm"}, Choice{"auto", "shm", "shm"}, Choice{"shm", "", "shm"},
                 Choice{"shm-copy", "", "shm-copy"}, Choice{"shm", "shm-copy", "shm-copy"},
                 Choice{"tcp", "", "tcp"}, Choice{"", "tcp", "tcp"});
    CAPTURE(choice.caller, choice.listener);
    Peer peer([&](Channel& line) {
        End end(line, End::listening, choice.listener);
        end.connect();
        end.transfer_all();
        tell(line, cross_memory.copies.load());
    });
    const CapturedLog log;
    End end(peer.line, End::calling, choice.caller);
    end.connect();
    end.transfer_all();
    CAPTURE(log.text());
    CHECK(names_link(log, choice.link));
    // One copy at each end is only the probe.
    const int copies = cross_memory.copies + hear<int>(peer.line);
    CHECK((choice.link == "shm" ? copies > 2 : copies == 0));
    CHECK(peer.succeeds());
}

TEST_CASE("Ends that insist on different links do not connect", "[link]") {
    const bool caller_wants_tcp = GENERATE(false, true);
    Node listener = open_soft(caller_wants_tcp ? "shm" : "tcp");
    const Node caller = open_soft(caller_wants_tcp ? "tcp" : "shm");
    MUST(dat_ep_connect(caller.endpoint(), listener.limits.ia_address_ptr, listener.qualifier(),
                        Node::patience, 0, nullptr, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
    CHECK(next(caller.connections).event_number == DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    DAT_EVENT event{};
    CHECK(DAT_GET_TYPE(dat_evd_dequeue(listener.requests, &event)) == DAT_QUEUE_EMPTY);
}

TEST_CASE("Where cross-memory attach is denied, the rings carry everything", "[link]") {
    const int error = GENERATE(EPERM, ENOSYS);
    const bool peer_too = GENERATE(false, true);
    CAPTURE(error, peer_too);
    Peer peer([&](Channel& line) {
        cross_memory.error = peer_too ? error : 0;
        End end(line, End::listening);
        end.connect();
        end.transfer_all();
    });
    cross_memory.error = error;
    const CapturedLog log;
    End end(peer.line, End::calling);
    end.connect();
    end.transfer_all();
    CHECK(names_link(log, "shm-copy"));
    CHECK(cross_memory.failures == 1);
    CHECK(peer.succeeds());
}

TEST_CASE("A denial of cross-memory attach during a connection loses nothing", "[link]") {
    const Operation first = GENERATE(Operation::send, Operation::write, Operation::read);
    // With a region that it has used before, a requester copies by itself and so meets the denial first.
    const bool used_before = GENERATE(false, true);
    const bool peer_too = GENERATE(false, true);
    CAPTURE(first, used_before, peer_too);
    const auto run = [&](Channel& line, End::Role role, bool denied) {
        End end(line, role);
        end.connect();
        if (used_before)
            end.transfer(Operation::write, End::listening);
        end.stall_pool(End::listening);
        cross_memory.error = denied ? EPERM : 0;
        end.transfer(first, End::listening);
        end.transfer_all();
    };
    Peer peer([&](Channel& line) { run(line, End::listening, peer_too); });
    run(peer.line, End::calling, true);
    CHECK(cross_memory.failures == 1);
    CHECK(peer.succeeds());
}

TEST_CASE("A peer that is stopped just before it copies can be shut out", "[link]") {
    enum class Deed { nothing, free_region, disconnect };
    const Deed deed = GENERATE(Deed::nothing, Deed::free_region, Deed::disconnect);
    // The peer reaches our memory either for a write of its own or to fetch our send.
    const bool peer_requests = GENERATE(true, false);
    CAPTURE(deed, peer_requests);
    constexpr std::uint64_t theirs = 1;
    constexpr std::uint64_t ours = 2;
    constexpr std::uint64_t sent = 3;
    Peer peer([&](Channel& line) {
        End end(line, End::listening, "shm");
        end.connect();
        end.stall_pool(End::calling);
        end.memory.fill(theirs);
        cross_memory.stop_at_copy = true;
        if (!peer_requests)
            post_receive(end.ep, end.memory.local(large));
        meet(line);
        DAT_DTO_COMPLETION_STATUS status = DAT_DTO_SUCCESS;
        await("a direct copy", [&] {
            if (peer_requests) {
                post(end.ep, Operation::write, end.memory.local(64), end.far(64));
                status = next_status(end.node.sent);
            }
            return cross_memory.resumed_copy.load();
        });
        if (!peer_requests) {
            const bool arrives = deed == Deed::nothing;
            expect((next_status(end.node.received) == DAT_DTO_SUCCESS) == arrives, "the send's own outcome");
            expect(end.memory.holds(arrives ? sent : theirs), "all of the message, or none");
        }
        tell(line, status);
        meet(line);
    });
    End end(peer.line, End::calling, "shm");
    end.connect();
    end.stall_pool(End::calling);
    end.memory.fill(sent);
    meet(peer.line);
    if (!peer_requests)
        post(end.ep, Operation::send, end.memory.local(large));
    REQUIRE(peer.stops());

    if (deed == Deed::free_region) {
        MUST(dat_lmr_free(end.memory.lmr));
    } else if (deed == Deed::disconnect) {
        MUST(dat_ep_disconnect(end.ep, DAT_CLOSE_ABRUPT_FLAG));
        // Nothing has to be waited for, so the event is there when the call returns.
        DAT_EVENT event{};
        MUST(dat_evd_dequeue(end.node.connections, &event));
        CHECK(event.event_number == DAT_CONNECTION_EVENT_DISCONNECTED);
    }
    // While a send is live, its buffer is the library's.
    if (deed != Deed::nothing || peer_requests)
        end.memory.fill(ours);
    kill(peer.id, SIGCONT);

    auto status = hear<DAT_DTO_COMPLETION_STATUS>(peer.line);
    if (!peer_requests)
        status = next_status(end.node.sent);
    if (deed == Deed::nothing) {
        CHECK(status == DAT_DTO_SUCCESS);
        CHECK((peer_requests ? !end.memory.holds(ours) : end.memory.holds(sent)));
    } else {
        const auto refusal = peer_requests ? DAT_DTO_ERR_REMOTE_ACCESS : DAT_DTO_ERR_LOCAL_PROTECTION;
        CHECK(status == (deed == Deed::disconnect ? DAT_DTO_ERR_FLUSHED : refusal));
        CHECK(end.memory.holds(ours));
    }
    meet(peer.line);
    CHECK(peer.succeeds());
}

TEST_CASE("The end of a stream is noticed although it arrives together with an acknowledgement", "[link]") {
    std::pair<Channel, Channel> ends = Channel::pair();
    Peer receiver([&](Channel& /*line*/) {
        End end(ends.first, End::listening, "tcp");
        end.connect();
        post_receive(end.ep, end.memory.local(8));
        raise(SIGSTOP);
        completed(end.node.received);
        _exit(0);
    });
    Peer sender([&](Channel& line) {
        End end(ends.second, End::calling, "tcp");
        end.connect();
        meet(line);
        post(end.ep, Operation::send, end.memory.local(8));
        // A sleeping wait leaves the socket to epoll.
        DAT_EVENT event{};
        DAT_COUNT more = 0;
        expect(dat_evd_wait(end.node.sent, 10'000, 1, &event, &more) != DAT_SUCCESS, "no completion yet");
        raise(SIGSTOP);
        next(end.node.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
        completed(end.node.sent);
    });
    REQUIRE(receiver.stops());
    meet(sender.line);
    REQUIRE(sender.stops());
    kill(receiver.id, SIGCONT);
    REQUIRE(receiver.succeeds());
    kill(sender.id, SIGCONT);
    CHECK(sender.succeeds());
}

TEST_CASE("An acknowledgement waits for a reply only if the two ends take turns", "[link]") {
    constexpr int rounds = 200;
    const bool messages_cross = GENERATE(false, true);
    CAPTURE(messages_cross);
    // A pause of this thread must not make the helper pull a cork.
    setenv("DAPL_SOFT_TICK_MS", "1000", 1);
    Node node = open_soft("tcp");
    unsetenv("DAPL_SOFT_TICK_MS");
    const Link ends = node.connect();
    const auto poll_for = [](DAT_EVD_HANDLE evd, int count) {
        DAT_EVENT event{};
        await("completions", [&] { return (count -= dat_evd_dequeue(evd, &event) == DAT_SUCCESS) <= 0; });
    };
    corked_writes = 0;
    for (int round = 0; round < rounds; ++round) {
        node.receive(ends.client, 1);
        node.receive(ends.server, 2);
        node.send(ends.client, 3);
        if (!messages_cross)
            poll_for(node.received, 1);
        node.send(ends.server, 4);
        poll_for(node.received, messages_cross ? 2 : 1);
        poll_for(node.sent, 2);
    }
    CAPTURE(corked_writes.load());
    CHECK((corked_writes > rounds / 2) == !messages_cross);
}

TEST_CASE("A link stops corking for replies that come only after the completion", "[link]") {
    constexpr int rounds = 100;
    std::array nodes{open_soft("tcp"), open_soft("tcp")};
    const std::array ends{nodes[0].endpoint(), nodes[1].endpoint()};
    nodes[0].connect({ends[0], ends[1]}, nodes[1]);
    corked_writes = 0;
    for (int round = 0; round < rounds; ++round) {
        const int from = round % 2, to = 1 - from;
        nodes[to].receive(ends[to], 1);
        nodes[from].send(ends[from], 2);
        completed(nodes[to].received);
        completed(nodes[from].sent);
    }
    CHECK(corked_writes < rounds / 4);
}

TEST_CASE("A send that waits for a receive does not hold up the peer's read", "[link]") {
    const std::string link = GENERATE("shm", "shm-copy", "tcp");
    const std::size_t size = GENERATE(std::size_t{8}, large);
    CAPTURE(link, size);
    Memory source;
    Memory copy;
    Memory inbox;
    Node node = open_soft(link);
    for (Memory* memory : {&source, &copy, &inbox})
        memory->enrol(node, size);
    source.fill(1);
    const Link ends = node.connect();

    post(ends.client, Operation::send, source.local(size));
    post(ends.server, Operation::read, copy.local(size), source.remote(size));
    CHECK(next(node.sent).event_data.dto_completion_event_data.ep_handle == ends.server);
    CHECK(copy.holds(1));

    post_receive(ends.server, inbox.local(size));
    completed(node.received);
    completed(node.sent);
    CHECK(inbox.holds(1));
}

TEST_CASE("A peer that never stops reading does not hold up a send", "[link]") {
    const std::string link = GENERATE("shm", "shm-copy", "tcp");
    CAPTURE(link);
    // Far more is asked for than the link can hold, so that there is always a response to send.
    constexpr int depth = 16;
    constexpr std::size_t size = 4 * large;
    Memory source;
    Memory copy;
    Node node = open_soft(link);
    source.enrol(node, size);
    copy.enrol(node, size);
    const Link ends = node.connect(depth);
    const auto read = [&] { post(ends.client, Operation::read, copy.local(size), source.remote(size)); };
    for (int i = 0; i < depth; ++i)
        read();
    completed(node.sent);

    node.receive(ends.client, 1);
    node.send(ends.server, 1);
    int reads = 0;
    for (DAT_EVENT event{}; reads < 4 * depth && dat_evd_dequeue(node.received, &event) != DAT_SUCCESS;) {
        if (completed(node.sent) == 0) {
            read();
            ++reads;
        }
    }
    CHECK(reads < 4 * depth);
}

} // namespace
} // namespace rig
