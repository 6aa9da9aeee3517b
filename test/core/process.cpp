// The library inside a process that forks, is stopped, handles faults and closes its descriptors.
#include "test/reliability/setting.hpp"

#include <csignal>
#include <filesystem>
#include <fstream>
#include <netdb.h>
#include <sys/wait.h>
#include <unistd.h>

namespace conform {
namespace {

CHECK("process.forked-child",
      "A child's calls on inherited handles are refused, and the parent's traffic goes on") {
    Adapter& ia = t.ia();
    Loop loop(ia);
    loop.prove();
    const Buffer buffer = ia.buffer();
    const Evd software = ia.evd();
    DAT_CNO_HANDLE cno = ia.cno();
    DAT_SRQ_HANDLE srq = ia.srq();
    // The fork must also cope with a thread that is inside a call.
    const Background waiter([&] { software.expect_posted(1); });
    waiter.await_asleep();

    Child child([&] {
        DAT_EVENT event{};
        DAT_EVD_HANDLE hint = nullptr;
        DAT_LMR_TRIPLET segment = buffer;
        const DAT_RMR_TRIPLET remote = buffer.remote();
        GIVES(loop.one.try_send(buffer), DAT_INVALID_HANDLE);
        GIVES(loop.other.try_recv(buffer), DAT_INVALID_HANDLE);
        GIVES(loop.one.try_write(buffer, remote), DAT_INVALID_HANDLE);
        GIVES(loop.one.try_read(buffer, remote), DAT_INVALID_HANDLE);
        GIVES(dat_srq_post_recv(srq, 1, &segment, cookie(0)), DAT_INVALID_HANDLE);
        GIVES(dat_evd_dequeue(loop.other.receives, &event), DAT_INVALID_HANDLE);
        GIVES(loop.one.requests.wait(a_moment), DAT_INVALID_HANDLE);
        GIVES(software.try_post(2), DAT_INVALID_HANDLE);
        GIVES(dat_cno_wait(cno, a_moment, &hint), DAT_INVALID_HANDLE);
        GIVES(dat_ep_disconnect(loop.one, abruptly), DAT_INVALID_HANDLE);
        GIVES(dat_lmr_free(buffer.lmr), DAT_INVALID_HANDLE);
        GIVES(dat_ia_close(ia, abruptly), DAT_INVALID_HANDLE);
        // The thread sanitizer cannot start a thread in the child of a process that had several.
#ifndef __SANITIZE_THREAD__
        Adapter own(t.adapter);
        Loop(own).prove();
#endif
    });
    EQUAL(child.await_change(), 0);
    loop.prove();
    software.post(1);
}

CHECK("soft.nothing-after-close",
      "Once the last IA is closed, or an open has failed, the library holds no descriptor") {
    const std::vector<int> before = open_descriptors();
    for (int life = 0; life < 3; ++life) {
        {
            Adapter ia(t.adapter);
            Loop(ia).prove();
            DAT_EVD_HANDLE hint = nullptr;
            GIVES(ia.evd().wait(1000), DAT_TIMEOUT_EXPIRED);
            GIVES(dat_cno_wait(ia.cno(), 1000, &hint), DAT_QUEUE_EMPTY);
        }
        HOLDS(open_descriptors() == before);
        std::string absent = "soft-absent0";
        DAT_EVD_HANDLE async = nullptr;
        DAT_IA_HANDLE ia = nullptr;
        GIVES(dat_ia_open(absent.data(), 8, &async, &ia), DAT_PROVIDER_NOT_FOUND);
        HOLDS(open_descriptors() == before);
    }
}

CHECK("process.fault-signals",
      "The library's threads block the program's signals, but not those of a fault") {
    Loop loop(t.ia());
    loop.prove();
    int threads = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::ifstream status(task.path() / "status");
        std::string line;
        if (!std::getline(status, line) || line.find("\tdapl-") == std::string::npos)
            continue;
        // The C library blocks every signal, even SIGSYS, until the thread has started.
        std::uint64_t blocked = 0;
        await("the thread to start", [&] {
            std::ifstream fresh(task.path() / "status");
            while (std::getline(fresh, line) && !line.starts_with("SigBlk:")) {
            }
            blocked = std::stoull(line.substr(line.find('\t')), nullptr, 16);
            return (blocked >> (SIGSYS - 1) & 1) == 0;
        });
        for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
            EQUAL(blocked >> (number - 1) & 1, 0);
        for (const int number : {SIGINT, SIGALRM, SIGCHLD})
            EQUAL(blocked >> (number - 1) & 1, 1);
        ++threads;
    }
    AT_LEAST(threads, 1);
}

PAIRED_CHECK("soft.resumed",
             "A process that was stopped past its time limits finds the accept that came in time") {
    constexpr DAT_TIMEOUT limit = 4'000'000;
    if (t.active) {
        Child caller([&] {
            const Endpoint ep = t.ia().endpoint();
            const ServicePoint point = t.rendezvous();
            t.tell(getpid());
            ep.connect(point.target, {}, limit);
            DAT_EVENT event{};
            DAT_COUNT more = 0;
            OK(dat_evd_wait(ep.connection, limit, 1, &event, &more));
            EQUAL(event.event_number, DAT_CONNECTION_EVENT_ESTABLISHED);
            t.converse(ep);
        });
        HOLDS(WIFSTOPPED(caller.await_change()));
        t.tell(0);
        EQUAL(caller.await_change(), 0);
        return;
    }
    const Endpoint ep = t.ia().endpoint();
    const ServicePoint point = t.rendezvous();
    const auto caller = t.hear<pid_t>();
    DAT_CR_HANDLE request = point.request();
    kill(caller, SIGSTOP);
    t.hear<int>();
    ep.accept(request);
    pause_for(limit + 1'000'000);
    kill(caller, SIGCONT);
    ep.established();
    t.converse(ep);
}

CHECK("process.failed-connect-logged", "The log of a failed connect names the address and the port") {
    setenv("DAPL_DBG_TYPE", "1", 1);
    Adapter& ia = t.ia();
    const ServicePoint point = ia.listen();
    const Endpoint ep = ia.endpoint();
    const Transcript log;
    OK(dat_psp_free(point.handle));
    ep.connect(point.target);
    ep.expect(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);

    char address[NI_MAXHOST];
    EQUAL(getnameinfo(point.target.pointer(), sizeof point.target.address, address, sizeof address, nullptr,
                      0, NI_NUMERICHOST),
          0);
    for (const std::string& wanted :
         {std::string(address), "qualifier " + std::to_string(point.target.qualifier), std::string("port ")})
        log.expect(wanted);
}

} // namespace
} // namespace conform
