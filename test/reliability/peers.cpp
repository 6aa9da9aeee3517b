// Peers that are killed or stopped at a random moment, and a link that is cut.
#include "test/reliability/setting.hpp"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

namespace conform {
namespace {

constexpr int depth = 4;
constexpr std::size_t room = 256 * KiB;

// One end of a connection that keeps its queues full of sends, writes and reads, and accounts for them.
class Talker {
public:
    explicit Talker(Adapter& ia)
        : evd_(ia.evd(DAT_EVD_DEFAULT_FLAG & ~DAT_EVD_ASYNC_FLAG, 64)),
          ep_(ia.endpoint({.depth = depth, .receives = evd_, .requests = evd_, .connection = evd_})),
          memory_(ia.buffer((depth + 3) * room)) {
        memory_.slot(source, room).fill(1);
    }

    // The caller learns where the other end listens, and both learn the other's memory.
    void meet(Side& t, Adapter& ia, bool calls) {
        far_ = t.exchange(memory_.slot(target, room).remote());
        if (calls) {
            ep_.connect(t.hear<Target>());
            return;
        }
        const ServicePoint point =
            ia.listen(1, [&](DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE, DAT_HANDLE* made) {
                return dat_psp_create(ia, qualifier, evd_, DAT_PSP_CONSUMER_FLAG, made);
            });
        OK(dat_evd_free(point.evd));
        psp_ = point.handle;
        t.tell(point.target);
    }

    // Handles one event, if one comes in time.
    bool work(DAT_TIMEOUT timeout) {
        DAT_EVENT event{};
        DAT_COUNT more = 0;
        const DAT_RETURN result = dat_evd_wait(evd_, timeout, 1, &event, &more);
        if (is(result, DAT_TIMEOUT_EXPIRED) || is(result, DAT_INTERRUPTED_CALL))
            return false;
        OK(result);
        if (event.event_number == DAT_CONNECTION_REQUEST_EVENT)
            ep_.accept(event.event_data.cr_arrival_event_data.cr_handle);
        else if (event.event_number == DAT_DTO_COMPLETION_EVENT)
            account_for(event.event_data.dto_completion_event_data);
        else if (event.event_number == DAT_CONNECTION_EVENT_ESTABLISHED)
            HOLDS(!std::exchange(established, true) && !ended);
        else
            HOLDS(!std::exchange(ended, true));
        if (established && !ended && !failed_)
            fill_queues();
        return true;
    }

    // After this, every attempt or connection has given its last event and every post has completed.
    void await_end(bool hang_up) {
        if (psp_ != nullptr)
            OK(dat_psp_free(psp_));
        for (failed_ = true; work(0);) {
        }
        if (ep_.state() == DAT_EP_STATE_UNCONNECTED)
            return;
        if (hang_up)
            OK(dat_ep_disconnect(ep_, abruptly));
        while (!ended || completed_[0] < posted_[0] || completed_[1] < posted_[1])
            expect_true("the connection's last event and completions to come", work(patience()));
        EQUAL(ep_.state(), DAT_EP_STATE_DISCONNECTED);
        HOLDS(!work(0));
    }

    void free_all() {
        OK(dat_ep_free(ep_));
        OK(dat_lmr_free(memory_.lmr));
        OK(dat_evd_free(evd_));
        madvise(memory_.data, memory_.size, MADV_DONTNEED);
    }

    [[nodiscard]] std::uint64_t completions() const { return completed_[0] + completed_[1]; }

    bool established = false, ended = false;

private:
    enum Slot { source = depth, target, scratch };

    // A cookie is a queue's sequence number times two, plus one for a request.
    void account_for(const Completion& done) {
        const std::uint64_t queue = done.user_cookie.as_64 % 2, number = done.user_cookie.as_64 / 2;
        EQUAL(number, completed_[queue]++);
        if (done.status != DAT_DTO_SUCCESS)
            failed_ = true;
        else if (queue == 0)
            memory_.part(number % depth * room, done.transfered_length).expect(1);
    }

    void fill_queues() {
        for (; posted_[0] < completed_[0] + depth; ++posted_[0])
            ep_.recv(memory_.slot(posted_[0] % depth, room), 2 * posted_[0]);
        for (; posted_[1] < completed_[1] + depth; ++posted_[1]) {
            const std::size_t size = dice_.size(sparse() ? 16 * KiB : room), choice = dice_.below(3);
            const std::uint64_t number = 2 * posted_[1] + 1;
            if (choice == 0)
                ep_.send(memory_.part(source * room, size), number);
            else if (choice == 1)
                ep_.write(memory_.part(source * room, size), part(far_, 0, size), number);
            else
                ep_.read(memory_.part(scratch * room, size), part(far_, 0, size), number);
        }
    }

