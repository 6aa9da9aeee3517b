/* The version of DAT that a program asks for. The other headers in this folder also serve DAT 1.2
 * (dat/udat.h), and test DAT_VERSION_MAJOR where the two versions differ. */
#ifndef _UDAT_CONFIG_H_
#define _UDAT_CONFIG_H_

#define DAT_VERSION_MAJOR 2
#define DAT_VERSION_MINOR 0

/* Define as DAT_TRUE to make dat_ia_open refuse `nonthreadsafe` entries of dat.conf. */
#ifndef DAT_THREADSAFE
#define DAT_THREADSAFE DAT_FALSE
#endif

#ifndef DAT_EXTENSIONS
#define DAT_EXTENSIONS 1
#endif

#endif
