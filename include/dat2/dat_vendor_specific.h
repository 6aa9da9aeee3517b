/* DAT reserves this file for a vendor's definitions. Those of dapl-ng are in dat_ng.h. */
#ifndef _DAT_VENDOR_SPECIFIC_H_
#define _DAT_VENDOR_SPECIFIC_H_
#endif