    Evd evd_;
    Endpoint ep_;
    Buffer memory_;
    DAT_PSP_HANDLE psp_ = nullptr;
    DAT_RMR_TRIPLET far_{};
    Dice dice_;
    std::uint64_t posted_[2] = {}, completed_[2] = {};
    bool failed_ = false;
};

// The passive end starts a victim for each round, and signals it soon after the two have met.
void strike_victims(Side& t, int rounds, int signal) {
    Dice dice;
    for (int round = 0; round < rounds; ++round) {
        int met[2];
        HOLDS(pipe(met) == 0);
        Child victim([&] {
            Talker talker(t.ia());
            talker.meet(t, t.ia(), round % 2 == 0);
            close(met[1]);
            for (;;)
                talker.work(DAT_TIMEOUT_INFINITE);
        });
        close(met[1]);
        char nothing = 0;
        HOLDS(read(met[0], &nothing, 1) == 0);
        close(met[0]);
        pause_for(dice.size(sparse() ? 300'000 : 20'000));
        kill(victim.id, signal);
        victim.await_change();
        t.tell(round);
        EQUAL(t.hear<int>(), round);
    }
}

void survive(Side& t, int signal) {
    const int rounds = quick_or_long(sparse() ? 4 : 16, sparse() ? 50 : 250);
    if (t.passive)
        return strike_victims(t, rounds, signal);
    Loop bystander(t.ia());
    int in_handshake = 0;
    std::int64_t slowest = 0;
    for (int round = 0; round < rounds; ++round) {
        // Every fourth round ends with the close of an adapter of its own instead.
        const auto own = round % 4 == 3 ? std::make_unique<Adapter>(t.adapter) : nullptr;
        Adapter& ia = own ? *own : t.ia();
        Talker talker(ia);
        talker.meet(t, ia, round % 2 == 1);
        while (!t.told_something())
            talker.work(500);
        EQUAL(t.hear<int>(), round);
        const std::int64_t start = microseconds_now();
        in_handshake += talker.established ? 0 : 1;
        bystander.prove();
        if (own) {
            own->close();
        } else {
            talker.await_end(signal == SIGSTOP);
            talker.free_all();
        }
        slowest = std::max(slowest, talker.established ? microseconds_now() - start : 0);
        t.tell(round);
    }
    bystander.prove();
    note(std::to_string(rounds) + " peers, " + std::to_string(in_handshake) +
         " of them in the handshake; the slowest clean-up of a connection took " +
         std::to_string(slowest / 1000) + " ms");
}

PAIRED_CHECK("peer.killed",
             "A killed peer gives one last event and every completion, and harms no other connection") {
    survive(t, SIGKILL);
}

PAIRED_CHECK("peer.stopped",
             "A stopped peer delays no disconnect, free or close, and harms no other connection") {
    survive(t, SIGSTOP);
}

void ip(const std::string& commands) {
    EQUAL(std::system(("PATH=$PATH:/usr/sbin:/sbin; set -e; " + commands).c_str()), 0);
}

PAIRED_CHECK("soft.link-cut",
             "When the link between two hosts is cut, both ends' connections break, idle or busy") {
    setenv("DAPL_SOFT_TIMEOUT_MS", "3000", 1);
    HOLDS(unshare(CLONE_NEWNET) == 0);
    const pid_t other = t.exchange(getpid());
    if (t.passive)
        ip("ip link add wire type veth peer name wire netns " + std::to_string(other));
    t.sync();
    ip(std::string("ip link set lo up; ip link set wire up; ip address add dev wire 192.0.2.") +
       (t.active ? "10/24" : "11/24"));
    t.adapter = "soft-wire";
    Loop bystander(t.ia());
    const Endpoint idle = t.connected();
    Talker talker(t.ia());
    talker.meet(t, t.ia(), t.active);
    while (talker.completions() < 100)
        HOLDS(talker.work(patience()) && !talker.ended);
    t.tell(0);
    while (!t.told_something())
        talker.work(500);
    t.hear<int>();
    if (t.passive)
        ip("ip link set wire down");
    const std::int64_t start = microseconds_now();
    while (!talker.ended)
        HOLDS(talker.work(patience()));
    talker.await_end(false);
    idle.expect(DAT_CONNECTION_EVENT_BROKEN);
    note("both broke within " + std::to_string((microseconds_now() - start) / 1000) + " ms of a 3 s limit");
    bystander.prove();
}

} // namespace
} // namespace conform
