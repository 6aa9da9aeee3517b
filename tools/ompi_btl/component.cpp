// What Open MPI loads: the MCA parameters, and the start of the module.
#include "tools/ompi_btl/module.hpp"

#include <opal/mca/pmix/pmix.h>

#include <cstdio>
#include <unistd.h>

extern "C" [[gnu::visibility("default")]] mca_btl_base_component_t mca_btl_dapl_component;

namespace dapl::btl {
namespace {

char* adapter_name = nullptr;
unsigned send_depth = 64;
unsigned receive_buffers = 128;

int register_parameters() {
    mca_base_component_t* const component = &mca_btl_dapl_component.btl_version;
    const auto add = [component](const char* name, mca_base_var_type_t type, void* storage,
                                 mca_base_var_info_lvl_t level, const char* help) {
        mca_base_component_var_register(component, name, help, type, nullptr, 0, mca_base_var_flag_t{}, level,
                                        MCA_BASE_VAR_SCOPE_READONLY, storage);
    };
    adapter_name = nullptr;
    add("ia", MCA_BASE_VAR_TYPE_STRING, &adapter_name, OPAL_INFO_LVL_1,
        "DAT adapter to use, as dat-info lists it. The default is the first RDMA adapter that opens, or else "
        "soft on one host and the first soft-<interface> on several");
    add("send_depth", MCA_BASE_VAR_TYPE_UNSIGNED_INT, &send_depth, OPAL_INFO_LVL_4,
        "Sends and one-sided operations in flight to each peer");
    add("receive_buffers", MCA_BASE_VAR_TYPE_UNSIGNED_INT, &receive_buffers, OPAL_INFO_LVL_4,
        "Receive buffers shared by all peers, each of btl_dapl_max_send_size bytes");
    module.btl_component = &mca_btl_dapl_component;
    return mca_btl_base_param_register(component, &module);
}

std::uint32_t job_size() {
    opal_process_name_t job{OPAL_PROC_MY_NAME.jobid, OPAL_VPID_WILDCARD};
    opal_value_t* value = nullptr;
    if (opal_pmix.get(&job, OPAL_PMIX_JOB_SIZE, nullptr, &value) != OPAL_SUCCESS || !value)
        throw std::runtime_error("the launcher does not tell the size of the job");
    const std::uint32_t size = value->data.uint32;
    OBJ_RELEASE(value);
    return size;
}

std::uint32_t within(const char* parameter, std::size_t value, std::size_t low, std::size_t high) {
    if (value < low || value > high)
        throw std::runtime_error("btl_dapl_" + std::string(parameter) + " is " + std::to_string(value) +
                                 ", and must be from " + std::to_string(low) + " to " + std::to_string(high));
    return value;
}

void start() {
    const std::uint32_t ranks = job_size();
    const bool one_host = ranks == static_cast<std::uint32_t>(opal_process_info.num_local_peers) + 1;
    Adapter adapter = adapter_name && *adapter_name ? Adapter(adapter_name) : Adapter::choose(one_host);
    const DAT_IA_ATTR& limits = adapter.limits;
    mca_btl_base_param_verify(&module);
    within("max_send_size", module.btl_max_send_size, 256,
           std::min<std::size_t>(limits.max_message_size - tag_size, 16 << 20));
    module.btl_eager_limit = std::min(module.btl_eager_limit, module.btl_max_send_size);
    within("eager_limit", module.btl_eager_limit, 256, module.btl_max_send_size);
    module.btl_rndv_eager_limit = std::min(module.btl_rndv_eager_limit, module.btl_eager_limit);
    const Settings settings{.send_depth = within("send_depth", send_depth, 1, limits.max_dto_per_ep),
                            .receive_buffers =
                                within("receive_buffers", receive_buffers, 4, limits.max_recv_per_srq),
                            .max_send_size = static_cast<std::uint32_t>(module.btl_max_send_size),
                            .job_size = ranks};
    open_module(std::move(adapter), settings);
}

// Going on without a transport would bury the cause under Open MPI's reports of unreachable peers. The ranks
// of a host nearly always fail alike, so all but the first wait to be ended along with it, and speak only if
// not.
[[noreturn]] void refuse_to_start(const char* reason) {
    if (opal_process_info.my_local_rank > 0)
        sleep(20);
    std::fprintf(stderr, "btl dapl: on %s: %s\n", opal_process_info.nodename, reason);
    _exit(1);
}

mca_btl_base_module_t** initialise(int* count, bool, bool) {
    try {
        start();
    } catch (const std::exception& error) {
        refuse_to_start(error.what());
    }
    // Open MPI frees the list.
    auto** modules = static_cast<mca_btl_base_module_t**>(std::malloc(sizeof(void*)));
    if (!modules)
        refuse_to_start("out of memory");
    modules[0] = &module;
    *count = 1;
    return modules;
}

} // namespace
} // namespace dapl::btl

mca_btl_base_component_t mca_btl_dapl_component{
    .btl_version = {MCA_BASE_VERSION_MAJOR, MCA_BASE_VERSION_MINOR, MCA_BASE_VERSION_RELEASE, "opal",
                    OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION, "btl", 3, 1, 0, "dapl",
                    OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION, nullptr, nullptr, nullptr,
                    dapl::btl::register_parameters},
    .btl_init = dapl::btl::initialise,
    .btl_progress = dapl::btl::progress_module,
};
