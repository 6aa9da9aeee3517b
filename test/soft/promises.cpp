// Guarantees that must hold when a socket is full, a page is slow, or a core is never given up.
#include "test/soft/held_helper.hpp"
#include "test/soft/joining.hpp"

#include <algorithm>
#include <cstdlib>
#include <linux/userfaultfd.h>
#include <list>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

namespace conform {
namespace {

using Leave = std::function<void(const Endpoint&)>;

/// The passive end dequeues its peers' messages while its own fill the sockets, and then calls `leave` for
/// the last. The earlier ones stay stopped.
void leave_behind(Side& t, std::size_t size, Flags flags, const Leave& leave, int peers = 1) {
    // So few are never corked, and so many are far more than the sockets below hold.
    constexpr int awaited = 3;
    const int backlog = static_cast<int>(std::clamp<std::size_t>(2 * MiB / size, 8, 32768));
    setenv("DAPL_SOFT_LINK", "tcp", 1);
    const auto connect = [&] {
        const Shape shape{.depth = backlog};
        const ServicePoint point = t.rendezvous();
        const Endpoint ep = t.active ? dial(t.ia(), point.target, shape) : accept_next(t.ia(), point, shape);
        const int room = 64 * KiB;
        for (const int descriptor : open_descriptors())
            setsockopt(descriptor, SOL_SOCKET, t.active ? SO_RCVBUF : SO_SNDBUF, &room, sizeof room);
        const Buffer in = t.ia().buffer(size);
        for (int i = 0; i < backlog; ++i)
            ep.recv(in, i);
        t.sync();
        return ep;
    };
    const auto send_and_stop = [&] {
        const Endpoint ep = connect();
        for (int i = 0; i < awaited; ++i)
            ep.send(t.ia().buffer(8), i);
        raise(SIGSTOP);
        for (int i = 0; i < awaited; ++i)
            ep.requests.completion(i);
    };
    const auto receive_and_leave = [&] {
        const Buffer out = t.ia().buffer(size);
        std::vector<Endpoint> ends;
        // The helper would acknowledge the messages before the socket is full.
        for (const HeldHelper helper(t.ia()); std::ssize(ends) < peers;) {
            const Endpoint ep = ends.emplace_back(connect());
            t.sync();
            for (int i = 0; i < backlog; ++i)
                ep.send(out, i, flags);
            for (int i = 0; i < awaited; ++i) {
                DAT_EVENT event{};
                await("a message", [&] { return dat_evd_dequeue(ep.receives, &event) == DAT_SUCCESS; });
                EQUAL(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
            }
        }
        t.sync();
        leave(ends.back());
    };
    std::list<Child> children;
    if (t.passive) {
        children.emplace_back(receive_and_leave);
    } else {
        while (std::ssize(children) < peers) {
            HOLDS(WIFSTOPPED(children.emplace_back(send_and_stop).await_change()));
            t.sync();
        }
        t.sync();
        // This is longer than dat_ep_disconnect waits.
        pause_for(3 * a_moment);
        kill(children.back().id, SIGCONT);
    }
    EQUAL(children.back().await_change(), 0);
    t.sync();
}

/// Short messages fill the link's own buffer too, and a long one leaves a frame half out.
void leave_behind_full_socket(Side& t, const Leave& leave) {
    for (const std::size_t size : {std::size_t{8}, 4 * KiB, MiB})
        for (const Flags flags : {plain, suppressed})
            leave_behind(t, size, flags, leave);
}

PAIRED_CHECK("remains.acknowledgement-at-close",
             "A close gets its acknowledgements out behind a full socket") {
    leave_behind_full_socket(t, [&](const Endpoint&) { t.ia().close(); });
}

PAIRED_CHECK("remains.acknowledgement-at-exit", "So does an exit that closes nothing") {
    leave_behind_full_socket(t, [](const Endpoint&) { std::exit(0); });
}

PAIRED_CHECK("remains.acknowledgement-at-disconnect", "So does a disconnect") {
    leave_behind_full_socket(t, [](const Endpoint& ep) {
        OK(dat_ep_disconnect(ep, abruptly));
        ep.disconnected();
    });
}

PAIRED_CHECK("remains.acknowledgement-at-exit-in-disconnect",
             "So does an exit while a disconnect is pending, also beside a peer that stays stopped") {
    const Leave leave = [](const Endpoint& ep) {
        OK(dat_ep_disconnect(ep, abruptly));
        std::exit(0);
    };
    leave_behind_full_socket(t, leave);
    leave_behind(t, MiB, plain, leave, 2);
}

PAIRED_CHECK("promise.slow-source",
             "A write whose source is being paged in does not land after dat_lmr_free") {
    // A page has only one userfaultfd.
    setenv("DAPL_SOFT_WATCH", "0", 1);
    const dapl::tools::Descriptor pager(static_cast<int>(syscall(SYS_userfaultfd, 0L)));
    uffdio_api api{UFFD_API};
    if (ioctl(pager.get(), UFFDIO_API, &api) != 0)
        skip("only root can stall the kernel with a userfaultfd");
    const auto page = static_cast<std::size_t>(getpagesize());
    const Endpoint ep = t.connected();
    const Buffer buffer = t.ia().buffer(page);
    const DAT_RMR_TRIPLET target = t.exchange(buffer.remote());
    if (t.passive) {
        t.sync();
        Background freeing([&] {
            OK(dat_lmr_free(buffer.lmr));
            buffer.fill(2);
        });
        pause_for(4 * a_moment);
        // On the other links the peer copies into the link, and the write is refused when it arrives.
        if (const char* link = std::getenv("DAPL_SOFT_LINK"); link != nullptr && link == std::string("shm"))
            HOLDS(!freeing.finished());
        t.sync();
        freeing.join();
        t.sync();
        return buffer.expect(2);
    }
    // The target's helper serves this one, and so lets us copy the next by ourselves.
    ep.write(buffer, target);
    ep.requests.completion();

    const Buffer contents = t.ia().buffer(page);
    contents.fill(1);
    const auto address = reinterpret_cast<std::uintptr_t>(buffer.data);
    uffdio_register range{{address, page}, UFFDIO_REGISTER_MODE_MISSING};
    HOLDS(ioctl(pager.get(), UFFDIO_REGISTER, &range) == 0);
    HOLDS(madvise(buffer.data, page, MADV_DONTNEED) == 0);
    Background writer([&] {
        ep.write(buffer, target);
        ep.requests.any_completion();
    });
    uffd_msg fault{};
    EQUAL(read(pager.get(), &fault, sizeof fault), sizeof fault);
    t.sync();
    t.sync();
    uffdio_copy answer{address, reinterpret_cast<std::uintptr_t>(contents.data), page};
    HOLDS(ioctl(pager.get(), UFFDIO_COPY, &answer) == 0);
    writer.join();
    t.sync();
}

CHECK("promise.status-takes-no-slot",
      "An endpoint holds all its requests, however often its status is asked") {
    for (const int depth : {1, 2, 7, 64}) {
        const Loop loop(t.ia(), {.depth = depth});
        const Buffer out = t.ia().buffer(8), in = t.ia().buffer(8);
        const auto requests_are_idle = [&] {
            DAT_EP_STATE state{};
            DAT_BOOLEAN receives_idle{}, requests_idle{};
            OK(dat_ep_get_status(loop.one, &state, &receives_idle, &requests_idle));
            return requests_idle == DAT_TRUE;
        };
        // The peer has no receive, so all of these stay outstanding.
        for (int i = 0; i < depth; ++i) {
            loop.one.send(out, i, suppressed);
            HOLDS(!requests_are_idle());
        }
        GIVES(loop.one.try_send(out), DAT_INSUFFICIENT_RESOURCES);
        for (int i = 0; i < depth; ++i) {
            loop.other.recv(in, i);
            loop.other.receives.completion(i);
        }
        await("the requests to be idle", requests_are_idle);
        loop.one.requests.expect_nothing(0);
    }
}

// This takes a whole core from everything else, so it runs only in a guest.
PAIRED_CHECK("realtime.spinner", "A write lands while a real-time thread spins on the target's only core") {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(t.passive ? 1 : 0, &core);
    HOLDS(sched_setaffinity(0, sizeof core, &core) == 0);
    const sched_param priority{10};
    HOLDS(t.active || sched_setscheduler(0, SCHED_FIFO, &priority) == 0);
    const Endpoint ep = t.connected();
    const Buffer buffer = t.ia().buffer(8);
    const DAT_RMR_TRIPLET target = t.exchange(buffer.remote());
    if (t.passive) {
        t.tell(true);
        for (const std::int64_t end = microseconds_now() + patience(); !buffer.arrived();)
            HOLDS(microseconds_now() < end);
    } else {
        HOLDS(t.hear<bool>());
        pause_for(4 * a_moment);
        buffer.fill(1);
        ep.write(buffer, target);
        ep.requests.completion();
    }
    t.sync();
    buffer.expect(1);
}

} // namespace
} // namespace conform
