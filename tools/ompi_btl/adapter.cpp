#include "tools/ompi_btl/adapter.hpp"

#include "dapl/support/text_file.hpp"
#include "tools/common/handshake.hpp"
#include "tools/ompi_btl/default_variables.hpp"
#include "tools/ompi_btl/open_mpi.hpp"

#include <arpa/inet.h>
#include <boost/algorithm/string/split.hpp>
#include <cstdlib>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

namespace dapl::btl {
namespace {

// Each costs a few descriptors, and a thread once it is used.
constexpr std::size_t most_adapters = 32;
// What an RDMA adapter's receives, queues and message buffers come to.
constexpr std::size_t locked_memory_of_rail = 4 << 20;

std::uint64_t hash_of(std::string_view text) {
    return std::hash<std::string_view>()(text);
}

std::vector<std::string> listed_names() {
    std::vector<std::string> names;
    dat_ng_list_adapters(
        [](void* list, const DAT_NG_ADAPTER* adapter) {
            static_cast<std::vector<std::string>*>(list)->emplace_back(adapter->name);
        },
        nullptr, &names);
    return names;
}

struct HostAddress {
    tools::Address address;
    std::string interface;
    std::string subnet; // the bytes of the address under its mask
};

std::string bytes_of_host(const sockaddr& address) {
    if (address.sa_family == AF_INET)
        return {reinterpret_cast<const char*>(&reinterpret_cast<const sockaddr_in&>(address).sin_addr), 4};
    return {reinterpret_cast<const char*>(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr), 16};
}

std::vector<HostAddress> host_addresses() {
    ifaddrs* first = nullptr;
    getifaddrs(&first);
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
    std::vector<HostAddress> addresses;
    for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
        const int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;
        if ((family != AF_INET && family != AF_INET6) || !(entry->ifa_flags & IFF_UP))
            continue;
        std::string subnet = bytes_of_host(*entry->ifa_addr);
        std::ranges::transform(subnet, bytes_of_host(*entry->ifa_netmask), subnet.begin(), std::bit_and());
        addresses.push_back({tools::Address(entry->ifa_addr), entry->ifa_name, subnet});
    }
    return addresses;
}

bool is_link_local(const tools::Address& address) {
    return address.host().starts_with("fe80:");
}

bool is_roce(const dat::ia& ia) {
    return ia.attribute(DAT_NG_ATTR_GID_TABLE).find("RoCE") != std::string_view::npos;
}

std::uint32_t number_in(const dat::ia& ia, const char* attribute) {
    return std::strtoul(std::string(ia.attribute(attribute)).c_str(), nullptr, 10);
}

// The lower, the better. An Ethernet port with no address of a network is seldom cabled to anything.
auto merit(const Adapter& adapter) {
    return std::tuple(!adapter.is_rdma,
                      is_roce(adapter.ia) && adapter.ia.attribute(DAT_NG_ATTR_GID).starts_with("fe80:"),
                      number_in(adapter.ia, DAT_NG_ATTR_PORT_DISTANCE), ~adapter.listing.rate);
}

// The adapter's part of the card, but for what depends on the others.
Listing listing_of(const Adapter& adapter) {
    Listing listing{.address = tools::Address(adapter.ia.address()),
                    .rate = number_in(adapter.ia, DAT_NG_ATTR_PORT_RATE),
                    .key = trust::Key::random(),
                    .is_rdma = adapter.is_rdma,
                    .is_rail = adapter.is_rdma};
    const std::string_view provider = adapter.ia.attribute(DAT_NG_ATTR_PROVIDER_NAME);
    provider.copy(listing.provider.data(), listing.provider.size());
    for (const HostAddress& own : host_addresses())
        if (own.address.host() == listing.address.host()) {
            listing.network = hash_of(own.subnet);
            listing.port = hash_of(own.interface);
        }
    if (adapter.is_rdma)
        listing.port = hash_of(adapter.ia.attribute(DAT_NG_ATTR_DEVICE_NAME)) +
                       number_in(adapter.ia, DAT_NG_ATTR_PORT_NUMBER);
    // On InfiniBand the socket handshake's address says nothing of the port, while its GID's first half does.
    if (provider == "SCM" && !is_roce(adapter.ia)) {
        std::array<char, sizeof(in6_addr)> gid{};
        inet_pton(AF_INET6, std::string(adapter.ia.attribute(DAT_NG_ATTR_GID)).c_str(), gid.data());
        listing.network = hash_of({gid.data(), gid.size() / 2});
    }
    return listing;
}

} // namespace

