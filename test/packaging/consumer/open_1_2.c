/* The least that a DAT 1.2 program can do. */
#include <dat/udat.h>

int main(void) {
    DAT_EVD_HANDLE async_evd = DAT_HANDLE_NULL;
    DAT_IA_HANDLE ia = DAT_HANDLE_NULL;
    if (dat_ia_open("soft", 8, &async_evd, &ia) != DAT_SUCCESS)
        return 1;
    return dat_ia_close(ia, DAT_CLOSE_GRACEFUL_FLAG) != DAT_SUCCESS;
}
