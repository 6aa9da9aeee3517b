// The program's own memory, registered through Open MPI's cache.
#pragma once

#include "tools/ompi_btl/adapter.hpp"
#include "tools/ompi_btl/open_mpi.hpp"

// Open MPI leaves this type to each transport, and copies it to peers.
struct mca_btl_base_registration_handle_t {
    DAT_RMR_CONTEXT remote_key;
    DAT_LMR_CONTEXT local_key;
};

namespace dapl::btl {

using Keys = mca_btl_base_registration_handle_t;

class RegistrationCache {
public:
    explicit RegistrationCache(const Adapter& adapter);
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    ~RegistrationCache();

    // Null if the memory cannot be registered; Open MPI then copies it through sends.
    Keys* acquire(void* base, std::size_t size, std::uint32_t access);
    void release(Keys* keys);

private:
    mca_rcache_base_module_t* cache_;
};

} // namespace dapl::btl
