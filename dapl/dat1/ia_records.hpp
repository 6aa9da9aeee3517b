// What must be remembered about each open IA to serve DAT 1.2. Any thread may call; std::bad_alloc may be
// thrown.
#pragma once

#include "dapl/dat1/types.hpp"

namespace dapl::dat1 {

// A bind in 1.2 names its LMR by key alone, and in 2.0 by handle.
void remember_lmr(DAT_IA_HANDLE ia, DAT_LMR_CONTEXT key, DAT_LMR_HANDLE lmr);
void forget_lmr(DAT_IA_HANDLE ia, DAT_LMR_CONTEXT key, DAT_LMR_HANDLE lmr);
DAT_LMR_HANDLE find_lmr(DAT_IA_HANDLE ia, DAT_LMR_CONTEXT key);

/// Points `attr` at a list, which lasts as long as the IA, without the attributes that offer 2.0's
/// extensions.
void hide_extensions(DAT_IA_HANDLE ia, v1::DAT_PROVIDER_ATTR& attr);

void forget_ia(DAT_IA_HANDLE ia);

} // namespace dapl::dat1
