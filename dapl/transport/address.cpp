#include "dapl/transport/address.hpp"

#include <algorithm>
#include <arpa/inet.h>
#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <netdb.h>

namespace dapl::transport {

Address::Address(const sockaddr_in& address) {
    std::memcpy(&storage_.v4, &address, offsetof(sockaddr_in, sin_zero));
}

std::optional<Address> Address::from(const sockaddr* address) {
    Address copy;
    if (address != nullptr && address->sa_family == AF_INET) {
        std::memcpy(&copy.storage_.v4, address, offsetof(sockaddr_in, sin_zero));
        return copy;
    }
    if (address != nullptr && address->sa_family == AF_INET6) {
        std::memcpy(&copy.storage_.v6, address, sizeof(sockaddr_in6));
        return copy;
    }
    return std::nullopt;
}

std::optional<Address> Address::parse(const std::string& text) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    const int error = getaddrinfo(text.c_str(), nullptr, &hints, &first);
    if (error == EAI_MEMORY)
        throw std::bad_alloc();
    if (error != 0)
        return std::nullopt;
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
    return from(first->ai_addr);
}

socklen_t Address::size() const {
    return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::span<const std::uint8_t> Address::host() const {
    if (family() == AF_INET)
        return {reinterpret_cast<const std::uint8_t*>(&v4().sin_addr), sizeof(in_addr)};
    return v6().sin6_addr.s6_addr;
}

// The port has the same offset in both families.
std::uint16_t Address::port() const {
    return ntohs(storage_.v4.sin_port);
}

Address Address::with_port(std::uint16_t port) const {
    Address copy = *this;
    copy.storage_.v4.sin_port = htons(port);
    return copy;
}

bool Address::same_host(const Address& other) const {
    return family() == other.family() && std::ranges::equal(host(), other.host());
}

bool Address::is_wildcard() const {
    return family() == AF_INET ? v4().sin_addr.s_addr == INADDR_ANY
                               : IN6_IS_ADDR_UNSPECIFIED(&v6().sin6_addr);
}

bool Address::is_loopback() const {
    return family() == AF_INET ? ntohl(v4().sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                               : IN6_IS_ADDR_LOOPBACK(&v6().sin6_addr);
}

bool Address::is_link_local() const {
    return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6().sin6_addr);
}

unsigned Address::common_prefix_length(const Address& other) const {
    if (family() != other.family())
        return 0;
    unsigned length = 0;
    for (std::size_t i = 0; i < host().size() && length == 8 * i; ++i)
        length += std::countl_zero(static_cast<std::uint8_t>(host()[i] ^ other.host()[i]));
    return length;
}

std::string Address::text() const {
    std::array<char, INET6_ADDRSTRLEN> buffer{};
    return inet_ntop(family(), host().data(), buffer.data(), buffer.size()) != nullptr ? buffer.data()
                                                                                       : "(none)";
}

} // namespace dapl::transport
