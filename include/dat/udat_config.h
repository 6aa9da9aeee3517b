/* Selects DAT 1.2 in the headers that the two versions share, which are in dat2/. */
#ifndef _UDAT_CONFIG_H_
#define _UDAT_CONFIG_H_

#define DAT_VERSION_MAJOR 1
#define DAT_VERSION_MINOR 2

/* Define as DAT_TRUE to make dat_ia_open refuse `nonthreadsafe` entries of dat.conf. */
#ifndef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE
#endif

#elif DAT_VERSION_MAJOR != 1
#error "A source file can include dat/udat.h or dat2/udat.h, not both"
#endif
