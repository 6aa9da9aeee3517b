#include "tools/ompi_btl/inbox.hpp"

namespace dapl::btl {
namespace {

bool is_credit_notice(Trailer trailer) {
    return trailer.is_notice && static_cast<Notice>(trailer.tag) == Notice::credit;
}

} // namespace

std::optional<DAT_RMR_TRIPLET> Inbox::offer_ring(Peer& peer) {
    const bool is_self =
        number_of(peer.name) == number_of(own_callee) || number_of(peer.name) == number_of(OPAL_PROC_MY_NAME);
    if (is_self || peer.uses_tcp || peer.main.is_rdma() || rings_.size() == most_rings_)
        return std::nullopt;
    const std::optional<DAT_RMR_TRIPLET> place = peer.main.rail->share_ring(peer.main);
    if (place)
        peer.ring_in =
            &rings_.emplace_back(RingReader(*reinterpret_cast<Ring*>(place->virtual_address)), &peer).first;
    return place;
}

// The ring's messages come before the send that has just arrived. Delivering them now would release the lock,
// and let another thread take a later send first.
[[gnu::noinline]] void Inbox::hold_from_ring(Peer& peer) {
    while (const auto message = peer.ring_in->take(peer.main.sends_received))
        take_slowly(peer, {message->tag}, message->body);
    // Otherwise a message of the ring may be with Open MPI, and is released when that returns.
    if (!peer.delivering)
        peer.ring_in->release();
}

[[gnu::noinline]] void Inbox::take_slowly(Peer& peer, Trailer trailer, std::span<const std::byte> body) {
    // It may come between the sends of another message.
    if (is_credit_notice(trailer))
        return;
    const auto notice = static_cast<Notice>(trailer.tag);
    if (trailer.is_notice && !trailer.continues && !peer.partial)
        return owner_.on_notice(peer, notice, body);

    if (!peer.partial) {
        peer.partial = plain_pools_.take(Request::Kind::message, trailer.continues ? longest_ : body.size());
        peer.partial->offset = 0;
    }
    Request& copy = *peer.partial;
    if (copy.offset + body.size() > copy.pool->capacity())
        throw_malformed(peer);
    std::memcpy(copy.buffer + copy.offset, body.data(), body.size());
    copy.offset += body.size();
    if (trailer.continues)
        return;
    peer.partial = nullptr;
    if (trailer.is_notice) {
        owner_.on_notice(peer, notice, {copy.buffer, copy.offset});
        return copy.give_back();
    }
    copy.trailer = trailer;
    peer.held.push(copy);
    held_bytes_ += copy.pool->capacity();
    if (!std::exchange(peer.has_held, true))
        holding_.push_back(&peer);
}

[[gnu::noinline]] void Inbox::count_credits(Link& link, Trailer trailer, bool has_own_receives) {
    link.credits.on_receive(trailer.credits, has_own_receives && !is_credit_notice(trailer));
    if (link.credits.need_notice())
        agenda_.add(*link.peer);
}

int Inbox::deliver_held(Lock& lock) {
    int count = 0;
    // Other threads and the handlers themselves change the list while the lock is released.
    for (std::size_t turns = holding_.size(); turns != 0 && !holding_.empty(); --turns) {
        Peer& peer = *holding_.front();
        holding_.pop_front();
        for (std::size_t left = peer.held.size(); left != 0 && !peer.delivering; --left, ++count) {
            Request& copy = peer.held.pop();
            deliver(lock, peer, copy.trailer.tag, {copy.buffer, copy.offset});
            held_bytes_ -= copy.pool->capacity();
            copy.give_back();
        }
        if ((peer.has_held = !peer.held.empty()))
            holding_.push_back(&peer);
    }
    return count;
}

} // namespace dapl::btl
