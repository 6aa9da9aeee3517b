// Open MPI's internal interfaces, not all of which declare C linkage.
#pragma once

#include <opal_config.h>

extern "C" {
#include <opal/util/proc.h>
}

#include <opal/mca/btl/base/base.h>
#include <opal/mca/btl/btl.h>
#include <opal/util/output.h>

#include <string>

namespace dapl::btl {

// Printed at btl_base_verbose 10 and above.
inline void note(const std::string& text) {
    opal_output_verbose(10, opal_btl_base_framework.framework_output, "btl dapl: %s", text.c_str());
}

} // namespace dapl::btl
