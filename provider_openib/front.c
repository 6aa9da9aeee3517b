/* A library under one of the names that existing dat.conf files use. It passes each entry on to the openib
 * provider with DAPL_FRONT, which says whose parameters the entry has. The provider's other exports, such as
 * dapl_provider_last_error, are found through this library because it depends on the provider. */
#include <dat2/udat.h>
#include <dlfcn.h>
#include <stddef.h>

/* Other providers export the same names, and a registry may have loaded one of them globally. */
static void* provider_function(const char* name) {
    void* provider = dlopen("libdaplopenib.so.2", RTLD_NOW | RTLD_NOLOAD);
    if (provider == NULL)
        return NULL;
    void* function = dlsym(provider, name);
    dlclose(provider);
    return function;
}

void dat_provider_init(const DAT_PROVIDER_INFO* info, const char* instance_data) {
    void (*init)(const DAT_PROVIDER_INFO*, const char*, const char*) =
        provider_function("dapl_provider_init_front");
    if (init != NULL)
        init(info, instance_data, DAPL_FRONT);
}

void dat_provider_fini(const DAT_PROVIDER_INFO* info) {
    void (*fini)(const DAT_PROVIDER_INFO*) = provider_function("dapl_provider_fini_front");
    if (fini != NULL)
        fini(info);
}
