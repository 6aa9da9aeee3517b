// The requester against the responder, in both directions, over links that delay, split and stall.
#include "dapl/transport/reactor.hpp"
#include "test/harness/property.hpp"
#include "test/soft/session_pair.hpp"

#include <deque>
#include <random>

namespace dapl::soft::test {
namespace {

using transport::Opcode;
namespace send_flag = transport::send_flag;

constexpr std::uint32_t longest = 1200 * 1024;
constexpr unsigned most_segments = 4;
/// Between segments, and after a receive's message. It must stay as it is.
constexpr std::uint32_t gap = 5;

enum class Action : std::uint8_t { send, write, write_immediate, read, add, swap, receive, serve, relay };

struct Move {
    Action action;
    unsigned side;
    unsigned size; ///< Of the request, or of what the relay passes.
    unsigned seed; ///< For all its other choices.

    [[nodiscard]] bool is_request() const { return action < Action::receive; }
    [[nodiscard]] bool is_atomic() const { return action == Action::add || action == Action::swap; }
};

std::ostream& operator<<(std::ostream& out, const Move& move) {
    constexpr std::array names{"send", "write",   "write_immediate", "read", "add",
                               "swap", "receive", "serve",           "relay"};
    return out << names.at(static_cast<std::size_t>(move.action)) << " at " << move.side << " size "
               << move.size << " seed " << move.seed;
}

std::vector<Move> draw_moves() {
    const std::size_t receives = 1 + *below(12), turns = 2 + *below(30);
    const auto action = rc::gen::weightedElement<Action>({{8, Action::send},
                                                          {5, Action::write},
                                                          {2, Action::write_immediate},
                                                          {5, Action::read},
                                                          {2, Action::add},
                                                          {2, Action::swap},
                                                          {receives, Action::receive},
                                                          {turns, Action::serve},
                                                          {turns, Action::relay}});
    const auto size = rc::gen::weightedOneOf<unsigned>(
        {{30, below(20)}, {30, below(700)}, {15, below(20'000)}, {8, below(150'000)}, {1, below(longest)}});
    return *rc::gen::scale(2,
                           rc::gen::container<std::vector<Move>>(rc::gen::build<Move>(
                               rc::gen::set(&Move::action, action), rc::gen::set(&Move::side, below(2)),
                               rc::gen::set(&Move::size, size), rc::gen::set(&Move::seed, below(1U << 30)))));
}

/// A request or a receive, with its record.
struct Work {
    [[nodiscard]] std::uint64_t id() const { return reinterpret_cast<std::uintptr_t>(record.data()); }

    std::array<std::uint64_t, (transport::core_record_size + Request::size_for(most_segments)) / 8> record{};
    std::vector<Segment> segments;
    transport::SendRequest request{}; ///< In a receive, the one that is to fill it.
    const Work* receive = nullptr;    ///< The one that a request takes.
};

/// What the peer's one-sided requests aim at comes first in the memory, and the buffers follow.
struct Party {
    Party(std::size_t size, unsigned side) : memory(size), end(memory) {
        static const std::vector<std::uint32_t> noise = [] {
            std::seed_seq seed{1};
            std::vector<std::uint32_t> words(65'521);
            std::ranges::generate(words, std::mt19937(seed));
            return words;
        }();
        const ConstBytes period = std::as_bytes(std::span(noise)).subspan(1 + 2 * side);
        for (std::size_t at = 0; at < size; at += period.size())
            std::memcpy(&memory[at], period.data(), std::min(period.size(), size - at));
        model = memory;
    }

    [[nodiscard]] std::uint64_t base() const { return reinterpret_cast<std::uintptr_t>(memory.data()); }
    std::byte* in_model(std::uint64_t address) { return &model[address - base()]; }

    std::vector<Segment> allocate(std::uint32_t length, unsigned count, std::minstd_rand& dice) {
        std::vector<Segment> list;
        for (; count != 0; --count) {
            const auto size = static_cast<std::uint32_t>(count == 1 ? length : dice() % (length + 1));
            list.push_back({base() + used, size, end.key()});
            used += size + gap;
            length -= size;
        }
        return list;
    }
    std::vector<std::byte> gather(const Work& work) {
        std::vector<std::byte> bytes;
        for (const Segment& each : work.segments)
            bytes.insert(bytes.end(), in_model(each.address), in_model(each.address) + each.length);
        return bytes;
    }
    void scatter(const Work& work, ConstBytes bytes) {
        for (const Segment& each : work.segments) {
            const std::size_t size = std::min<std::size_t>(each.length, bytes.size());
            std::copy_n(bytes.data(), size, in_model(each.address));
            bytes = bytes.subspan(size);
        }
    }
    bool is_as_modelled(const Work& work) {
        return std::ranges::all_of(work.segments, [this](const Segment& each) {
            return std::memcmp(&memory[each.address - base()], in_model(each.address), each.length) == 0;
        });
    }

    std::vector<std::byte> memory;
    std::vector<std::byte> model; ///< The memory once all the work is done.
    std::size_t used = 0;
    std::deque<Work> requests, receives;
    std::size_t requests_posted = 0, receives_posted = 0, requests_done = 0, receives_done = 0;
    bool has_unfenced_read = false;
    End end;
};

class Trial {
public:
    explicit Trial(std::vector<Move> moves) : moves_(std::move(moves)) {
        // These are signalled, and so tell when the suppressed requests before them are done.
        moves_.push_back({Action::read, 0, 1, 0});
        moves_.push_back({Action::read, 1, 1, 0});
        std::size_t buffers = 0;
        for (const Move& move : moves_) {
            target_size_ = std::max(target_size_, move.is_request() ? move.size + spread : 0);
            buffers += move.is_request() ? move.size + 8 + (most_segments + 1) * gap : 0;
        }
        for (const unsigned side : {0, 1})
            parties_.emplace_back(target_size_ + buffers, side).used = target_size_;
        for (const Move& move : moves_)
            if (move.is_request())
                plan(move, parties_[move.side], parties_[1 - move.side]);
    }

