// A provider that only opens and closes. Its instance data says how it behaves:
//   decline   adds no provider        absent    fails to open        busy   refuses a graceful close
//   related   claims to be related to any adapter                    alone  claims not to be
#include "mock_provider.hpp"

#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

#include <map>
#include <mutex>
#include <string>

extern "C" {
MockCounts mock_counts;
}

namespace {

struct Adapter {
    DAT_PROVIDER table{};
    std::string behaviour;
};

struct Ia {
    DAT_PROVIDER* table;
    Adapter* adapter;
};

std::mutex mutex;
std::map<std::string, Adapter> adapters;
thread_local const char* last_error = "";

DAT_RETURN open(char* name, DAT_COUNT, DAT_EVD_HANDLE* async_evd, DAT_IA_HANDLE* ia) {
    const std::lock_guard lock(mutex);
    Adapter& adapter = adapters.at(name);
    *async_evd = &adapter;
    if (adapter.behaviour == "absent") {
        last_error = "no such device; plug it in";
        return DAT_CLASS_ERROR | DAT_PROVIDER_NOT_FOUND | DAT_RESOURCE_DEVICE;
    }
    *ia = new Ia{&adapter.table, &adapter};
    ++mock_counts.open;
    return DAT_SUCCESS;
}

DAT_RETURN close(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags) {
    const Ia* ia = static_cast<Ia*>(handle);
    if (ia->adapter->behaviour == "busy" && flags == DAT_CLOSE_GRACEFUL_FLAG) {
        last_error = "an endpoint remains";
        return DAT_CLASS_ERROR | DAT_INVALID_STATE | DAT_INVALID_STATE_IA_IN_USE;
    }
    delete ia;
    --mock_counts.open;
    return DAT_SUCCESS;
}

/// Reports the name, the instance data, and in place of the async EVD the handle that the program holds.
DAT_RETURN query(DAT_IA_HANDLE handle, DAT_EVD_HANDLE* number, DAT_IA_ATTR_MASK, DAT_IA_ATTR* attr,
                 DAT_PROVIDER_ATTR_MASK, DAT_PROVIDER_ATTR*) {
    const Ia* ia = static_cast<Ia*>(handle);
    if (attr == nullptr) {
        last_error = "there is nowhere to put the answer";
        return DAT_CLASS_ERROR | DAT_INVALID_PARAMETER | DAT_INVALID_ARG4;
    }
    snprintf(attr->adapter_name, sizeof attr->adapter_name, "%s", ia->table->device_name);
    snprintf(attr->vendor_name, sizeof attr->vendor_name, "%s", ia->adapter->behaviour.c_str());
    return number != nullptr ? dats_get_ia_handle(handle, number) : DAT_RETURN{DAT_SUCCESS};
}

DAT_RETURN related(DAT_IA_HANDLE handle, char*, DAT_BOOLEAN* answer) {
    const std::string& behaviour = static_cast<Ia*>(handle)->adapter->behaviour;
    if (behaviour != "related" && behaviour != "alone")
        return DAT_MODEL_NOT_SUPPORTED;
    *answer = behaviour == "related" ? DAT_TRUE : DAT_FALSE;
    return DAT_SUCCESS;
}

DAT_RETURN extension(DAT_HANDLE handle, DAT_EXTENDED_OP op, va_list arguments) {
    if (op == DAT_IB_CLOSE_QUERY_OP)
        return close(handle, DAT_CLOSE_ABRUPT_FLAG);
    if (op != DAT_IB_OPEN_QUERY_OP)
        return DAT_NOT_IMPLEMENTED;
    auto* ia = va_arg(arguments, DAT_IA_HANDLE*);
    const auto mask = va_arg(arguments, DAT_IA_ATTR_MASK);
    DAT_EVD_HANDLE async_evd = nullptr;
    if (const DAT_RETURN status = open(static_cast<char*>(handle), 1, &async_evd, ia); status != DAT_SUCCESS)
        return status;
    return query(*ia, nullptr, mask, va_arg(arguments, DAT_IA_ATTR*), 0, nullptr);
}

} // namespace

extern "C" void dat_provider_init(const DAT_PROVIDER_INFO* info, const char* instance_data) {
    ++mock_counts.inits;
    if (std::string(instance_data) == "decline")
        return;
    const std::lock_guard lock(mutex);
    auto& [name, adapter] = *adapters.emplace(info->ia_name, Adapter{{}, instance_data}).first;
    adapter.table = {.device_name = name.c_str(),
                     .ia_open_func = open,
                     .ia_query_func = query,
                     .ia_close_func = close,
                     .ia_ha_related_func = related,
                     .handle_extendedop_func = extension};
    dat_registry_add_provider(&adapter.table, info);
}

extern "C" void dat_provider_fini(const DAT_PROVIDER_INFO* info) {
    ++mock_counts.finis;
    const std::lock_guard lock(mutex);
    if (dat_registry_remove_provider(&adapters.at(info->ia_name).table, info) == DAT_SUCCESS)
        adapters.erase(info->ia_name);
}

#ifdef EXPLAINS
extern "C" const char* dapl_provider_last_error() {
    return last_error;
}
#endif
