/* The DAT 1.2 view of a shared header. */
#include "udat_config.h"

#include "../dat2/dat_registry.h"
