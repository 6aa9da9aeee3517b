// Peers that exec, leave without a word, stop or fault in the middle of a transfer.
#include "test/reliability/setting.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

namespace conform {
namespace {

constexpr const char* after_exec = "DAPL_TEST_AFTER_EXEC";

/// It has the same address before and after an exec, as a static buffer of a program without PIE has.
std::uint8_t* map_fixed_buffer() {
    void* const wanted = reinterpret_cast<void*>(0x70000000);
    if (mmap(wanted, MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != wanted)
        _exit(2);
    return static_cast<std::uint8_t*>(wanted);
}

[[gnu::constructor]] void be_the_next_program() {
    if (std::getenv(after_exec) == nullptr)
        return;
    const std::uint8_t* buffer = map_fixed_buffer();
    raise(SIGSTOP);
    _exit(std::all_of(buffer, buffer + MiB, [](std::uint8_t byte) { return byte == 0; }) ? 0 : 1);
}

PAIRED_CHECK("life.exec", "A read that is answered after its requester has called exec writes nothing") {
    Child end([&] {
        const Endpoint ep = t.connected();
        const Buffer buffer = t.active ? t.ia().enrol(map_fixed_buffer(), MiB) : t.ia().buffer(MiB);
        if (t.passive) {
            buffer.fill(1);
            t.tell(buffer.remote());
            raise(SIGSTOP);
            return ep.disconnected();
        }
        const auto source = t.hear<DAT_RMR_TRIPLET>();
        t.sync();
        ep.read(buffer, source);
        setenv(after_exec, "1", 1);
        execl("/proc/self/exe", "dat-soft", nullptr);
        fail("cannot exec");
    });
    // The responder stops before the read is posted, and goes on while the next program is stopped.
    HOLDS(WIFSTOPPED(end.await_change()));
    if (t.passive)
        t.sync();
    t.sync();
    if (t.active)
        t.sync();
    kill(end.id, SIGCONT);
    EQUAL(end.await_change(), 0);
    if (t.passive)
        t.sync();
}

void poll_for_success(Evd evd) {
    DAT_EVENT event{};
    for (const std::int64_t end = microseconds_now() + patience();
         dat_evd_dequeue(evd, &event) != DAT_SUCCESS;)
        HOLDS(microseconds_now() < end);
    EQUAL(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
}

PAIRED_CHECK("life.last-acknowledgement", "A message succeeds although its receiver then leaves by _exit") {
    // Enough for an acknowledgement to be put off in the hope of a reply.
    constexpr int messages = 60;
    for (int round = 0; round < 8; ++round) {
        Child end([&] {
            const Endpoint ep = t.connected();
            const Buffer buffer = t.ia().buffer(16);
            for (int i = 0; i < messages; ++i)
                ep.recv(buffer.slot(0, 8));
            t.sync();
            for (int left = messages - 1; left >= 0; --left) {
                if (t.passive) {
                    poll_for_success(ep.receives);
                    if (left == 0)
                        _exit(0);
                }
                ep.send(buffer.slot(1, 8), 0, t.active ? plain : suppressed);
                if (t.active && left != 0)
                    poll_for_success(ep.receives);
                if (t.active)
                    poll_for_success(ep.requests);
            }
        });
        EQUAL(end.await_change(), 0);
        t.sync();
    }
}

std::atomic<std::uint8_t*> protected_page = nullptr;

PAIRED_CHECK("life.last-acknowledgement-asleep",
             "So it does when the helper takes the message, and the receiver that it wakes leaves first") {
    for (int round = 0; round < 8; ++round) {
        Child end([&] {
            const Endpoint ep = t.connected();
            const Buffer message = t.ia().buffer(8), slow = t.ia().buffer(8);
            if (t.passive) {
                // The write behind the message keeps the helper in this handler.
                protected_page = slow.data;
                signal(SIGSEGV, [](int) {
                    poll(nullptr, 0, 50);
                    mprotect(protected_page, 1, PROT_READ | PROT_WRITE);
                });
                HOLDS(mprotect(protected_page, 1, PROT_READ) == 0);
                ep.recv(message);
            }
            const DAT_RMR_TRIPLET target = t.exchange(slow.remote());
            if (t.passive) {
                ep.receives.completion();
                _exit(0);
            }
            pause_for(20'000);
            ep.send(message);
            ep.write(slow, target);
            ep.requests.completion();
        });
        EQUAL(end.await_change(), 0);
        t.sync();
    }
}

/// A process that connects, posts one send of pattern `size`, and waits for it to complete.
void send_as_client(Side& t, const Target& server, std::size_t size, bool stops) {
    const Endpoint ep = t.ia().endpoint();
    const Buffer message = t.ia().buffer(size);
    message.fill(size);
    ep.connect(server);
    ep.established();
    ep.send(message);
    if (stops)
        raise(SIGSTOP);
    ep.requests.completion();
}

/// Stopped clients each send `size` bytes to an SRQ with one buffer, which is posted before or after that.
void serve_beside_stopped_clients(Side& t, std::size_t size, bool buffer_first) {
    constexpr int stopped = 3;
    constexpr std::size_t healthy_size = 24;
    if (t.active) {
        const auto server = t.hear<Target>();
        std::list<Child> clients;
        for (int i = 0; i < stopped; ++i)
            HOLDS(WIFSTOPPED(
                clients.emplace_back([&] { send_as_client(t, server, size, true); }).await_change()));
        t.sync();
        EQUAL(Child([&] { send_as_client(t, server, healthy_size, false); }).await_change(), 0);
        for (Child& client : clients) {
            kill(client.id, SIGCONT);
            EQUAL(client.await_change(), 0);
        }
        return t.sync();
    }
    Adapter& ia = t.ia();
    const Shape shape{.receives = ia.evd(DAT_EVD_DTO_FLAG), .srq = ia.srq()};
    const Buffer buffer = ia.buffer(std::max(size, healthy_size));
    const auto post_buffer = [&] {
        DAT_LMR_TRIPLET segment = buffer;
        OK(dat_srq_post_recv(shape.srq, 1, &segment, cookie(0)));
    };
    const ServicePoint point = t.rendezvous();
    if (buffer_first)
        post_buffer();
    for (int i = 0; i < stopped; ++i)
        ia.endpoint(shape).accept(point.request());
    t.sync();
    if (!buffer_first)
        post_buffer();
    ia.endpoint(shape).accept(point.request());
    // The stopped clients go on only once the healthy one's message has been taken.
    std::size_t total = 0;
    for (int i = 0; i <= stopped; ++i) {
        const std::size_t length = Evd{shape.receives}.completion().transfered_length;
        buffer.part(0, length).expect(length);
        total += length;
        post_buffer();
    }
    EQUAL(total, stopped * size + healthy_size);
    t.sync();
}

PAIRED_CHECK("life.srq-waiting",
             "Peers that are stopped while they wait for an SRQ's buffer get none set aside") {
    serve_beside_stopped_clients(t, 8, false);
}

PAIRED_CHECK("life.srq-arriving",
             "A peer that is stopped in the middle of a message gives up its SRQ's buffer") {
    serve_beside_stopped_clients(t, 16 * MiB, true);
}

PAIRED_CHECK("life.fault-handler", "A write to a protected page runs the target's handler, and then lands") {
    const Endpoint ep = t.connected();
    const Buffer buffer = t.ia().buffer(64);
    if (t.passive) {
        protected_page = buffer.data;
        signal(SIGSEGV, [](int) { mprotect(protected_page, 1, PROT_READ | PROT_WRITE); });
        HOLDS(mprotect(protected_page, 1, PROT_READ) == 0);
    }
    const DAT_RMR_TRIPLET target = t.exchange(buffer.remote());
    if (t.active) {
        buffer.fill(1);
        ep.write(buffer, target);
        ep.requests.completion();
    }
    t.sync();
    buffer.expect(1);
}

CHECK("life.unmapped-on-tcp",
      "A long send from memory that the kernel cannot read is not blamed on the peer") {
    setenv("DAPL_DBG_TYPE", "1", 1);
    setenv("DAPL_SOFT_LINK", "tcp", 1);
    const Loop loop(t.ia());
    const Buffer out = t.ia().buffer(MiB), in = t.ia().buffer(MiB);
    const Transcript log;
    loop.other.recv(in);
    HOLDS(mprotect(out.data, MiB, PROT_NONE) == 0);
    loop.one.send(out);
    loop.one.expect(DAT_CONNECTION_EVENT_BROKEN);
    log.expect("registered memory is no longer mapped");
}

CHECK("life.freed-after-use", "A region that short messages have been using is refused once it is freed") {
    for (const bool frees_source : {true, false}) {
        const Loop loop(t.ia());
        const Buffer out = t.ia().buffer(8), in = t.ia().buffer(8);
        for (int i = 0; i < 2000; ++i) {
            loop.other.recv(in);
            loop.one.send(out);
            poll_for_success(loop.other.receives);
            poll_for_success(loop.one.requests);
        }
        loop.other.recv(in);
        OK(dat_lmr_free((frees_source ? out : in).lmr));
        loop.one.send(out);
        (frees_source ? loop.one.requests : loop.other.receives).completion(0, DAT_DTO_ERR_LOCAL_PROTECTION);
    }
}

CHECK("life.refusal-reasons",
      "The log of a refused access says whether it was the key, the bounds or a right") {
    setenv("DAPL_DBG_TYPE", "1", 1);
    Adapter& ia = t.ia();
    const Buffer local = ia.buffer(64);
    const Buffer open = ia.buffer(64);
    const Buffer readable = ia.buffer(64, local_rights | DAT_MEM_PRIV_REMOTE_READ_FLAG);
    const Buffer writable = ia.buffer(64, local_rights | DAT_MEM_PRIV_REMOTE_WRITE_FLAG);
    DAT_RMR_TRIPLET wrong_key = open.remote();
    wrong_key.rmr_context ^= 0x100;
    struct Refusal {
        bool writes;
        DAT_RMR_TRIPLET target;
        const char* at_requester;
        const char* at_responder;
    };
    for (const Refusal& refusal :
         {Refusal{true, wrong_key, "its key is unknown", "used a key that is unknown"},
          {false, part(open.remote(), 8, 64), "it goes beyond the bounds", "went beyond the bounds"},
          {true, readable.remote(), "the memory lacks the remote write", "tried to write"},
          {false, writable.remote(), "the memory lacks the remote read", "tried to read"}}) {
        const Loop loop(ia);
        const Transcript log;
        refusal.writes ? loop.one.write(local, refusal.target) : loop.one.read(local, refusal.target);
        expect_remote_refusal(ia, loop.one);
        loop.other.expect(DAT_CONNECTION_EVENT_BROKEN);
        log.expect(refusal.at_requester);
        log.expect(refusal.at_responder);
    }
}

} // namespace
} // namespace conform
