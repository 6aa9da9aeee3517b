#include "tools/ompi_btl/network.hpp"

#include <dat2/dat_ib_extensions.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <sched.h>

namespace dapl::btl {
namespace {

using Kind = Request::Kind;
using tools::check_data_path;

// The tag that Open MPI reserves for a uDAPL transport's own messages. The payload is the sender's name.
constexpr mca_btl_base_tag_t goodbye_tag = MCA_BTL_TAG_UDAPL;

// Open MPI's acknowledgements fit, and are never refused: it retries them less reliably than data.
constexpr std::size_t small_message = 256;
constexpr std::size_t medium_message = 8 << 10;
constexpr std::uint32_t max_message_backlog = 64;
constexpr std::uint32_t max_one_sided_backlog = 4096;
constexpr std::uint32_t polls_between_connection_checks = 64;

void seal(Request& request, std::size_t size, mca_btl_base_tag_t tag) {
    request.kind = Kind::send;
    request.bytes()[size] = tag;
    request.local.segment_length = size + tag_size;
}

[[noreturn]] void throw_failed(const std::string& what, DAT_DTO_COMPLETION_STATUS status) {
    throw std::runtime_error(what + " failed with " + tools::status_text(status));
}

} // namespace

std::size_t pack(opal_convertor_t& convertor, unsigned char* destination, std::size_t size) {
    if (size == 0)
        return 0;
    iovec piece{destination, size};
    std::uint32_t pieces = 1;
    if (opal_convertor_pack(&convertor, &piece, &pieces, &size) < 0)
        throw std::runtime_error("cannot pack a message");
    return size;
}

// Held only if Open MPI runs with threads.
class Network::Lock {
public:
    explicit Lock(std::mutex& mutex) : mutex_(opal_using_threads() ? &mutex : nullptr) { acquire(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { drop(); }

    // The callback is Open MPI's, in C, and does not throw.
    void without(const auto& callback) {
        drop();
        callback();
        acquire();
    }

private:
    void acquire() {
        if (mutex_) [[unlikely]]
            mutex_->lock();
    }
    void drop() {
        if (mutex_) [[unlikely]]
            mutex_->unlock();
    }

    std::mutex* mutex_;
};

Network::Network(const Adapter& adapter, const Settings& settings, mca_btl_base_module_t& owner)
    : settings_(settings),
      module_(owner), send_pools_{Pool(adapter, small_message), Pool(adapter, medium_message),
                                  Pool(adapter, settings.max_send_size)},
      receive_pool_(adapter, settings.max_send_size), one_sided_pool_(adapter, 0),
      connections_(adapter, settings) {
    for (std::uint32_t i = 0; i < settings.receive_buffers; ++i) {
        Request& request = receive_pool_.take();
        request.kind = Kind::receive;
        request.local.segment_length = settings.max_send_size + tag_size;
        request.next = std::exchange(spent_receives_, &request);
    }
    post_receives();
}

Peer& Network::introduce(opal_process_name_t name, const Card& card) {
    const Lock lock(mutex_);
    Peer& peer = connections_.peer(name);
    peer.card = card;
    return peer;
}

inline Request& Network::take_buffer(std::size_t size) {
    for (Pool& pool : send_pools_)
        if (size <= pool.capacity())
            return pool.take();
    throw std::runtime_error("a message is longer than btl_dapl_max_send_size");
}

Request* Network::allocate(Peer& peer, std::size_t size, std::uint32_t flags) {
    const Lock lock(mutex_);
    if (size > small_message && peer.backlog.size() >= max_message_backlog)
        return nullptr;
    Request& request = take_buffer(size);
    request.segment.seg_len = size;
    request.descriptor.des_flags = flags;
    request.descriptor.des_cbfunc = nullptr;
    request.descriptor.order = MCA_BTL_NO_ORDER;
    return &request;
}

void Network::release(Request& request) {
    const Lock lock(mutex_);
    request.pool->give_back(request);
}

bool Network::send(Peer& peer, Request& request, mca_btl_base_tag_t tag) {
    seal(request, request.segment.seg_len, tag);
    // A buffer that stays the caller's cannot be handed back before DAT has done with it.
    const std::uint32_t flags = request.descriptor.des_flags;
    const bool must_call_back =
        (flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) || !(flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    const Lock lock(mutex_);
    request.calls_back = must_call_back || peer.free_slots == 0;
    submit(peer, request);
    return !request.calls_back;
}

bool Network::send_now(Peer& peer, const void* header, std::size_t header_size, opal_convertor_t* convertor,
                       std::size_t payload_size, mca_btl_base_tag_t tag) {
    const Lock lock(mutex_);
    if (peer.free_slots == 0) [[unlikely]]
        return false;
    Request& request = take_buffer(header_size + payload_size);
    std::memcpy(request.bytes(), header, header_size);
    if (payload_size > 0)
        pack(*convertor, request.bytes() + header_size, payload_size);
    seal(request, header_size + payload_size, tag);
    request.calls_back = false;
    request.peer = &peer;
    post(peer, request);
    return true;
}

bool Network::start(Peer& peer, Kind kind, const DAT_LMR_TRIPLET& local, const Request::OneSided& operation) {
    const Lock lock(mutex_);
    if (peer.backlog.size() >= max_one_sided_backlog)
        return false;
    Request& request = one_sided_pool_.take();
    request.kind = kind;
    request.local = local;
    request.one_sided = operation;
    submit(peer, request);
    return true;
}

void Network::submit(Peer& peer, Request& request) {
    request.peer = &peer;
    if (peer.free_slots > 0) {
        post(peer, request);
    } else {
        peer.backlog.push(request);
        connections_.reach(peer);
    }
}

// Most small sends ask for no completion, since it would be dequeued just when the reply is due. Their
// buffers come back with the next request that does complete.
inline void Network::post(Peer& peer, Request& request) {
    const bool silent = request.pool == send_pools_.data() && !request.calls_back &&
                        peer.silent_run < settings_.send_depth / 4;
    const DAT_COMPLETION_FLAGS flags = silent ? DAT_COMPLETION_SUPPRESS_FLAG : DAT_COMPLETION_DEFAULT_FLAG;
    const DAT_DTO_COOKIE cookie{.as_ptr = &request};
    DAT_LMR_TRIPLET* const local = &request.local;
    Request::OneSided& operation = request.one_sided;
    DAT_RETURN result = DAT_SUCCESS;
    if (request.kind == Kind::send) [[likely]]
        result = dat_ep_post_send(peer.ep, 1, local, cookie, flags);
    else if (request.kind == Kind::put)
        result = dat_ep_post_rdma_write(peer.ep, 1, local, cookie, &operation.remote, flags);
    else if (request.kind == Kind::get)
        result = dat_ep_post_rdma_read(peer.ep, 1, local, cookie, &operation.remote, flags);
    else if (request.kind == Kind::fetch_and_add)
        result =
            dat_ib_post_fetch_and_add(peer.ep, operation.operand, local, cookie, &operation.remote, flags);
    else
        result = dat_ib_post_cmp_and_swap(peer.ep, operation.expected, operation.operand, local, cookie,
                                          &operation.remote, flags);
    check_data_path(result, "cannot post a request");
    --peer.free_slots;
    peer.silent_run = silent ? peer.silent_run + 1 : 0;
    peer.posted.push(request);
}

void Network::post_backlog(Peer& peer) {
    while (!peer.backlog.empty() && peer.free_slots > 0)
        post(peer, peer.backlog.pop());
}

inline void Network::post_receives() {
    while (spent_receives_) {
        Request& request = *std::exchange(spent_receives_, spent_receives_->next);
        check_data_path(dat_srq_post_recv(connections_.srq(), 1, &request.local, {.as_ptr = &request}),
                        "cannot post a receive");
    }
}

void Network::poll_connections() {
    while (Peer* peer = connections_.poll())
        post_backlog(*peer);
}

// It returns at the first completion that the program may be waiting for, and leaves the receive to be posted
// by the next call: by then the reply is on its way.
int Network::progress() {
    Lock lock(mutex_);
    post_receives();
    if (++polls_ % polls_between_connection_checks == 0 || connections_.unsettled()) [[unlikely]]
        poll_connections();
    for (int handled = 0;;) {
        DAT_EVENT event;
        const DAT_RETURN result = dat_evd_dequeue(connections_.transfer_evd(), &event);
        if (DAT_GET_TYPE(result) == DAT_QUEUE_EMPTY) {
            if (connections_.unsettled() && !closing_) [[unlikely]]
                connections_.settle();
            return handled;
        }
        check_data_path(result, "cannot dequeue");
        ++handled;
        const DAT_DTO_COMPLETION_EVENT_DATA& completion = event.event_data.dto_completion_event_data;
        Request& request = *static_cast<Request*>(completion.user_cookie.as_ptr);
        if (request.kind == Kind::receive) {
            deliver(lock, request, completion);
            return handled;
        }
        if (complete(lock, request, completion.status))
            return handled;
    }
}

inline void Network::deliver(Lock& lock, Request& request, const DAT_DTO_COMPLETION_EVENT_DATA& completion) {
    if (completion.status == DAT_DTO_SUCCESS && completion.transfered_length >= tag_size) [[likely]] {
        const std::size_t size = completion.transfered_length - tag_size;
        const mca_btl_base_tag_t tag = request.bytes()[size];
        if (tag == goodbye_tag) [[unlikely]] {
            opal_process_name_t name;
            std::memcpy(&name, request.bytes(), sizeof name);
            connections_.peer(name).said_goodbye = true;
        } else if (!closing_) {
            if (tag >= MCA_BTL_TAG_MAX || !mca_btl_base_active_message_trigger[tag].cbfunc)
                throw std::runtime_error("a message has the unknown tag " + std::to_string(tag));
            const mca_btl_active_message_callback_t& handler = mca_btl_base_active_message_trigger[tag];
            request.segment.seg_len = size;
            lock.without([&] { handler.cbfunc(&module_, tag, &request.descriptor, handler.cbdata); });
        }
    } else if (completion.status != DAT_DTO_ERR_FLUSHED && !closing_) {
        throw_failed("a receive", completion.status);
    }
    request.next = std::exchange(spent_receives_, &request);
}

// Returns whether it called back.
inline bool Network::complete(Lock& lock, Request& request, DAT_DTO_COMPLETION_STATUS status) {
    Peer& peer = *request.peer;
    const bool is_send = request.kind == Kind::send;
    // A peer that finalizes may close before it acknowledges its last message. Whether that is what happened
    // is decided when the connection ends.
    const bool cut_off = status == DAT_DTO_ERR_FLUSHED || peer.said_goodbye;
    if (status != DAT_DTO_SUCCESS && !closing_ && !(is_send && cut_off)) [[unlikely]]
        throw_failed("lost the connection to " + describe(peer) + ": a transfer", status);
    for (Request* oldest = nullptr; oldest != &request; ++peer.free_slots)
        if (oldest = &peer.posted.pop(); oldest != &request)
            oldest->pool->give_back(*oldest);
    if (!peer.backlog.empty()) [[unlikely]]
        post_backlog(peer);
    if ((is_send && !request.calls_back) || closing_) {
        request.pool->give_back(request);
        return false;
    }

    mca_btl_base_descriptor_t& descriptor = request.descriptor;
    const Request::OneSided& operation = request.one_sided;
    const bool ours = !is_send || (descriptor.des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    lock.without([&] {
        if (is_send && descriptor.des_cbfunc)
            descriptor.des_cbfunc(&module_, &peer, &descriptor, OPAL_SUCCESS);
        else if (!is_send && operation.callback)
            operation.callback(&module_, &peer, request.bytes(), operation.local_handle, operation.context,
                               operation.data, OPAL_SUCCESS);
    });
    if (ours)
        request.pool->give_back(request);
    return true;
}

// Open MPI calls this from one thread, after a barrier, and wants no more callbacks.
void Network::say_goodbye() {
    closing_ = true;
    poll_connections();
    std::vector<const Peer*> told;
    for (auto& [number, peer] : connections_.peers()) {
        if (!peer.ep || peer.ended)
            continue;
        const opal_process_name_t name = OPAL_PROC_MY_NAME;
        Request& request = take_buffer(sizeof name);
        std::memcpy(request.bytes(), &name, sizeof name);
        seal(request, sizeof name, goodbye_tag);
        request.calls_back = true;
        submit(peer, request);
        told.push_back(&peer);
    }
    const auto busy = [](const Peer* peer) { return !peer->posted.empty(); };
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    while (std::any_of(told.begin(), told.end(), busy) && std::chrono::steady_clock::now() < deadline)
        if (progress() == 0)
            sched_yield();
}

} // namespace dapl::btl
