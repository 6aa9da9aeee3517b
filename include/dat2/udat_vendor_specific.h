/* DAT reserves this file for a vendor's user-level definitions. */
#ifndef _UDAT_VENDOR_SPECIFIC_H_
#define _UDAT_VENDOR_SPECIFIC_H_
#include "dat_vendor_specific.h"
#endif
