// The soft adapter: its name, its limits and its protection domains.
#include "dapl/support/environment.hpp"
#include "dapl/support/log.hpp"
#include "provider_soft/cm/connection.hpp"
#include "provider_soft/memory/region.hpp"
#include "provider_soft/rc/reliable_qp.hpp"
#include "provider_soft/ud/datagram_qp.hpp"

namespace dapl::soft {
namespace {

using transport::Address;
using transport::Error;
using transport::Fault;

constexpr std::string_view prefix = "soft-";
constexpr const char* congestion_attribute = "DAT_IB_CONGESTION_CONTROL";

LinkChoice link_choice() {
    const std::string name = env_text("DAPL_SOFT_LINK").value_or("auto");
    for (const auto& [known, choice] :
         {std::pair("auto", LinkChoice::automatic), std::pair("shm", LinkChoice::shm),
          std::pair("shm-copy", LinkChoice::shm_copy), std::pair("tcp", LinkChoice::tcp)})
        if (name == known)
            return choice;
    const std::string complaint = concat("DAPL_SOFT_LINK=", name, " is none of auto, shm, shm-copy and tcp");
    notice_once(complaint);
    throw Error(Fault::bad_argument, complaint);
}

/// The first word of the entry's parameters, or else what follows "soft-" in the name.
Address address_of(const transport::AdapterSpec& spec) {
    const std::size_t start = spec.parameters.find_first_not_of(" \t");
    std::string where = "127.0.0.1";
    if (start != std::string::npos)
        where = spec.parameters.substr(start, spec.parameters.find_first_of(" \t", start) - start);
    else if (spec.name.starts_with(prefix))
        where = spec.name.substr(prefix.size());
    return transport::find_local_address(where).address;
}

transport::DeviceInfo describe(const Address& address) {
    // As on RoCE, the GID is the IP address, and an IPv4 one is mapped.
    std::array<std::uint8_t, 16> gid{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};
    std::ranges::copy_backward(address.host(), gid.end());

    // Memory and descriptors are the only real limits on the numbers of objects.
    constexpr int many = 1 << 20;
    transport::DeviceInfo info{address, "soft", "dapl-ng", "SOFT"};
    info.firmware_major = wire_version;
    info.node_guid = colon_hex(&gid[8], 8);
    info.gid = colon_hex(gid.data(), gid.size());
    info.mtu = datagram_mtu;
    info.max_qps = info.max_cqs = info.max_pds = info.max_regions = info.max_windows = info.max_srqs = many;
    info.max_send_depth = info.max_receive_depth = info.max_srq_depth = 1 << 16;
    info.max_cq_depth = many;
    info.max_segments = info.max_read_segments = info.max_srq_segments = max_segments;
    info.exact_flush = info.places_tail_last = info.orders_writes = true;
    info.max_reads_in = info.max_reads_out = max_responses;
    info.max_private_data = max_private_data;
    info.max_region_size = std::numeric_limits<std::uint64_t>::max();
    info.max_message_size = std::numeric_limits<std::uint32_t>::max();
    info.pd_windows = info.qp_windows = info.atomics = info.immediate_data = info.datagrams = true;
    info.native_cq_resize = info.implicit_regions = true;
    info.attributes = {{congestion_attribute, "NONE"}};
    return info;
}

Settings settings_for(const transport::AdapterSpec& spec) {
    const std::uint64_t silence_ms = env_number("DAPL_SOFT_TIMEOUT_MS", 100, 86'400'000)
                                         .value_or(transport::default_silence_limit.count());
    return {address_of(spec), link_choice(), std::chrono::milliseconds(silence_ms)};
}

/// What the domains of an adapter have in common.
struct Resources {
    explicit Resources(const Settings& settings)
        : adapter(settings),
          progress(adapter.segment.layout().ready,
                   std::chrono::milliseconds(
                       env_number("DAPL_SOFT_TICK_MS", 1, 1000).value_or(tunable::tick.count())),
                   std::min<Clock::duration>(tunable::watchdog_period, settings.silence_limit / 4)) {}

    Adapter adapter;
    KeyTable keys;
    SharedRegion::Numbers shared_regions{0};
    std::uint32_t last_qp_number = random_word();
    Progress progress;
    Unmapping unmapping{keys, progress.queue_pairs()};
};

class Domain final : public transport::Pd {
public:
    explicit Domain(Resources& resources) : resources_(resources) {}

    std::unique_ptr<transport::Region> register_memory(void* address, std::uint64_t length,
                                                       std::uint32_t access) override {
        resources_.adapter.seccomp.review();
        const bool implicit = address == nullptr && length == transport::implicit_length;
        if (implicit)
            return make_region(address, length, access);
        if (is_accessible(address, length, access))
            return make_region(address, length, access, nullptr, nullptr, resources_.unmapping.watcher());
        return make_region(address, length, access, nullptr,
                           GpuDomain::create(this, address, length, access));
    }

    transport::Allocation allocate_memory(std::uint64_t length, std::uint32_t access) override {
        resources_.adapter.seccomp.review();
        std::unique_ptr<SharedRegion> memory;
        try {
            if (resources_.adapter.segment.fd() >= 0)
                memory = SharedRegion::create(resources_.shared_regions, length);
        } catch (const Error& error) {
            provider_log()(Topic::warning, "an allocated region is not shared: ", error.what());
        }
        if (!memory)
            return {};
        void* address = memory->address();
        return {make_region(address, length, access, std::move(memory)), address};
    }