    std::array<End*, 2> ends() { return {&parties_[0].end, &parties_[1].end}; }

    void run(Relay* relay) {
        for (const Move& move : moves_) {
            Party& party = parties_[move.side];
            if (move.is_request())
                party.end.post(party.requests[party.requests_posted++].request);
            else if (move.action == Action::receive)
                post_receive(party);
            else if (move.action == Action::serve || relay == nullptr)
                serve(move.side, std::array{Pace::polling, Pace::flushing, Pace::by_helper}[move.seed % 3]);
            else
                relay->pass(move.side, move.size);
        }
        for (unsigned round = 0; !is_done(parties_[0]) || !is_done(parties_[1]); ++round) {
            RC_ASSERT(round < 50'000U);
            const unsigned side = round % 2;
            // Slowly enough for many of the remaining messages to find none.
            if (round % 16 < 2)
                post_receive(parties_[side]);
            serve(side, Pace::flushing);
            if (relay != nullptr)
                relay->pass(side, std::max<std::size_t>(moves_[round / 2 % moves_.size()].size, round));
        }
        for (const unsigned side : {0, 1}) {
            serve(side, Pace::flushing);
            const Party& party = parties_[side];
            RC_ASSERT(std::memcmp(party.memory.data(), party.model.data(), party.model.size()) == 0);
        }
    }

private:
    /// One-sided requests begin this close together, so that their order shows.
    static constexpr unsigned spread = 64;

    /// Makes the request and its receive, and carries it out in the model.
    static void plan(const Move& move, Party& from, Party& to) {
        constexpr std::array opcodes{Opcode::send, Opcode::write,     Opcode::write_immediate,
                                     Opcode::read, Opcode::fetch_add, Opcode::compare_swap};
        std::minstd_rand dice(move.seed + 1);
        const auto segment_count = [&](std::uint32_t length) {
            return dice() % 2 == 0 ? 1U
                                   : static_cast<unsigned>(dice() % most_segments) + (length != 0 ? 1 : 0);
        };
        const std::uint32_t length = move.is_atomic() ? 8 : move.size;
        Work& work = from.requests.emplace_back();
        work.segments = from.allocate(length, move.is_atomic() ? 1 : segment_count(length), dice);
        transport::SendRequest& request = work.request;
        request = {work.id(),
                   opcodes.at(static_cast<std::size_t>(move.action)),
                   move.seed % 4 != 3 ? send_flag::signalled : 0,
                   work.segments.data(),
                   static_cast<std::uint32_t>(work.segments.size()),
                   length,
                   to.base() + (dice() % spread & (move.is_atomic() ? ~7U : ~0U)),
                   to.end.key(),
                   move.seed};
        // Only a fence keeps a later change out of what a read returns.
        if (move.action == Action::read)
            from.has_unfenced_read = true;
        else if (move.action != Action::send && std::exchange(from.has_unfenced_read, false))
            request.flags |= send_flag::fence;

        if (move.action == Action::send || move.action == Action::write_immediate) {
            Work& receive = to.receives.emplace_back();
            const std::uint32_t capacity = length + (dice() % 2 == 0 ? 0 : gap);
            if (move.action == Action::send)
                receive.segments = to.allocate(capacity, segment_count(capacity), dice);
            receive.request = request;
            work.receive = &receive;
        }
        std::byte* const target = to.in_model(request.remote_address);
        if (move.action == Action::send)
            to.scatter(*work.receive, from.gather(work));
        else if (move.action < Action::read)
            std::copy_n(from.gather(work).data(), length, target);
        else
            from.scatter(work, {target, length});
        if (move.is_atomic()) {
            std::uint64_t word = 0;
            std::memcpy(&word, target, sizeof word);
            request.compare_or_add = word + dice() % 2;
            request.swap = dice();
            word = move.action == Action::add       ? word + request.compare_or_add
                   : word == request.compare_or_add ? request.swap
                                                    : word;
            std::memcpy(target, &word, sizeof word);
        }
    }

    static void post_receive(Party& party) {
        if (party.receives_posted == party.receives.size())
            return;
        const Work& work = party.receives[party.receives_posted++];
        party.end.post_receive(work.id(), work.segments);
    }

    static bool is_done(const Party& party) {
        return party.requests_done == party.requests.size() && party.receives_done == party.receives.size();
    }

    void serve(unsigned side, Pace pace) {
        Party& party = parties_[side];
        for (WqeList<Wqe>& completed = party.end.serve(pace); !completed.empty();) {
            const Wqe& done = completed.pop();
            RC_ASSERT(int{done.traits.status} == 0);
            if (done.traits.kind == Frame::Kind{})
                on_receive(party, done);
            else
                on_request(party, parties_[1 - side], done);
        }
    }

    static void on_receive(Party& party, const Wqe& done) {
        RC_ASSERT(party.receives_done < party.receives_posted);
        const Work& work = party.receives[party.receives_done++];
        RC_ASSERT(done.id() == work.id());
        RC_ASSERT(done.length == work.request.length);
        RC_ASSERT(party.is_as_modelled(work));
        const bool has_immediate = done.traits.completion_flags == transport::Completion::has_immediate;
        RC_ASSERT(has_immediate == (work.request.opcode == Opcode::write_immediate));
        RC_ASSERT(!has_immediate || done.immediate == work.request.immediate);
    }

    /// It stands for the suppressed requests before it too.
    static void on_request(Party& party, Party& peer, const Wqe& done) {
        const Work* work = nullptr;
        while (work == nullptr || (work->request.flags & send_flag::signalled) == 0) {
            RC_ASSERT(party.requests_done < party.requests_posted);
            work = &party.requests[party.requests_done++];
            RC_ASSERT(party.is_as_modelled(*work));
            if (work->receive != nullptr)
                RC_ASSERT(peer.is_as_modelled(*work->receive));
            // The buffer is the consumer's again, so any later use of it shows.
            for (const Segment& each : work->segments) {
                std::memset(&party.memory[each.address - party.base()], 0xEE, each.length);
                std::memset(party.in_model(each.address), 0xEE, each.length);
            }
        }
        RC_ASSERT(done.id() == work->id());
    }

    std::vector<Move> moves_;
    unsigned target_size_ = 0;
    std::deque<Party> parties_;
};

auto take_control() {
    std::unique_lock control(transport::control_mutex());
    // A link that a failed trial leaves with unread chunks is handed to its thread.
    [[maybe_unused]] static auto& loop = *new transport::ReactorUse;
    return control;
}

} // namespace

TEST_CASE("Over a stream that delays, splits and stalls, all work is done once and in order") {
    check_property([] {
        const int room = *rc::gen::element(256 * 1024, 32 * 1024, 4096);
        const auto control = take_control();
        Trial trial(draw_moves());
        Relay relay(trial.ends(), room);
        trial.run(&relay);
    });
}

TEST_CASE("Over shared memory whose ends stall, all work is done once and in order") {
    check_property([] {
        const bool allows_copy = *below(3) != 0;
        const auto control = take_control();
        Trial trial(draw_moves());
        join_by_memory(trial.ends(), allows_copy);
        trial.run(nullptr);
    });
}

} // namespace dapl::soft::test