GrowingEvd::GrowingEvd(const dat::ia& ia, std::size_t length, unsigned streams, DAT_CNO_HANDLE cno)
    : evd(ia, std::min<DAT_COUNT>(length, ia.limits().max_evd_qlen), streams, cno),
      length_(std::min<DAT_COUNT>(length, ia.limits().max_evd_qlen)), longest_(ia.limits().max_evd_qlen) {}

bool GrowingEvd::make_room(std::size_t needed) {
    if (needed > length_ && length_ < longest_) {
        const std::size_t length = std::min(std::max(needed, 2 * length_), longest_);
        resize(static_cast<DAT_COUNT>(length));
        note("resized an EVD from " + std::to_string(length_) + " to " + std::to_string(length));
        length_ = length;
    }
    return needed <= length_;
}

Adapter::Adapter(const std::string& adapter_name, std::size_t job_size)
    : name(adapter_name), ia(name), pz(ia), has_atomics(ia.attribute(DAT_IB_ATTR_FETCH_AND_ADD) == "TRUE" &&
                                                        ia.attribute(DAT_IB_ATTR_CMP_AND_SWAP) == "TRUE"),
      completes_when_placed(ia.attribute(DAT_NG_ATTR_PLACED_COMPLETION) != "FALSE"),
      shares_receives(ia.provider().srq_supported && ia.attribute(DAT_NG_ATTR_SEND_WAITS) != "FALSE"),
      is_rdma(ia.attribute(DAT_NG_ATTR_IMPLICIT_LMR) != "TRUE"), cno(ia, descriptor),
      // Every rank may call at once.
      connection_events(ia, job_size + 64, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG, cno) {
    if (!is_rdma)
        dat::check(register_memory(nullptr, DAT_NG_IMPLICIT_LENGTH, DAT_MEM_PRIV_ALL_FLAG,
                                   implicit_region.out(), &implicit_local_key, &implicit_remote_key),
                   "cannot register memory on " + name);
    listing = listing_of(*this);
    if (!is_rdma)
        dat::check(dat_ng_ia_set_key(ia.get(), listing.key.bytes.data()), "cannot give a key to " + name);
    psp = dat::psp(ia, connection_events);
    listing.qualifier = psp.qualifier();
}

DAT_RETURN Adapter::register_memory(void* base, std::uint64_t length, unsigned rights, DAT_LMR_HANDLE* lmr,
                                    DAT_LMR_CONTEXT* local_key, DAT_RMR_CONTEXT* remote_key) const {
    if (has_atomics && (rights & DAT_MEM_PRIV_REMOTE_WRITE_FLAG))
        rights |= DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
    return dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, {.for_va = base}, length, pz,
                          static_cast<DAT_MEM_PRIV_FLAGS>(rights), DAT_VA_TYPE_VA, lmr, local_key, remote_key,
                          nullptr, nullptr);
}

Adapters::Adapters(const std::string& names, std::size_t job_size) : job_size_(job_size) {
    // The launcher notices a host that dies, so an outage may last for as long as TCP itself allows.
    const char* const a_day = "86400000";
    // A tick of one rank's helper holds up all that wait for that rank: at 4 ms, 16 ranks beside computing
    // threads are ten times slower. And a rank that only waits for a core must not look like one that
    // computes.
    const long ranks_per_core =
        (opal_process_info.num_local_peers + 1L) / std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
    const DefaultVariables defaults(
        {{"DAPL_SOFT_TIMEOUT_MS", a_day},
         {"DAPL_SCM_TIMEOUT_MS", a_day},
         {"DAPL_SOFT_TICK_MS", std::to_string(std::clamp(4 * ranks_per_core, 16L, 100L))}});
    if (names.empty())
        open_useful();
    else
        open_named(names);
    if (all_.empty())
        throw std::runtime_error("found no adapter that opens; dat-info tells why");
    if (rdma_count() != 0)
        rdma_problem_.clear();
    put_in_order();
}

void Adapters::open_named(const std::string& names) {
    std::vector<std::string> list;
    for (const std::string& name : boost::split(list, names, [](char c) { return c == ','; })) {
        if (name.empty())
            continue;
        const std::string used = tools::usable_handshake(name);
        if (used != name && OPAL_PROC_MY_NAME.vpid == 0)
            opal_output(0, "btl dapl: %s", tools::handshake_notice(used).c_str());
        Listing& listing = all_.emplace_back(std::make_unique<Adapter>(used, job_size_))->listing;
        listing.is_rail |= !listing.address.is_loopback();
    }
    if (rdma_count() > most_rails)
        throw std::runtime_error("btl_dapl_ia names more than " + std::to_string(most_rails) +
                                 " RDMA adapters");
}

