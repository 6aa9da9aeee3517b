// One end of a conversation between two DAT libraries. It checks all that it gets from the other end.
//
//   interop_peer server ADAPTER QUALIFIER            prints "listening" when it does
//   interop_peer client ADAPTER QUALIFIER ADDRESS
//
// The first request is rejected and the second accepted, each with private data both ways. Then each end
// sends, writes and reads, and the client disconnects. Both print the files of the DAT libraries they use.
#include "test/openib/rig.hpp"

#include <arpa/inet.h>
#include <cstdio>
#include <cstring>
#include <link.h>

using namespace rig;

namespace {

/// Exactly the 48 bytes that OFED's own programs rely on.
struct Greeting {
    std::array<char, 32> text;
    DAT_RMR_TRIPLET window;
};

// Where things lie in each end's memory, in words. A block spans several packets.
constexpr std::size_t block = 600;
constexpr std::size_t source = 100;
constexpr std::size_t written = source + block;
constexpr std::size_t read_back = written + block;

void require(bool holds, const std::string& what) {
    if (!holds)
        throw std::runtime_error(what);
}

Greeting greeting(const Node& node, const char* text) {
    Greeting own{.window = node.remote(0, Node::words)};
    own.text.fill('.');
    std::memcpy(own.text.data(), text, std::strlen(text));
    return own;
}

Greeting expect(const Node& node, const char* text, const void* data, DAT_COUNT size) {
    Greeting theirs{};
    require(data != nullptr && size >= DAT_COUNT{sizeof theirs},
            std::string("no private data with: ") + text);
    std::memcpy(&theirs, data, sizeof theirs);
    require(theirs.text == greeting(node, text).text, std::string("wrong private data with: ") + text);
    return theirs;
}

Greeting serve(Node& node, DAT_EP_HANDLE ep, DAT_CONN_QUAL qualifier) {
    DAT_PSP_HANDLE psp = nullptr;
    MUST(dat_psp_create(node.ia, qualifier, node.requests, DAT_PSP_CONSUMER_FLAG, &psp));
    std::puts("listening");
    std::fflush(stdout);
    Greeting theirs{};
    const auto next_request = [&](const char* text) {
        const auto arrival =
            next(node.requests, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data;
        DAT_CR_PARAM request{};
        MUST(dat_cr_query(arrival.cr_handle, DAT_CR_FIELD_ALL, &request));
        theirs = expect(node, text, request.private_data, request.private_data_size);
        return arrival.cr_handle;
    };
    Greeting answer = greeting(node, "rejected");
    MUST(dat_cr_reject(next_request("first request"), sizeof answer, &answer));
    answer = greeting(node, "accepted");
    MUST(dat_cr_accept(next_request("second request"), ep, sizeof answer, &answer));
    next(node.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    return theirs;
}

Greeting call(Node& node, DAT_EP_HANDLE ep, DAT_CONN_QUAL qualifier, const char* host) {
    sockaddr_in6 storage{};
    auto* address = reinterpret_cast<sockaddr_in*>(&storage);
    address->sin_family = AF_INET;
    require(inet_pton(AF_INET, host, &address->sin_addr) == 1, "not an IPv4 address");
    const auto ask = [&](DAT_EP_HANDLE from, const char* text, DAT_EVENT_NUMBER outcome, const char* answer) {
        Greeting request = greeting(node, text);
        MUST(dat_ep_connect(from, reinterpret_cast<sockaddr*>(address), qualifier, Node::patience,
                            sizeof request, &request, DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
        const auto event = next(node.connections, outcome).event_data.connect_event_data;
        return expect(node, answer, event.private_data, event.private_data_size);
    };
    ask(node.endpoint(), "first request", DAT_CONNECTION_EVENT_PEER_REJECTED, "rejected");
    return ask(ep, "second request", DAT_CONNECTION_EVENT_ESTABLISHED, "accepted");
}

void converse(Node& node, DAT_EP_HANDLE ep, const DAT_RMR_TRIPLET& theirs, bool is_server) {
    const auto their = [&theirs](std::size_t word) {
        return DAT_RMR_TRIPLET{theirs.virtual_address + word * sizeof(std::uint64_t),
                               block * sizeof(std::uint64_t), theirs.rmr_context};
    };
    const auto meet = [&](std::uint64_t n) {
        node.send(ep, n);
        require(completed(node.sent) == n && completed(node.received) == n && node.payload(n) == n,
                "wrong message");
    };
    DAT_LMR_TRIPLET local = node.local(source, block);
    DAT_RMR_TRIPLET remote = their(written);
    MUST(dat_ep_post_rdma_write(ep, 1, &local, {}, &remote, DAT_COMPLETION_DEFAULT_FLAG));
    completed(node.sent);
    local = node.local(read_back, block);
    remote = their(source);
    MUST(dat_ep_post_rdma_read(ep, 1, &local, {}, &remote, DAT_COMPLETION_DEFAULT_FLAG));
    completed(node.sent);
    meet(1);
    for (std::size_t i = 0; i < block; ++i) {
        require(node.memory[written + i] == 2 * i + (is_server ? 0 : 1), "wrong data written");
        require(node.memory[read_back + i] == node.memory[written + i], "wrong data read");
    }
    // The server's last word shows that it has all its completions.
    if (is_server) {
        node.send(ep, 2);
    } else {
        require(completed(node.received) == 2, "wrong last message");
        MUST(dat_ep_disconnect(ep, DAT_CLOSE_ABRUPT_FLAG));
    }
    next(node.connections, DAT_CONNECTION_EVENT_DISCONNECTED);
}

int print_library(dl_phdr_info* library, std::size_t, void*) {
    if (std::strstr(library->dlpi_name, "/libdat2") != nullptr ||
        std::strstr(library->dlpi_name, "/libdapl") != nullptr)
        std::printf("uses %s\n", library->dlpi_name);
    return 0;
}

} // namespace

int main(int argc, char** argv) try {
    const bool is_server = argc == 4 && std::strcmp(argv[1], "server") == 0;
    require(is_server || argc == 5, "usage: interop_peer server|client ADAPTER QUALIFIER [ADDRESS]");
    Node node(argv[2]);
    dl_iterate_phdr(print_library, nullptr);
    for (std::size_t i = 0; i < block; ++i)
        node.memory[source + i] = 2 * i + (is_server ? 1 : 0);
    DAT_EP_HANDLE ep = node.endpoint();
    const DAT_CONN_QUAL qualifier = std::stoull(argv[3]);
    const Greeting theirs = is_server ? serve(node, ep, qualifier) : call(node, ep, qualifier, argv[4]);
    node.receive(ep, 1);
    node.receive(ep, 2);
    converse(node, ep, theirs.window, is_server);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "interop_peer: %s\n", error.what());
    return 1;
}
