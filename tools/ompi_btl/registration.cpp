#include "tools/ompi_btl/registration.hpp"

#include <dat2/dat_ib_extensions.h>
#include <opal/mca/rcache/base/base.h>

#include <cstddef>
#include <stdexcept>

namespace dapl::btl {
namespace {

// The cache allocates these and constructs only the first member.
struct Registration {
    mca_rcache_base_registration_t entry;
    DAT_LMR_HANDLE lmr;
    Keys keys;
};

// No more than was asked for: a send buffer may be mapped read-only.
DAT_MEM_PRIV_FLAGS rights_for(int access, const Adapter& adapter) {
    unsigned rights = DAT_MEM_PRIV_LOCAL_READ_FLAG;
    if (access & ~MCA_RCACHE_ACCESS_REMOTE_READ)
        rights |= DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
    if (access & MCA_RCACHE_ACCESS_REMOTE_READ)
        rights |= DAT_MEM_PRIV_REMOTE_READ_FLAG;
    if (access & MCA_RCACHE_ACCESS_REMOTE_WRITE)
        rights |= DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
    if ((access & MCA_RCACHE_ACCESS_REMOTE_ATOMIC) && adapter.has_atomics)
        rights |= DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
    return static_cast<DAT_MEM_PRIV_FLAGS>(rights);
}

int register_memory(void* context, void* base, std::size_t size, mca_rcache_base_registration_t* entry) {
    const auto& adapter = *static_cast<const Adapter*>(context);
    auto& registration = *reinterpret_cast<Registration*>(entry);
    const DAT_RETURN result =
        dat_lmr_create(adapter.ia.get(), DAT_MEM_TYPE_VIRTUAL, {.for_va = base}, size, adapter.pz.get(),
                       rights_for(entry->access_flags, adapter), DAT_VA_TYPE_VA, &registration.lmr,
                       &registration.keys.local_key, &registration.keys.remote_key, nullptr, nullptr);
    if (result == DAT_SUCCESS)
        return OPAL_SUCCESS;
    // On this code the cache evicts an unused registration and tries again.
    return DAT_GET_TYPE(result) == DAT_INSUFFICIENT_RESOURCES ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
}

int deregister_memory(void*, mca_rcache_base_registration_t* entry) {
    return dat_lmr_free(reinterpret_cast<Registration*>(entry)->lmr) == DAT_SUCCESS ? OPAL_SUCCESS
                                                                                    : OPAL_ERROR;
}

} // namespace

RegistrationCache::RegistrationCache(const Adapter& adapter) {
    static char name[] = "dapl";
    mca_rcache_base_resources_t resources{name, const_cast<Adapter*>(&adapter), sizeof(Registration),
                                          register_memory, deregister_memory};
    cache_ = mca_rcache_base_module_create("grdma", nullptr, &resources);
    if (!cache_)
        throw std::runtime_error("Open MPI's registration cache, rcache grdma, is not available");
}

RegistrationCache::~RegistrationCache() {
    mca_rcache_base_module_destroy(cache_);
}

Keys* RegistrationCache::acquire(void* base, std::size_t size, std::uint32_t access) {
    mca_rcache_base_registration_t* entry = nullptr;
    const auto wanted = static_cast<std::int32_t>(access & MCA_BTL_REG_FLAG_ACCESS_ANY);
    if (cache_->rcache_register(cache_, base, size, 0, wanted, &entry) != OPAL_SUCCESS)
        return nullptr;
    return &reinterpret_cast<Registration*>(entry)->keys;
}

void RegistrationCache::release(Keys* keys) {
    char* const registration = reinterpret_cast<char*>(keys) - offsetof(Registration, keys);
    cache_->rcache_deregister(cache_, reinterpret_cast<mca_rcache_base_registration_t*>(registration));
}

} // namespace dapl::btl
