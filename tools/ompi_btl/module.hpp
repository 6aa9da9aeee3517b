// The BTL module: Open MPI's calls, passed on to the one open adapter.
#pragma once

#include "tools/ompi_btl/connections.hpp"

namespace dapl::btl {

// Its sizes and flags are MCA parameters, and must be final before open_module().
extern mca_btl_base_module_t module;

// Listens on the adapter and publishes its address.
void open_module(Adapter adapter, const Settings& settings);
int progress_module();

} // namespace dapl::btl
