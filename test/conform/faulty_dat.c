/* Preloaded over libdat2, it makes one call crash, one hang, one exit and one give a wrong answer. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

unsigned dat_pz_query(void) {
    fputs("last <words> & \"more\" \033[0m\n", stderr);
    return (unsigned)raise(SIGABRT);
}

unsigned dat_evd_resize(void) {
    for (;;)
        pause();
}

unsigned dat_cr_handoff(void) {
    _exit(0);
}

unsigned dat_lmr_sync_rdma_read(void) {
    return 0;
}
