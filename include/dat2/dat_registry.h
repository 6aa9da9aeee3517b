/* For providers: how the registry loads them, and how they announce themselves. */
#ifndef _DAT_REGISTRY_H_
#define _DAT_REGISTRY_H_

#include "udat_redirection.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A provider library exports these two. The registry calls the first before a name is opened, with the
 * instance data of its dat.conf entry; it must add a provider for that name, or on failure add none.
 * The registry calls the second after the name's last close, and it must remove that provider. */
#define DAT_PROVIDER_INIT_FUNC_NAME dat_provider_init
#define DAT_PROVIDER_FINI_FUNC_NAME dat_provider_fini
#define DAT_PROVIDER_INIT_FUNC_STR "dat_provider_init"
#define DAT_PROVIDER_FINI_FUNC_STR "dat_provider_fini"
typedef void (*DAT_PROVIDER_INIT_FUNC)(const DAT_PROVIDER_INFO* info, const char* instance_data);
typedef void (*DAT_PROVIDER_FINI_FUNC)(const DAT_PROVIDER_INFO* info);

/* Makes `provider` serve the name in `info`, or gives DAT_PROVIDER_ALREADY_REGISTERED. */
DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER* provider, const DAT_PROVIDER_INFO* info);

/* Undoes that. DAT_PROVIDER_IN_USE while the name is open; DAT_INVALID_PARAMETER if it was never added. */
DAT_RETURN dat_registry_remove_provider(const DAT_PROVIDER* provider, const DAT_PROVIDER_INFO* info);

/* A program knows an IA by a small number, its provider by a pointer. Given either, this finds the other. */
DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE* other);

#if DAT_VERSION_MAJOR >= 2
typedef enum dat_ha_relationship {
    DAT_HA_FALSE,
    DAT_HA_TRUE,
    DAT_HA_UNKNOWN,     /* neither provider can say */
    DAT_HA_CONFLICTING, /* the two disagree */
    DAT_HA_EXTENSION_BASE
} DAT_HA_RELATIONSHIP;

/* Opens two adapters and asks each whether it shares hardware with the other for high availability. */
DAT_RETURN dat_registry_providers_related(DAT_NAME_PTR first, DAT_NAME_PTR second,
                                          DAT_HA_RELATIONSHIP* relationship);
#endif

#ifdef __cplusplus
}
#endif

#endif
