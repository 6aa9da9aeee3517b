#include "provider_soft/cm/connection.hpp"

#include "dapl/support/log.hpp"
#include "provider_soft/rc/reliable_qp.hpp"
#include "provider_soft/ud/datagram_qp.hpp"

#include <netinet/tcp.h>

namespace dapl::soft {

using transport::Address;

LocalName::LocalName(const Address& service) {
    const std::string name = concat("dapl-soft-", shared_layout, '/', service.text(), '/', service.port());
    name.copy(&address_.sun_path[1], sizeof address_.sun_path - 1);
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());
}

pid_t require_sharing_peer(const Adapter& adapter, int socket) {
    adapter.seccomp.review();
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
        throw transport::Error(transport::Fault::unsupported, "the two processes belong to different users");
    if (!adapter.identity.users.is_known(peer.uid))
        throw transport::Error(
            transport::Fault::unsupported,
            concat("user ", peer.uid, " stands for every user that a namespace does not know"));
    if (adapter.segment.fd() < 0)
        throw transport::Error(transport::Fault::unsupported, adapter.segment.obstacle());
    return peer.pid;
}

std::vector<UniqueFd> take_files(transport::Conversation& conversation, std::size_t count) {
    std::vector<UniqueFd> files = conversation.take_descriptors();
    if (files.size() != count)
        throw transport::Error(transport::Fault::exhausted,
                               "the peer's shared memory did not arrive (is `ulimit -n` too low?)");
    return files;
}

void note_no_memory(Adapter& adapter, std::string_view reason) {
    transport::LinkStatistics::count(adapter.statistics.fallbacks, concat("tcp: ", reason));
    const Topic topic = provider_log().enabled(Topic::cm) ? Topic::cm : Topic::warning;
    provider_log()(topic, "no shared memory, which leaves only TCP: ", reason);
}

void prepare_tcp(int socket, const Settings& settings, bool within_host) {
    transport::limit_silence(socket, settings.silence_limit);
    // Within a host nothing can congest, and an algorithm that paces, such as BBR, only slows the stream.
    constexpr std::string_view always_allowed = "reno";
    if (within_host)
        setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, always_allowed.data(), always_allowed.size());
}

bool say(transport::Conversation& conversation, Greeting greeting, ConstBytes data,
         std::span<const int> descriptors) {
    std::array<std::byte, sizeof greeting + max_private_data> message;
    data = data.first(std::min<std::size_t>(data.size(), max_private_data));
    greeting.data_size = static_cast<std::uint16_t>(data.size());
    std::memcpy(message.data(), &greeting, sizeof greeting);
    std::ranges::copy(data, message.begin() + sizeof greeting);
    return conversation.send(std::span(message).first(sizeof greeting + data.size()), descriptors);
}

Address address_in(const Greeting& greeting, const Address& local) {
    sockaddr_in v4{AF_INET};
    sockaddr_in6 v6{AF_INET6};
    std::memcpy(&v4.sin_addr, greeting.address.data(), sizeof v4.sin_addr);
    std::memcpy(&v6.sin6_addr, greeting.address.data(), sizeof v6.sin6_addr);
    const auto* any =
        greeting.family == 4 ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
    return Address::from(any).value_or(Address()).with_port(greeting.port).seen_from(local);
}

Connection::Connection(Adapter& adapter, transport::Qp& qp, transport::ConnectionEvents& events)
    : adapter_(adapter), qp_(static_cast<QueuePair&>(qp)), events_(events),
      link_events_(static_cast<LinkEvents*>(this), [](LinkEvents*) {}) {}

Greeting Connection::own_greeting(Greeting::Kind kind, std::uint16_t port) const {
    const Address& address = adapter_.settings.address;
    Greeting greeting{.kind = kind, .datagram = qp_.is_datagram(), .port = port};
    if (qp_.is_datagram()) {
        greeting.port = static_cast<DatagramQp&>(qp_).port();
        greeting.qp_number = qp_.number();
        greeting.token = static_cast<DatagramQp&>(qp_).token();
    }
    greeting.family = address.family() == AF_INET ? 4 : 6;
    std::ranges::copy(address.host(), greeting.address.begin());
    return greeting;
}

void Connection::announce(const SharedMemory& memory) const {
    ShmLink::announce(memory, qp_.slot().index, adapter_.settings.link != LinkChoice::shm_copy);
}

transport::DatagramPeer Connection::resolve(const Address& host, const Greeting& greeting) {
    return {static_cast<DatagramQp&>(qp_).routes().to({host.with_port(greeting.port), greeting.token}),
            greeting.qp_number};
}

void Connection::establish(transport::PrivateData data) {
    auto& qp = static_cast<ReliableQp&>(qp_);
    const Settings& settings = adapter_.settings;
    const char* link_name =
        memory_
            ? qp.attach(ShmLink::Setup{conversation_->release(), std::move(*memory_), adapter_.segment,
                                       settings.link != LinkChoice::shm_copy},
                        link_events_)
            : qp.attach(TcpLink::Setup{qp.spare_buffers(), conversation_->release(), settings.silence_limit},
                        link_events_);
    memory_.reset();
    conversation_.reset();
    provider_log()(Topic::cm, "connected over ", link_name);
    transport::LinkStatistics& statistics = adapter_.statistics;
    transport::LinkStatistics::count(statistics.connections, link_name);
    if (link_name == std::string_view("shm-copy") && settings.link != LinkChoice::shm_copy)
        transport::LinkStatistics::count(statistics.fallbacks, "shm-copy: cross-memory attach is denied");
    events_.on_established(data);
}

void Connection::end(transport::Ending ending, std::string_view explanation, transport::PrivateData data) {
    timer_.cancel();
    memory_.reset();
    conversation_.reset();
    events_.on_ended(ending, data, explanation);
}

} // namespace dapl::soft
