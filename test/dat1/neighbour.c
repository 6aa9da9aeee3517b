/* A library written to DAT 2.0, for a 1.2 program to link with. */
#include <dat2/udat.h>

#include "check.h"

void use_dat_2_0(char* name) {
    DAT_EVD_HANDLE async_evd = NULL;
    DAT_IA_HANDLE ia = NULL;
    DAT_PROVIDER_ATTR provider;
    FAILS(dat_ia_open("unknown", 8, &async_evd, &ia), DAT_PROVIDER_NOT_FOUND | DAT_NAME_NOT_REGISTERED);
    OK(dat_ia_open(name, 8, &async_evd, &ia));
    OK(dat_ia_query(ia, NULL, 0, NULL, DAT_PROVIDER_FIELD_ALL, &provider));
    CHECK(provider.dapl_version_major == 2 && provider.dapl_version_minor == 0);
    OK(dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG));
}