    std::unique_ptr<transport::Region> register_dmabuf(int /*fd*/, std::uint64_t /*offset*/,
                                                       std::uint64_t /*length*/, std::uint64_t /*iova*/,
                                                       std::uint32_t /*access*/) override {
        throw Error(Fault::unsupported,
                    "the soft provider cannot reach a dma-buf; give dat_lmr_create the CUDA device "
                    "pointer, or use an openib adapter");
    }

    std::unique_ptr<transport::Window> create_window(transport::WindowScope scope) override {
        return std::make_unique<MemoryWindow>(resources_.keys, resources_.progress.queue_pairs(), this,
                                              scope);
    }

    std::unique_ptr<transport::Srq> create_srq(int /*depth*/, int /*segments*/,
                                               transport::SrqEvents& events) override {
        return std::make_unique<SharedReceiveQueue>(resources_.progress, events);
    }

    std::unique_ptr<transport::Qp> create_qp(const transport::QpConfig& config,
                                             transport::QpEvents& events) override {
        std::optional<trust::Key> peer_key;
        for (const transport::Attribute& attribute : config.attributes) {
            if (attribute.name == congestion_attribute && attribute.value != "NONE")
                throw Error(Fault::unsupported, "the soft provider offers no choice of congestion control");
            if (attribute.name == "DAT_IB_PEER_KEY" && !(peer_key = trust::Key::from_hex(attribute.value)))
                throw Error(Fault::bad_argument, "DAT_IB_PEER_KEY must be 64 hexadecimal digits");
        }
        // Later endpoints leave the review to their handshake, which has to wait anyway.
        if (!resources_.progress.has_started())
            resources_.adapter.seccomp.review();
        resources_.progress.start();
        if (++resources_.last_qp_number == 0)
            ++resources_.last_qp_number;
        const QpContext context{resources_.progress, resources_.adapter.statistics, resources_.keys, this,
                                resources_.last_qp_number};
        std::unique_ptr<QueuePair> qp;
        if (config.datagram)
            qp = std::make_unique<DatagramQp>(context, config, resources_.adapter.settings.address, routes_);
        else
            qp = std::make_unique<ReliableQp>(context, config, events);
        qp->peer_key = peer_key;
        return qp;
    }

private:
    std::unique_ptr<transport::Region> make_region(void* address, std::uint64_t length, std::uint32_t access,
                                                   std::unique_ptr<SharedRegion> memory = nullptr,
                                                   std::unique_ptr<GpuDomain> gpu = nullptr,
                                                   UnmapWatcher* watcher = nullptr) {
        const Permission permission{.access = access,
                                    .base = reinterpret_cast<std::uintptr_t>(address),
                                    .length = length,
                                    .domain = this};
        return std::make_unique<MemoryRegion>(resources_.keys, resources_.progress.queue_pairs(), permission,
                                              std::move(memory), std::move(gpu), watcher);
    }

    Resources& resources_;
    Routes routes_;
};

class Device final : public transport::Device {
public:
    explicit Device(const Settings& settings) : resources_(settings), info_(describe(settings.address)) {}

    [[nodiscard]] const transport::DeviceInfo& info() const override { return info_; }
    [[nodiscard]] const transport::LinkStatistics* statistics() const override {
        return &resources_.adapter.statistics;
    }

    std::unique_ptr<transport::Pd> create_pd() override { return std::make_unique<Domain>(resources_); }

    std::unique_ptr<transport::Cq> create_cq(int /*length*/, SpinLock& /*lock*/) override {
        return std::make_unique<CompletionQueue>(resources_.progress);
    }

    bool set_key(std::span<const std::uint8_t, 32> bytes) override {
        trust::Key key{};
        std::ranges::copy(bytes, key.bytes.begin());
        resources_.adapter.identity.keyring.set(key);
        return true;
    }

    std::unique_ptr<transport::Listener> listen(std::uint64_t qualifier,
                                                transport::ListenerEvents& events) override {
        return soft::listen(resources_.adapter, qualifier, events);
    }

    std::unique_ptr<transport::Connection> connect(transport::Qp& qp, const Address& remote,
                                                   std::uint64_t qualifier, transport::PrivateData data,
                                                   transport::ConnectionEvents& events) override {
        return soft::connect(resources_.adapter, qp, remote, qualifier, data, events);
    }

private:
    Resources resources_;
    transport::DeviceInfo info_;
};

} // namespace
} // namespace dapl::soft

namespace dapl::transport {

std::unique_ptr<Device> open_device(const AdapterSpec& spec, DeviceEvents& /*events*/) {
    return std::make_unique<soft::Device>(soft::settings_for(spec));
}

std::vector<std::string> built_in_adapters() {
    std::vector<std::string> names;
    for (const std::string& interface : interface_names())
        names.push_back(concat(soft::prefix, interface));
    // The loopback interface comes early if it has the host's own address, but `soft` is never on that.
    const bool loopback_is_last = !names.empty() && names.back() == "soft-lo";
    names.insert(loopback_is_last ? names.end() - 1 : names.end(), "soft");
    return names;
}

} // namespace dapl::transport
