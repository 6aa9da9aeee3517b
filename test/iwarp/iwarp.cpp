// Connections on Soft-iWARP, whose kernel waits for peers inside calls and gives up on them after 10 s.
#include "test/iwarp/interposer.hpp"
#include "tools/common/channel.hpp"
#include "tools/dat-conform/fixture.hpp"

#include <csignal>
#include <cstdlib>
#include <optional>
#include <sys/wait.h>
#include <unistd.h>

namespace conform {
namespace {

using dapl::tools::Address;
using dapl::tools::Channel;
using dapl::tools::Listener;

constexpr DAT_TIMEOUT kernel_patience = 10'000'000;

// A TCP server that is no iWARP one. Requests to it stay unanswered for as long as it likes.
Listener tcp_listener(const Adapter& ia, DAT_CONN_QUAL port) {
    return Listener(Address(ia.attributes.ia_address_ptr).with_port(static_cast<std::uint16_t>(port)));
}

std::string take_bytes(Channel& peer) {
    await("bytes from the peer", [&] { return peer.readable(); });
    std::string bytes(512, '\0');
    const ssize_t count = read(peer.fd(), bytes.data(), bytes.size());
    HOLDS(count > 0);
    return bytes.substr(0, count);
}

Channel take_request(Listener& listener, std::string* text = nullptr) {
    Channel client = listener.accept(std::chrono::milliseconds(patience() / 1000));
    const std::string request = take_bytes(client);
    HOLDS(request.starts_with("MPA ID Req Frame"));
    if (text != nullptr)
        *text = request;
    return client;
}

Target own_target(const Adapter& ia, DAT_CONN_QUAL qualifier) {
    return target_at(ia.attributes.ia_address_ptr, qualifier);
}

// The guest's interface is a dummy, which drops whatever is sent to another address of its subnet.
Target silent_host(const Adapter& ia) {
    Target target = own_target(ia, 9999);
    auto& address = reinterpret_cast<sockaddr_in&>(target.address).sin_addr.s_addr;
    address = htonl(ntohl(address) + 1);
    return target;
}

void converse_with_self(Adapter& ia, const Endpoint& client, const ServicePoint& point,
                        const Buffer& posted) {
    const Endpoint server = ia.endpoint();
    server.accept(point.request());
    server.established();
    client.established();
    const Buffer greeting = ia.buffer(posted.size);
    greeting.fill(1);
    server.send(greeting);
    client.receives.completion(1);
    posted.expect(1);
}

CHECK("iwarp.give-up",
      "A timeout, disconnect, free or close does not wait for a pending request, or leak it") {
    on_own_thread([&] { Adapter(t.adapter).listen(); });
    const std::size_t descriptors = open_descriptors().size();
    const int threads = thread_count();
    on_own_thread([&] {
        for (int way = 0; way < 4; ++way) {
            Adapter ia(t.adapter);
            const DAT_CONN_QUAL port = next_qualifier();
            Listener listener = tcp_listener(ia, port);
            const Endpoint ep = ia.endpoint({.srq = way == 2 ? ia.srq() : nullptr});
            ep.connect(own_target(ia, port), {}, way == 0 ? 1'000'000 : DAT_TIMEOUT_INFINITE);
            const Channel request = take_request(listener);
            if (way == 0) {
                ep.expect(DAT_CONNECTION_EVENT_TIMED_OUT);
            } else if (way == 1) {
                OK(dat_ep_disconnect(ep, abruptly));
                ep.disconnected();
                OK(dat_ep_reset(ep));
            } else if (way == 2) {
                OK(dat_ep_free(ep));
                OK(dat_evd_free(ep.receives));
            }
            ia.close();
            // The kernel hangs up when it stops waiting.
            HOLDS(!request.readable());
        }
    });
    await("the descriptors to be closed", [&] { return open_descriptors().size() <= descriptors; });
    await("the threads to end", [&] { return thread_count() <= threads; });
}

CHECK("iwarp.silent-host",
      "A host that does not answer gives UNREACHABLE in time, and delays no other connect") {
    Adapter& ia = t.ia();
    const Endpoint waiting = ia.endpoint(), limited = ia.endpoint(), client = ia.endpoint();
    waiting.connect(silent_host(ia), {}, DAT_TIMEOUT_INFINITE);
    limited.connect(silent_host(ia), {}, 200'000);
    limited.expect(DAT_CONNECTION_EVENT_UNREACHABLE);
    const ServicePoint point = ia.listen();
    const Buffer buffer = ia.buffer();
    client.recv(buffer, 1);
    client.connect(point.target);
    converse_with_self(ia, client, point, buffer);
    EQUAL(waiting.state(), DAT_EP_STATE_ACTIVE_CONNECTION_PENDING);
}

CHECK("iwarp.low-port", "A qualifier below 1024 that nobody serves at our port is tried at OFED's") {
    Listener listener = tcp_listener(t.ia(), 700);
    t.ia().endpoint().connect(own_target(t.ia(), 700));
    take_request(listener);
}

CHECK("iwarp.port-range", "DAPL_PORT_RANGE confines the ports of iWARP") {
    setenv("DAPL_PORT_RANGE", "30000-30000", 1);
    Listener listener = tcp_listener(t.ia(), 30000);
    t.ia().endpoint().connect(own_target(t.ia(), 4711));
    take_request(listener);
}

CHECK("iwarp.port-clash", "A connect whose local port TCP is using takes another") {
    const Endpoint client = t.ia().endpoint();
    const ServicePoint point = t.ia().listen();
    const Buffer buffer = t.ia().buffer();
    client.recv(buffer, 1);
    ports_to_clash = 2;
    client.connect(point.target);
    converse_with_self(t.ia(), client, point, buffer);
}

CHECK("iwarp.refused-once", "A refusal, which fails the queue pair, is retried with the same receives") {
    Adapter& ia = t.ia();
    ServicePoint point{own_target(ia, next_qualifier()), ia.evd(DAT_EVD_CR_FLAG)};
    std::optional listener = tcp_listener(ia, point.target.qualifier);
    const Endpoint client = ia.endpoint();
    const Buffer buffer = ia.buffer();
    client.recv(buffer, 1);
    client.connect(point.target);
    Channel request = take_request(*listener);
    listener.reset();
    OK(dat_psp_create(ia, point.target.qualifier, point.evd, DAT_PSP_CONSUMER_FLAG, &point.handle));
    request.close();
    converse_with_self(ia, client, point, buffer);
}

CHECK("iwarp.deaf-server",
      "A client repeats its greeting to a server that does not answer, but not for ever") {
    for (const bool hangs_up : {false, true}) {
        const DAT_CONN_QUAL port = next_qualifier();
        Listener listener = tcp_listener(t.ia(), port);
        const Endpoint ep = t.ia().endpoint();
        // The timeout is for the accept, and is shorter than the wait that follows it.
        ep.connect(own_target(t.ia(), port), {}, hangs_up ? patience() : 1'900'000);
        // With two letters changed, the request is a reply that has the same trailer and mark.
        std::string reply;
        Channel client = take_request(listener, &reply);
        reply.replace(reply.find("Req"), 3, "Rep").replace(reply.find("DNG-req"), 7, "DNG-rep");
        EQUAL(write(client.fd(), reply.data(), reply.size()), std::ssize(reply));
        // A write of one byte has 24 on the wire, 16 of them before its value. A greeting is 1.
        constexpr std::size_t write_size = 24, value_at = 16;
        std::string written;
        while (written.size() < 3 * write_size)
            written += take_bytes(client);
        for (std::size_t index = 0; index < 3; ++index)
            EQUAL(int{written[index * write_size + value_at]}, 1);
        if (hangs_up)
            client.close();
        ep.established();
        if (hangs_up)
            ep.disconnected();
    }
}

CHECK("iwarp.other-version", "A request with a trailer of another version never reaches the consumer") {
    const ServicePoint point = t.ia().listen();
    const Endpoint client = t.ia().endpoint();
    // So much private data leaves no room for a trailer of our own, or for a mark.
    client.connect(point.target, std::string(239, 'x') + "DNG-req1");
    client.expect(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
    point.evd.expect_nothing();
}

PAIRED_CHECK("iwarp.churn", "Hundreds of connections in turn all succeed, with the server speaking first") {
    const ServicePoint point = t.rendezvous();
    const Buffer greeting = t.ia().buffer(64);
    const Endpoint ep = t.ia().endpoint({.depth = 2});
    for (int round = 0; round < 300; ++round) {
        if (t.active) {
            ep.recv(greeting, round);
            ep.connect(point.target);
        } else {
            ep.accept(point.request());
        }
        ep.established();
        if (t.passive)
            ep.send(greeting, round);
        (t.active ? ep.receives : ep.requests).completion(round);
        // siw fails a send whose peer closes the connection before it has completed, delivered or not.
        t.sync();
        if (t.active)
            OK(dat_ep_disconnect(ep, abruptly));
        ep.disconnected();
        OK(dat_ep_reset(ep));
    }
}

PAIRED_CHECK("iwarp.slow-accept", "A request outlasts the kernel's patience, and the server sees it once") {
    const Endpoint ep = t.ia().endpoint();
    const Buffer buffer = t.ia().buffer();
    const ServicePoint point = t.rendezvous();
    ep.recv(buffer, 1);
    if (t.active) {
        ep.connect(point.target, "hello", DAT_TIMEOUT_INFINITE);
    } else {
        DAT_CR_HANDLE request = point.request();
        point.evd.expect_nothing(kernel_patience * 3 / 2);
        DAT_CR_PARAM param{};
        OK(dat_cr_query(request, DAT_CR_FIELD_ALL, &param));
        EQUAL(param.private_data_size, 5);
        ep.accept(request, "welcome");
    }
    EQUAL(ep.expect(DAT_CONNECTION_EVENT_ESTABLISHED).private_data_size, t.active ? 7 : 0);
    ep.send(t.ia().buffer());
    ep.receives.completion(1);
}

PAIRED_CHECK("iwarp.stopped-server", "A server that is stopped for longer than that finds one live request") {
    const auto meet = [&] {
        const Endpoint ep = t.ia().endpoint();
        const ServicePoint point = t.rendezvous(1);
        if (t.active) {
            t.sync();
            ep.connect(point.target, {}, DAT_TIMEOUT_INFINITE);
        } else {
            raise(SIGSTOP);
            ep.accept(point.request());
        }
        ep.established();
        t.converse(ep);
    };
    if (t.active)
        return meet();
    Child server(meet);
    HOLDS(WIFSTOPPED(server.await_change()));
    t.sync();
    pause_for(kernel_patience * 3 / 2);
    kill(server.id, SIGCONT);
    EQUAL(server.await_change(), 0);
}

} // namespace
} // namespace conform