void Adapters::open_useful() {
    // Every device has a built-in name, while a stock dat.conf lists dozens that are absent, whose libraries
    // may complain aloud. So other names count only when the user has made the list.
    const bool users_list = std::getenv("DAT_OVERRIDE") || std::getenv("DAT_ADAPTERS");
    if (!users_list)
        consider("soft");
    for (const std::string& name : listed_names())
        if (users_list || name.starts_with("openib-") || (name.starts_with("soft-") && name != "soft-lo"))
            consider(name);
    // An interface is listed once, but each of its addresses may be the one that a peer can reach. So may an
    // address that routed networks put on the loopback interface.
    for (const HostAddress& own : users_list ? std::vector<HostAddress>() : host_addresses())
        if (!own.address.is_loopback() && !is_link_local(own.address) &&
            std::ranges::none_of(all_, [&](const auto& adapter) {
                return !adapter->is_rdma && adapter->listing.address.host() == own.address.host();
            }))
            consider("soft-" + own.address.host());
}

void Adapters::consider(const std::string& name) {
    // A port is listed under two names, of which the first that opens is used.
    const auto is_same_port = [&](const auto& other) {
        return other->is_rdma && (other->name == name + 's' || other->name + 's' == name);
    };
    if (all_.size() == most_adapters || std::ranges::any_of(all_, is_same_port))
        return;
    try {
        auto adapter = std::make_unique<Adapter>(name, job_size_);
        const Listing& listing = adapter->listing;
        if (adapter->is_rdma) {
            if (locked_memory_limit() / locked_memory_of_rail <= rdma_count())
                throw std::runtime_error(name + " needs 4 MiB of locked memory, which ulimit -l refuses");
            const dat::buffer trial(adapter->ia, adapter->pz, 64 << 10);
        }
        const auto makes_it_needless = [&](const auto& other) {
            if (adapter->is_rdma)
                return other->is_rdma && other->listing.port == listing.port;
            // A host with containers has a link-local address for each of them.
            return is_link_local(listing.address) && !other->listing.address.is_loopback();
        };
        if (std::ranges::none_of(all_, makes_it_needless) && (!adapter->is_rdma || rdma_count() < most_rails))
            all_.push_back(std::move(adapter));
    } catch (const std::runtime_error& error) {
        note("passed over " + name + ": " + error.what());
        if (name.starts_with("openib-") && rdma_problem_.empty())
            rdma_problem_ = error.what();
    }
}

void Adapters::put_in_order() {
    std::ranges::stable_sort(all_, {}, [](const auto& adapter) { return merit(*adapter); });
    for (std::size_t i = 0; i < all_.size(); ++i) {
        Adapter& adapter = *all_[i];
        adapter.index = i;
        adapter.listing.is_nearest =
            adapter.listing.is_rail && (!adapter.is_rdma || merit(adapter) == merit(*all_.front()));
        note("using " + adapter.name + " at " + adapter.listing.address.host());
    }
}

std::size_t Adapters::rdma_count() const {
    return std::ranges::count_if(all_, [](const auto& adapter) { return adapter->is_rdma; });
}

bool Adapters::leaves_atomics_to_adapter() const {
    return all_.size() == 1 && all_.front()->is_rdma && all_.front()->has_atomics;
}

std::size_t locked_memory_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    // Only the kernel knows whether a capability lifts the limit, so it is asked to lock more than that. An
    // inaccessible mapping gets no pages.
    const std::size_t size = limit.rlim_cur + (1 << 20);
    void* const trial =
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_LOCKED, -1, 0);
    if (trial == MAP_FAILED)
        return limit.rlim_cur;
    munmap(trial, size);
    return SIZE_MAX;
}

std::uint64_t this_place() {
    std::string boot;
    for_each_line("/proc/sys/kernel/random/boot_id", [&](const char* line) {
        boot = line;
        return false;
    });
    struct stat network_namespace {};
    if (boot.empty() || stat("/proc/self/ns/net", &network_namespace) != 0)
        boot = opal_process_info.nodename;
    return hash_of(boot) ^ network_namespace.st_ino;
}

} // namespace dapl::btl
