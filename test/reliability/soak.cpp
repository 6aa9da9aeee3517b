// Random transfers in both directions for a long time, with every byte verified.
#include "test/reliability/setting.hpp"

#include <cstdlib>

namespace conform {
namespace {

constexpr std::size_t batch = 16, transfer_room = 512 * KiB;

enum class Way { send, write, read };

struct Transfer {
    Way way;
    std::size_t offset, size;
    std::uint64_t seed;
};

// Both ends roll the same dice, so each knows what the other will do.
std::vector<Transfer> roll_batch(Dice& dice) {
    std::vector<Transfer> transfers;
    for (std::size_t i = 0; i < batch; ++i)
        transfers.push_back({static_cast<Way>(dice.below(3)), i * transfer_room + dice.below(64),
                             dice.size(sparse() ? 32 * KiB : transfer_room - 64), dice.below(1ULL << 40)});
    return transfers;
}

class Soaker {
public:
    explicit Soaker(Side& t)
        : ep_(t.connected({.depth = 2 * batch})), mine_(t.ia().buffer(batch * transfer_room)),
          theirs_(t.ia().buffer(batch * transfer_room)), signal_(t.ia().buffer(2)),
          far_(t.exchange(theirs_.remote())), own_dice_(t.active ? 1 : 2), peer_dice_(t.active ? 2 : 1) {
        expect_signal();
    }

    // Returns whether both ends want to go on.
    bool run_batch(bool go_on) {
        const std::vector<Transfer> own = roll_batch(own_dice_), peers = roll_batch(peer_dice_);
        for (const Transfer& transfer : peers) {
            if (transfer.way == Way::read)
                at(theirs_, transfer).fill(transfer.seed);
            else if (transfer.way == Way::send)
                ep_.recv(at(theirs_, transfer), transfer.seed);
        }
        expect_signal();
        expect_signal();
        go_on = swap_signal(go_on) && go_on;

        for (const Transfer& transfer : own)
            post(transfer);
        for (const Transfer& transfer : own)
            if (!is_quiet(transfer))
                ep_.requests.completion(transfer.seed);
        for (const Transfer& transfer : peers)
            if (transfer.way == Way::send)
                EQUAL(ep_.receives.completion(transfer.seed).transfered_length, transfer.size);
        swap_signal(true);

        for (std::size_t i = 0; i < batch; ++i) {
            at(mine_, own[i]).expect(own[i].seed);
            at(theirs_, peers[i]).expect(peers[i].seed);
            bytes += own[i].size + peers[i].size;
        }
        transfers += 2 * batch;
        if (own[0].seed % 64 == 0)
            OK(dat_evd_resize(ep_.receives, static_cast<int>(2 * batch + own[1].seed % 1000)));
        // Long enough for the peer to go to sleep.
        if (own[0].seed % 256 == 1)
            pause_for(5000);
        return go_on;
    }

    std::uint64_t transfers = 0, bytes = 0;

private:
    static Buffer at(const Buffer& memory, const Transfer& transfer) {
        return memory.part(transfer.offset, transfer.size);
    }
    static bool is_quiet(const Transfer& transfer) { return transfer.seed % 3 == 0; }

    void post(const Transfer& transfer) const {
        const Buffer local = at(mine_, transfer);
        const DAT_RMR_TRIPLET remote = part(far_, transfer.offset, transfer.size);
        const Flags flags = is_quiet(transfer) ? suppressed : plain;
        if (transfer.way == Way::read)
            return ep_.read(local, remote, transfer.seed, flags);
        local.fill(transfer.seed);
        transfer.way == Way::send ? ep_.send(local, transfer.seed, flags)
                                  : ep_.write(local, remote, transfer.seed, flags);
    }

    void expect_signal() const { ep_.recv(signal_.slot(1, 1)); }

    // The flag is the message's length. It is fenced, so it also says that this end's reads are done.
    bool swap_signal(bool flag) const {
        ep_.send(signal_.part(0, flag ? 1 : 0), 0, DAT_COMPLETION_BARRIER_FENCE_FLAG);
        ep_.requests.completion();
        return ep_.receives.completion().transfered_length == 1;
    }

    Endpoint ep_;
    Buffer mine_, theirs_, signal_;
    DAT_RMR_TRIPLET far_;
    Dice own_dice_, peer_dice_;
};

PAIRED_CHECK("soak.verified", "Random sends, writes and reads in both directions lose and alter nothing") {
    const char* chosen = std::getenv("DAPL_SOAK_SECONDS");
    const std::int64_t seconds = chosen != nullptr ? std::strtol(chosen, nullptr, 10) : quick_or_long(1, 600);
    Soaker soaker(t);
    for (const std::int64_t end = microseconds_now() + seconds * 1'000'000;
         soaker.run_batch(microseconds_now() < end);) {
    }
    note(std::to_string(soaker.transfers) + " transfers and " + std::to_string(soaker.bytes / MiB) +
         " MiB verified in " + std::to_string(seconds) + " s");
}

} // namespace
} // namespace conform
