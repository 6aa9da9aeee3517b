// The peers, their connections, and the EVDs that grow with them.
//
// A connection is made when a peer is first used. If two ranks call each other at once, the call from the
// lower name is accepted and the other rejected. A rank that calls itself, as one-sided atomics need, holds
// both ends. The caller does the locking.
#pragma once

#include "tools/ompi_btl/request.hpp"

#include <unordered_map>
#include <unordered_set>

namespace dapl::btl {

inline constexpr std::uint32_t wire_version = 1;

// What each rank publishes before any is used.
struct Card {
    std::uint32_t version;
    std::uint32_t max_send_size;
    char provider[8];
    DAT_CONN_QUAL qualifier;
    tools::Address address;
};

} // namespace dapl::btl

// Open MPI leaves this type to each transport.
struct mca_btl_base_endpoint_t {
    DAT_EP_HANDLE ep = DAT_HANDLE_NULL; // whichever of the two below carries our requests
    // Requests that may be posted now. It is 0 unless the peer is connected and the backlog empty.
    std::uint32_t free_slots = 0;
    std::uint32_t silent_run = 0; // the latest posts that asked for no completion
    dapl::btl::RequestQueue posted, backlog;

    opal_process_name_t name{};
    dapl::btl::Card card{};
    dapl::tools::EpHandle outgoing, incoming;
    bool expecting_call = false; // it rejected our call in favour of its own
    bool said_goodbye = false;
    bool ended = false;
    int refusals = 0;
};

namespace dapl::btl {

struct Settings {
    std::uint32_t send_depth;
    std::uint32_t receive_buffers;
    std::uint32_t max_send_size;
    std::uint32_t job_size;
};

std::string describe(const Peer& peer);

class Connections {
public:
    Connections(const Adapter& adapter, const Settings& settings);

    [[nodiscard]] const Card& card() const { return card_; }
    [[nodiscard]] DAT_EVD_HANDLE transfer_evd() const { return transfers_.handle.get(); }
    [[nodiscard]] DAT_SRQ_HANDLE srq() const { return srq_.get(); }
    // Whether a connection is being made or has just ended, so that poll() and settle() are urgent.
    [[nodiscard]] bool unsettled() const { return !handshakes_.empty() || !ended_.empty(); }

    Peer& peer(opal_process_name_t name);
    std::unordered_map<std::uint64_t, Peer>& peers() { return peers_; }

    // Calls the peer, unless a connection exists or is on its way.
    void reach(Peer& peer);
    // Takes connection events until a peer becomes usable, and returns it; null once there are no more.
    Peer* poll();
    // Throws if a connection has ended without a goodbye. The goodbye comes through the transfer EVD, so call
    // this only after finding that empty, and with no poll() in between.
    void settle();

private:
    struct GrowingEvd {
        tools::EvdHandle handle;
        std::size_t length = 0;
    };

    void make_room(GrowingEvd& evd, DAT_EVD_FLAGS flags, std::size_t needed);
    void size_evds(std::size_t endpoints);
    void create_endpoint(Peer& peer, tools::EpHandle& ep);
    void free_endpoint(tools::EpHandle& ep);
    void answer(DAT_CR_HANDLE request);
    bool follow(DAT_EVENT_NUMBER event, DAT_EP_HANDLE ep, Peer& peer);

    const Adapter& adapter_;
    const Settings settings_;
    Card card_{};
    GrowingEvd transfers_, events_;
    tools::SrqHandle srq_;
    tools::PspHandle listener_;
    std::unordered_map<std::uint64_t, Peer> peers_;
    std::unordered_map<DAT_EP_HANDLE, Peer*> owners_;
    std::unordered_set<DAT_EP_HANDLE> handshakes_;
    std::vector<Peer*> ended_;
};

} // namespace dapl::btl
