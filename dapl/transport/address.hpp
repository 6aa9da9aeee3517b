// IPv4 and IPv6 addresses of adapters and peers.
#pragma once

#include <cstdint>
#include <netinet/in.h>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dapl::transport {

/// A socket address by value. An IPv4 one is a plain sockaddr_in followed by zeros.
class Address {
public:
    Address() = default;
    explicit Address(const sockaddr_in& address);
    explicit Address(const sockaddr_in6& address) : storage_{address} {}

    /// Copies a caller's address; empty for a family other than IPv4 and IPv6.
    static std::optional<Address> from(const sockaddr* address);
    /// Reads a numeric address, without any look-up.
    static std::optional<Address> parse(const std::string& text);

    [[nodiscard]] const sockaddr* get() const { return &storage_.any; }
    [[nodiscard]] sockaddr* get() { return &storage_.any; }
    [[nodiscard]] socklen_t size() const;
    [[nodiscard]] int family() const { return storage_.any.sa_family; }
    [[nodiscard]] const sockaddr_in& v4() const { return storage_.v4; }
    [[nodiscard]] const sockaddr_in6& v6() const { return storage_.v6; }

    /// The 4 or 16 bytes of the host part, in network order.
    [[nodiscard]] std::span<const std::uint8_t> host() const;
    [[nodiscard]] std::uint16_t port() const;
    [[nodiscard]] Address with_port(std::uint16_t port) const;
    [[nodiscard]] bool same_host(const Address& other) const;
    [[nodiscard]] unsigned bits() const { return family() == AF_INET ? 32 : 128; }
    /// How many leading bits the two share; none if their families differ.
    [[nodiscard]] unsigned common_prefix_length(const Address& other) const;
    [[nodiscard]] bool is_wildcard() const;
    [[nodiscard]] bool is_loopback() const;
    /// Whether it is an IPv6 address that needs a scope.
    [[nodiscard]] bool is_link_local() const;
    /// This remote address as `local` must use it. The scope of a link-local IPv6 address numbers an
    /// interface of the host that it came from, and means nothing here: the peer is on the link of `local`.
    [[nodiscard]] Address seen_from(const Address& local) const;
    /// The host part, in numbers.
    [[nodiscard]] std::string text() const;

private:
    union {
        sockaddr_in6 v6;
        sockaddr_in v4;
        sockaddr any;
    } storage_{};
};

struct InterfaceAddress {
    std::string interface;
    Address address;
};

/// The addresses of this host's interfaces that are up, best first. This order is the one rule by which
/// anything chooses an address: the interface that has the host's own name, the default route's, the other
/// ordinary ones, and then link-local addresses, container networks, interfaces without carrier and loopback.
/// It never waits.
std::vector<InterfaceAddress> interface_addresses();

/// Lets that order follow a host name that only the name service knows. Where there is a choice of addresses
/// it may wait briefly, once in each process, so the control mutex must not be held.
void prepare_address_choice();

/// The interfaces in that order, for the list of adapters; none if they cannot be listed. The control mutex
/// must not be held.
std::vector<std::string> interface_names();

/// The best local address that an interface, a numeric address, a subnet (198.51.100.0/24) or a host name
/// stands for. It needs the control mutex, which it releases while it waits for the name service. Throws
/// Fault::no_device, or Fault::bad_argument for a malformed subnet.
InterfaceAddress find_local_address(const std::string& name);

} // namespace dapl::transport
