/* Uses a registry as MPI libraries do: loaded privately, and unloaded while adapters are open.
 *
 *   plugin_host LIBRARY ADAPTER...      prints each open's result in hexadecimal */
#define _GNU_SOURCE
#include <dat2/dat_registry.h>

#include <dlfcn.h>

int main(int argc, char** argv) {
    void* registry = argc > 1 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    if (registry == NULL) {
        fprintf(stderr, "cannot load the registry: %s\n", argc > 1 ? dlerror() : "none is named");
        return 2;
    }
    const DAT_IA_OPENV_FUNC open = (DAT_IA_OPENV_FUNC)dlsym(registry, "dat_ia_openv");
    const DAT_UINT32 major =
        dlsym(registry, "dat_ia_openv") == dlvsym(registry, "dat_ia_openv", "DAT_1.2") ? 1 : 2;
    for (int i = 2; i < argc; ++i) {
        DAT_EVD_HANDLE async_evd = NULL;
        DAT_IA_HANDLE ia = NULL;
        printf("%s %x\n", argv[i], open(argv[i], 8, &async_evd, &ia, major, major == 1 ? 2 : 0, DAT_FALSE));
    }
    return dlclose(registry);
}
