// Tells the thread sanitizer of an order that it cannot see. In other builds these are nothing.
#pragma once

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace dapl {

/// What this thread has done so far happens before whatever follows a later `note_acquire` of the address.
[[gnu::always_inline]] inline void note_release([[maybe_unused]] const void* address) {
#ifdef __SANITIZE_THREAD__
    __tsan_release(const_cast<void*>(address));
#endif
}

[[gnu::always_inline]] inline void note_acquire([[maybe_unused]] const void* address) {
#ifdef __SANITIZE_THREAD__
    if (address != nullptr)
        __tsan_acquire(const_cast<void*>(address));
#endif
}

} // namespace dapl
