#include "test/openib/rig.hpp"

#include <cstdlib>
#include <cstring>
#include <dirent.h>
#include <utility>

namespace rig {

std::function<bool(DAT_RETURN)> on_failure;

template <class Make>
static auto with_retry(const Make& make) try {
    return make();
} catch (const dat::error& error) {
    if (!on_failure || !on_failure(error.code().value()))
        throw;
    return make();
}

void must(const std::function<DAT_RETURN()>& call, const char* text) {
    with_retry([&] { dat::check(call(), text); });
}

std::string rdma_adapter() {
    const char* name = std::getenv("DAPL_TEST_IA");
    if (name == nullptr)
        throw std::runtime_error("DAPL_TEST_IA is not set; run this under test/harness/softroce");
    return name;
}

DAT_EVENT next(DAT_EVD_HANDLE evd) {
    return dat::borrowed<dat::evd>(evd).next(dat::timeout(Node::patience));
}

DAT_EVENT next(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected) {
    return dat::borrowed<dat::evd>(evd).next(expected, dat::timeout(Node::patience));
}

std::uint64_t completed(DAT_EVD_HANDLE evd) {
    return dat::borrowed<dat::evd>(evd).next_completion(dat::timeout(Node::patience)).user_cookie.as_64;
}

Node::Node(const std::string& adapter)
    : ia(with_retry([&] { return dat::ia(adapter); })), pz(with_retry([&] { return dat::pz(ia).release(); })),
      region_(with_retry(
          [&] { return dat::lmr(ia, pz, std::as_writable_bytes(std::span(memory)), dat::all_rights); })) {
    lmr = region_.release();
}

DAT_EVD_HANDLE Node::evd(int length, unsigned flags) const {
    return with_retry([&] { return dat::evd(ia, length, flags).release(); });
}

DAT_EP_ATTR Node::attributes(int depth) {
    return {.service_type = DAT_SERVICE_TYPE_RC,
            .max_message_size = words * sizeof(std::uint64_t),
            .max_rdma_size = words * sizeof(std::uint64_t),
            .max_recv_dtos = depth,
            .max_request_dtos = depth,
            .max_recv_iov = 1,
            .max_request_iov = 1,
            .max_rdma_read_in = 4,
            .max_rdma_read_out = 4,
            .srq_soft_hw = DAT_WATERMARK_INFINITE,
            .max_rdma_read_iov = 1,
            .max_rdma_write_iov = 1};
}

DAT_EP_ATTR Node::datagram_attributes() {
    DAT_EP_ATTR datagram = attributes(4);
    datagram.service_type = static_cast<DAT_SERVICE_TYPE>(DAT_IB_SERVICE_TYPE_UD);
    datagram.max_message_size = 256;
    return datagram;
}

DAT_EP_HANDLE Node::endpoint(DAT_EP_ATTR wanted) const {
    return with_retry([&] { return dat::ep(ia, pz, received, sent, connections, wanted, srq).release(); });
}

DAT_CONN_QUAL Node::qualifier() {
    if (qualifier_ == 0) {
        dat::psp listener = with_retry([&] { return dat::psp(ia, requests); });
        qualifier_ = listener.qualifier();
        listener.release();
    }
    return qualifier_;
}

void Node::dial(Link link, Node& server) {
    const DAT_CONN_QUAL target = server.qualifier();
    with_retry([&] {
        dat::borrowed<dat::ep>(link.client).connect(server.ia.address(), target, {}, dat::timeout(patience));
    });
    dat::cr request(next(server.requests));
    with_retry([&] { request.accept(link.server); });
}

Link Node::connect(Link link, Node& server) {
    dial(link, server);
    next(connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    next(server.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    return link;
}

DatagramLink Node::resolve() {
    DatagramLink link{{endpoint(datagram_attributes()), endpoint(datagram_attributes())}};
    dial(link, *this);
    for (int end = 0; end < 2; ++end) {
        const DAT_EVENT event =
            next(connections, static_cast<DAT_EVENT_NUMBER>(DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED));
        DAT_IB_EXTENSION_EVENT_DATA extension{};
        std::memcpy(&extension, event.event_extension_data, sizeof extension);
        if (event.event_data.connect_event_data.ep_handle == link.client)
            link.to_server = extension.remote_ah;
    }
    return link;
}

void Node::send(DAT_EP_HANDLE ep, std::uint64_t n) {
    const std::size_t word = n % (words / 2);
    memory[word] = n;
    dat::borrowed<dat::ep>(ep).send(local(word), n);
}

void Node::receive(DAT_EP_HANDLE ep, std::uint64_t n) const {
    if (srq != nullptr)
        dat::borrowed<dat::srq>(srq).receive(local(inbox(n)), n);
    else
        dat::borrowed<dat::ep>(ep).receive(local(inbox(n)), n);
}

void Node::exchange(Link link) {
    const std::uint64_t n = 1'000'000 + ++exchanged_;
    receive(link.server, n);
    send(link.client, n);
    if (completed(received) != n || completed(sent) != n || payload(n) != n)
        throw std::runtime_error("the message did not arrive as it was sent");
}

void Node::exchange(DatagramLink link, std::size_t count) {
    // A datagram arrives behind 40 bytes of header.
    constexpr std::size_t header = 5;
    memory[count - 1] = ++exchanged_;
    DAT_LMR_TRIPLET source = local(0, count);
    DAT_LMR_TRIPLET target = local(inbox(0), header + count);
    const DAT_DTO_COOKIE cookie{};
    MUST(dat_ep_post_recv(link.server, 1, &target, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    MUST(dat_ib_post_send_ud(link.client, 1, &source, &link.to_server, cookie, DAT_COMPLETION_DEFAULT_FLAG));
    next(sent);
    next(received);
    if (payload(header + count - 1) != exchanged_)
        throw std::runtime_error("the datagram did not arrive as it was sent");
}

Variable::Variable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
}

Variable::~Variable() {
    unsetenv(name_);
}

int open_descriptors() {
    DIR* folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder) != nullptr)
        ++count;
    closedir(folder);
    return count;
}

} // namespace rig
