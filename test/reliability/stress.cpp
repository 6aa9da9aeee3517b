// Threads that post, dequeue, wait and resize, against one that disconnects, frees or closes.
#include "test/reliability/setting.hpp"

#include <list>
#include <sched.h>

namespace conform {
namespace {

enum class Ending { disconnect, disconnect_gracefully, free_endpoint, close };

// One queue of one endpoint, and the tally of what was posted to it and what came back.
struct Queue {
    static constexpr std::size_t posters = 2, most = 1 << 14;

    const Endpoint* ep;
    bool receives;
    std::vector<std::atomic<std::uint8_t>> completions =
        std::vector<std::atomic<std::uint8_t>>(posters * most);
    std::atomic<std::size_t> posted[posters] = {};
    std::atomic<std::size_t> completed = 0;

    [[nodiscard]] Evd evd() const { return receives ? ep->receives : ep->requests; }
};

class Round {
public:
    Round(Side& t, int number, Ending ending)
        : ia_(t.adapter), loop_(ia_, {.depth = 16}), buffer_(ia_.buffer(4 * room)), number_(number),
          ending_(ending) {}

    std::size_t run() {
        {
            std::list<Background> threads;
            for (Queue& queue : queues_) {
                for (std::size_t poster = 0; poster < Queue::posters; ++poster)
                    threads.emplace_back([&, poster] { post(queue, poster); });
                threads.emplace_back([&] { collect(queue, false); });
                threads.emplace_back([&] { collect(queue, true); });
            }
            threads.emplace_back([&] { resize(); });
            const std::size_t enough = Dice(number_).size(sparse() ? 200 : 2000);
            await("traffic", [&] { return queues_[0].completed >= enough; });
            end();
            over_ = true;
        }
        if (ending_ == Ending::disconnect || ending_ == Ending::disconnect_gracefully)
            for (Queue& queue : queues_)
                expect_all_completed(queue);
        return queues_[0].completed + queues_[1].completed;
    }

private:
    static constexpr std::size_t room = 64 * KiB;

    // Only what the ending has destroyed may be refused.
    [[nodiscard]] bool gone(DAT_RETURN result) const {
        return destroying_ &&
               (is(result, DAT_INVALID_HANDLE) || is(result, DAT_ABORT) || is(result, DAT_INVALID_STATE));
    }

    void post(Queue& queue, std::size_t poster) {
        Dice dice(number_ * 8 + poster);
        for (std::atomic<std::size_t>& count = queue.posted[poster]; !over_ && count < Queue::most;) {
            const std::uint64_t number = poster * Queue::most + count;
            const std::size_t size = dice.size(sparse() ? 4 * KiB : room), choice = dice.below(4);
            const DAT_RMR_TRIPLET target = buffer_.part(room, size).remote();
            const DAT_RETURN result =
                queue.receives ? queue.ep->try_recv(buffer_.slot(2, room), number)
                : choice == 0  ? queue.ep->try_write(buffer_.part(0, size), target, number)
                : choice == 1  ? queue.ep->try_read(buffer_.part(3 * room, size), target, number)
                               : queue.ep->try_send(buffer_.part(0, size), number);
            if (result == DAT_SUCCESS)
                ++count;
            else if (is(result, DAT_INSUFFICIENT_RESOURCES) || gone(result) ||
                     (draining_ && is(result, DAT_INVALID_STATE)))
                pause_for(50);
            else
                OK(result);
        }
    }

    static void tally(Queue& queue, const DAT_EVENT& event) {
        EQUAL(event.event_number, DAT_DTO_COMPLETION_EVENT);
        EQUAL(++queue.completions.at(event.event_data.dto_completion_event_data.user_cookie.as_64), 1);
        ++queue.completed;
    }

    void collect(Queue& queue, bool waiting) {
        while (!over_) {
            DAT_EVENT event{};
            DAT_COUNT more = 0;
            const DAT_RETURN result = waiting ? dat_evd_wait(queue.evd(), 2000, 1, &event, &more)
                                              : dat_evd_dequeue(queue.evd(), &event);
            if (result == DAT_SUCCESS) {
                const auto status = event.event_data.dto_completion_event_data.status;
                if (!draining_ && !destroying_)
                    EQUAL(status, DAT_DTO_SUCCESS);
                tally(queue, event);
                sched_yield();
            } else if (is(result, waiting ? DAT_TIMEOUT_EXPIRED : DAT_QUEUE_EMPTY) ||
                       (!waiting && is(result, DAT_INVALID_STATE)) || gone(result)) {
                pause_for(50);
            } else {
                OK(result);
            }
        }
    }

    void resize() {
        for (Dice dice(number_); !over_; pause_for(200)) {
            const DAT_RETURN result =
                dat_evd_resize(queues_[dice.below(2)].evd(), static_cast<int>(16 + dice.size(2000)));
            if (!is(result, DAT_INVALID_STATE) && !gone(result))
                OK(result);
        }
    }

    void end() {
        (ending_ == Ending::close || ending_ == Ending::free_endpoint ? destroying_ : draining_) = true;
        if (ending_ == Ending::close)
            return ia_.close();
        if (ending_ == Ending::free_endpoint) {
            OK(dat_ep_free(loop_.one));
            return loop_.other.connection.expect_end();
        }
        OK(dat_ep_disconnect(loop_.one, ending_ == Ending::disconnect ? abruptly : gracefully));
        loop_.one.disconnected();
        loop_.other.disconnected();
    }

    static void expect_all_completed(Queue& queue) {
        while (queue.completed < queue.posted[0] + queue.posted[1])
            tally(queue, queue.evd().next());
        queue.evd().expect_nothing(0);
        for (std::size_t poster = 0; poster < Queue::posters; ++poster)
            for (std::size_t i = 0; i < queue.posted[poster]; ++i)
                EQUAL(queue.completions[poster * Queue::most + i].load(), 1);
    }

    Adapter ia_;
    Loop loop_;
    Buffer buffer_;
    std::uint64_t number_;
    Ending ending_;
    Queue queues_[2] = {{&loop_.one, false}, {&loop_.other, true}};
    std::atomic<bool> draining_ = false, destroying_ = false, over_ = false;
};

void stress(Side& t, Ending ending) {
    const int rounds = quick_or_long(sparse() ? 2 : 8, sparse() ? 30 : 300);
    std::size_t completions = 0;
    for (int number = 0; number < rounds; ++number)
        completions += Round(t, number, ending).run();
    note(std::to_string(rounds) + " rounds, " + std::to_string(completions) + " completions");
}

CHECK("stress.disconnect",
      "Under nine busy threads, an abrupt disconnect completes every post exactly once") {
    stress(t, Ending::disconnect);
}

CHECK("stress.graceful", "Under nine busy threads, a graceful disconnect completes every post exactly once") {
    stress(t, Ending::disconnect_gracefully);
}

CHECK("stress.free", "An endpoint can be freed under the threads that use it") {
    stress(t, Ending::free_endpoint);
}

CHECK("stress.close", "An adapter can be closed under the threads that use it") {
    stress(t, Ending::close);
}

} // namespace
} // namespace conform
