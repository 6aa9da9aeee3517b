// The public declarations, made visible in a library whose symbols are otherwise hidden.
#pragma once

#pragma GCC visibility push(default)
#include <dat2/dat_ng.h>
#include <dat2/dat_registry.h>
#pragma GCC visibility pop

namespace dapl::registry {

constexpr DAT_RETURN error(DAT_RETURN_TYPE type, DAT_RETURN_SUBTYPE subtype = DAT_NO_SUBTYPE) {
    return DAT_CLASS_ERROR | static_cast<DAT_RETURN>(type) | static_cast<DAT_RETURN>(subtype);
}

} // namespace dapl::registry
