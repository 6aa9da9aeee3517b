// Moving messages and one-sided operations, and driving their completion.
//
// Each peer takes `send_depth` requests at once, and the rest wait in its backlog. A receiver that falls
// behind runs out of buffers, DAT holds the senders back, their backlogs fill, and MPI's sends stop
// completing.
#pragma once

#include "tools/ompi_btl/connections.hpp"

#include <array>
#include <mutex>

namespace dapl::btl {

// Thread-safe if Open MPI runs with threads. No callback is made under the lock, since callbacks call back
// in.
class Network {
public:
    Network(const Adapter& adapter, const Settings& settings, mca_btl_base_module_t& owner);

    [[nodiscard]] const Card& card() const { return connections_.card(); }
    Peer& introduce(opal_process_name_t name, const Card& card);

    // Null if the peer's backlog is full. Open MPI tries again when one of those requests calls back.
    Request* allocate(Peer& peer, std::size_t size, std::uint32_t flags);
    void release(Request& request);

    // Returns whether the caller may regard the message as sent; if not, its callback follows.
    bool send(Peer& peer, Request& request, mca_btl_base_tag_t tag);
    // Copies the message and posts it, or returns false and leaves the convertor as it was.
    bool send_now(Peer& peer, const void* header, std::size_t header_size, opal_convertor_t* convertor,
                  std::size_t payload_size, mca_btl_base_tag_t tag);
    // False if the peer's backlog is full.
    bool start(Peer& peer, Request::Kind kind, const DAT_LMR_TRIPLET& local,
               const Request::OneSided& operation);

    // Returns how many completions it handled.
    int progress();
    // Tells each connected peer that the end of its connection is no failure.
    void say_goodbye();

private:
    class Lock;

    Request& take_buffer(std::size_t size);
    void submit(Peer& peer, Request& request);
    void post(Peer& peer, Request& request);
    void post_backlog(Peer& peer);
    void post_receives();
    void poll_connections();
    void deliver(Lock& lock, Request& request, const DAT_DTO_COMPLETION_EVENT_DATA& completion);
    bool complete(Lock& lock, Request& request, DAT_DTO_COMPLETION_STATUS status);

    const Settings settings_;
    mca_btl_base_module_t& module_;
    std::mutex mutex_;
    std::array<Pool, 3> send_pools_;
    Pool receive_pool_;
    Pool one_sided_pool_;
    Request* spent_receives_ = nullptr;
    std::uint32_t polls_ = 0;
    bool closing_ = false;
    // Last, so that the endpoints go before the memory that they use.
    Connections connections_;
};

// Takes the next `size` bytes from the convertor, and returns how many it gave.
std::size_t pack(opal_convertor_t& convertor, unsigned char* destination, std::size_t size);

} // namespace dapl::btl
