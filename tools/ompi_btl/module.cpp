#include "tools/ompi_btl/module.hpp"

#include "tools/ompi_btl/network.hpp"
#include "tools/ompi_btl/registration.hpp"

#include <opal/mca/pmix/pmix.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <unistd.h>

namespace dapl::btl {
namespace {

using Module = mca_btl_base_module_t;
using Descriptor = mca_btl_base_descriptor_t;
using Callback = mca_btl_base_rdma_completion_fn_t;
using Kind = Request::Kind;

struct Transport {
    Transport(Adapter opened, const Settings& settings)
        : adapter(std::move(opened)), registrations(adapter), network(adapter, settings, module) {}

    Adapter adapter;
    RegistrationCache registrations;
    Network network;
};

// Owned from open_module() to finalize(). A program that exits without MPI_Finalize may still have threads in
// it, so no static destructor takes it down.
Transport* transport = nullptr;
mca_btl_base_module_error_cb_fn_t report_error = nullptr;
char card_key[] = "btl.dapl.card";

[[noreturn]] void end_job(const char* reason) {
    opal_output(0, "btl dapl: rank %u on %s: %s", OPAL_PROC_MY_NAME.vpid, opal_process_info.nodename, reason);
    if (report_error)
        report_error(&module, MCA_BTL_ERROR_FLAGS_FATAL, nullptr, nullptr);
    _exit(1);
}

// MPI has no way to go on after a transport error, and no exception may reach its C frames.
auto or_end_job(const auto& work) {
    try {
        return work();
    } catch (const std::exception& error) {
        end_job(error.what());
    }
}

std::optional<Card> card_of(const opal_proc_t& process) {
    int result = OPAL_SUCCESS;
    std::uint8_t* bytes = nullptr;
    std::size_t size = 0;
    OPAL_MODEX_RECV_STRING(result, card_key, &process.proc_name, &bytes, &size)
    const std::unique_ptr<std::uint8_t, void (*)(void*)> owner(bytes, std::free);
    if (result != OPAL_SUCCESS || !bytes)
        return std::nullopt;
    Card card{};
    std::memcpy(static_cast<void*>(&card), bytes, std::min(size, sizeof card));
    return card;
}

// Why the two cannot talk, or null.
const char* obstacle(const Card& ours, const Card& theirs, bool same_host) {
    if (theirs.version != ours.version)
        return "it runs another version of this transport";
    if (theirs.max_send_size != ours.max_send_size)
        return "its btl_dapl_max_send_size differs";
    if (std::memcmp(theirs.provider, ours.provider, sizeof ours.provider) != 0)
        return "it has another kind of adapter; name one with btl_dapl_ia";
    if (!same_host && (is_loopback(ours.address) || is_loopback(theirs.address)))
        return "it is on another host and the adapter is on loopback; set btl_dapl_ia to soft-<interface>";
    return nullptr;
}

int add_procs(Module*, std::size_t count, opal_proc_t** processes, Peer** peers, opal_bitmap_t* reachable) {
    return or_end_job([&] {
        for (std::size_t i = 0; i < count; ++i) {
            const opal_proc_t& process = *processes[i];
            const bool self = &process == opal_proc_local_get();
            const Card& ours = transport->network.card();
            const std::optional<Card> card = self ? ours : card_of(process);
            peers[i] = nullptr;
            if (!card)
                continue;
            if (const char* reason =
                    obstacle(ours, *card, self || OPAL_PROC_ON_LOCAL_NODE(process.proc_flags))) {
                static std::once_flag once;
                std::call_once(once, opal_output, 0, "btl dapl: rank %u cannot reach rank %u: %s",
                               OPAL_PROC_MY_NAME.vpid, process.proc_name.vpid, reason);
                continue;
            }
            peers[i] = &transport->network.introduce(process.proc_name, *card);
            if (reachable)
                opal_bitmap_set_bit(reachable, static_cast<int>(i));
        }
        return OPAL_SUCCESS;
    });
}

// The peer may still be using the connection, which lasts until one of the two finalizes.
int del_procs(Module*, std::size_t, opal_proc_t**, Peer**) {
    return OPAL_SUCCESS;
}

int finalize(Module*) {
    return or_end_job([] {
        if (const std::unique_ptr<Transport> closing{std::exchange(transport, nullptr)})
            closing->network.say_goodbye();
        return OPAL_SUCCESS;
    });
}

int register_error(Module*, mca_btl_base_module_error_cb_fn_t callback) {
    report_error = callback;
    return OPAL_SUCCESS;
}

Descriptor* allocate(Module*, Peer* peer, std::uint8_t, std::size_t size, std::uint32_t flags) {
    Request* request = or_end_job([&] { return transport->network.allocate(*peer, size, flags); });
    return request ? &request->descriptor : nullptr;
}

int release(Module*, Descriptor* descriptor) {
    transport->network.release(Request::of(descriptor));
    return OPAL_SUCCESS;
}

Descriptor* prepare_source(Module*, Peer* peer, opal_convertor_t* convertor, std::uint8_t order,
                           std::size_t reserve, std::size_t* size, std::uint32_t flags) {
    const std::size_t wanted = std::min(*size, module.btl_max_send_size - reserve);
    Descriptor* descriptor = allocate(&module, peer, order, reserve + wanted, flags);
    if (descriptor) {
        Request& request = Request::of(descriptor);
        *size = or_end_job([&] { return pack(*convertor, request.bytes() + reserve, wanted); });
        request.segment.seg_len = reserve + *size;
    }
    return descriptor;
}

int send(Module*, Peer* peer, Descriptor* descriptor, mca_btl_base_tag_t tag) {
    constexpr int already_sent = 1;
    return or_end_job([&] { return transport->network.send(*peer, Request::of(descriptor), tag); })
               ? already_sent
               : 0;
}

int send_inline(Module*, Peer* peer, opal_convertor_t* convertor, void* header, std::size_t header_size,
                std::size_t payload_size, std::uint8_t order, std::uint32_t flags, mca_btl_base_tag_t tag,
                Descriptor** fallback) {
    if (or_end_job([&] {
            return transport->network.send_now(*peer, header, header_size, convertor, payload_size, tag);
        }))
        return OPAL_SUCCESS;
    if (fallback)
        *fallback = allocate(&module, peer, order, header_size + payload_size, flags);
    return OPAL_ERR_OUT_OF_RESOURCE;
}

int start(Kind kind, Peer* peer, void* local_address, std::uint64_t remote_address, const Keys* remote_keys,
          std::size_t size, Request::OneSided operation) {
    // Open MPI registers nothing for an empty transfer.
    const auto length = static_cast<DAT_SEG_LENGTH>(size);
    const DAT_LMR_TRIPLET local{reinterpret_cast<std::uintptr_t>(local_address), length,
                                operation.local_handle ? operation.local_handle->local_key : 0};
    operation.remote = {remote_address, length, remote_keys ? remote_keys->remote_key : 0};
    return or_end_job([&] { return transport->network.start(*peer, kind, local, operation); })
               ? OPAL_SUCCESS
               : OPAL_ERR_OUT_OF_RESOURCE;
}

template <Kind kind>
int transfer(Module*, Peer* peer, void* local_address, std::uint64_t remote_address, Keys* local_keys,
             Keys* remote_keys, std::size_t size, int, int, Callback callback, void* context, void* data) {
    if (size > (kind == Kind::put ? module.btl_put_limit : module.btl_get_limit))
        return OPAL_ERR_NOT_AVAILABLE;
    return start(kind, peer, local_address, remote_address, remote_keys, size,
                 {{}, 0, 0, local_keys, callback, context, data});
}

// DAT's atomics work on aligned 64-bit integers. Open MPI does the rest under a lock, as it does for a window
// that it has mapped into this process, which it offers here without keys.
bool is_native_atomic(std::uint64_t remote_address, const Keys* remote_keys, int flags) {
    return remote_keys && flags == 0 && remote_address % sizeof(std::uint64_t) == 0;
}

int fetch_and_operate(Module*, Peer* peer, void* result, std::uint64_t remote_address, Keys* local_keys,
                      Keys* remote_keys, mca_btl_base_atomic_op_t operation, std::uint64_t operand, int flags,
                      int, Callback callback, void* context, void* data) {
    if (operation != MCA_BTL_ATOMIC_ADD || !is_native_atomic(remote_address, remote_keys, flags))
        return OPAL_ERR_NOT_SUPPORTED;
    return start(Kind::fetch_and_add, peer, result, remote_address, remote_keys, sizeof operand,
                 {{}, operand, 0, local_keys, callback, context, data});
}

int compare_and_swap(Module*, Peer* peer, void* result, std::uint64_t remote_address, Keys* local_keys,
                     Keys* remote_keys, std::uint64_t expected, std::uint64_t value, int flags, int,
                     Callback callback, void* context, void* data) {
    if (!is_native_atomic(remote_address, remote_keys, flags))
        return OPAL_ERR_NOT_SUPPORTED;
    return start(Kind::compare_and_swap, peer, result, remote_address, remote_keys, sizeof value,
                 {{}, value, expected, local_keys, callback, context, data});
}

Keys* register_memory(Module*, Peer*, void* base, std::size_t size, std::uint32_t access) {
    return transport->registrations.acquire(base, size, access);
}

int deregister_memory(Module*, Keys* keys) {
    transport->registrations.release(keys);
    return OPAL_SUCCESS;
}

} // namespace

mca_btl_base_module_t module{
    .btl_eager_limit = 64 << 10,
    .btl_rndv_eager_limit = 12 << 10,
    .btl_max_send_size = 64 << 10,
    .btl_rdma_pipeline_send_length = 1 << 20,
    .btl_rdma_pipeline_frag_size = 1 << 30,
    .btl_min_rdma_pipeline_size = 0,
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_DEFAULT,
    .btl_latency = 2,
    .btl_bandwidth = 40'000,
    .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_FOPS,
    .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_CSWAP,
    .btl_registration_handle_size = sizeof(Keys),
    .btl_get_limit = 1 << 30,
    .btl_put_limit = 1 << 30,
    .btl_add_procs = add_procs,
    .btl_del_procs = del_procs,
    .btl_finalize = finalize,
    .btl_alloc = allocate,
    .btl_free = release,
    .btl_prepare_src = prepare_source,
    .btl_send = send,
    .btl_sendi = send_inline,
    .btl_put = transfer<Kind::put>,
    .btl_get = transfer<Kind::get>,
    .btl_dump = mca_btl_base_dump,
    .btl_atomic_fop = fetch_and_operate,
    .btl_atomic_cswap = compare_and_swap,
    .btl_register_mem = register_memory,
    .btl_deregister_mem = deregister_memory,
    .btl_register_error = register_error,
};

void open_module(Adapter adapter, const Settings& settings) {
    const std::size_t largest = adapter.limits.max_rdma_size;
    for (std::size_t* limit :
         {&module.btl_get_limit, &module.btl_put_limit, &module.btl_rdma_pipeline_frag_size})
        *limit = std::min(*limit, largest);
    if (!adapter.has_atomics) {
        module.btl_flags &= ~MCA_BTL_FLAGS_ATOMIC_FOPS;
        module.btl_atomic_flags = 0;
    }
    note("using " + adapter.name + " at " + adapter.address.host());
    auto opened = std::make_unique<Transport>(std::move(adapter), settings);
    Card card = opened->network.card();
    int result = OPAL_SUCCESS;
    OPAL_MODEX_SEND_STRING(result, OPAL_PMIX_GLOBAL, card_key, &card, sizeof card)
    if (result != OPAL_SUCCESS)
        throw std::runtime_error("cannot publish the adapter's address");
    transport = opened.release();
}

int progress_module() {
    return transport ? or_end_job([] { return transport->network.progress(); }) : 0;
}

} // namespace dapl::btl
