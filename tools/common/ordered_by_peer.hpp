// A tool's use of a registered buffer is ordered with the library's by way of the other end, a process that
// the thread sanitizer cannot see.
#pragma once

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreWritesBegin(const char* file, int line);
extern "C" void AnnotateIgnoreWritesEnd(const char* file, int line);
#endif

namespace dapl::tools {

/// Hides this thread's accesses from the sanitizer while it lives, so it must not span a DAT call.
struct OrderedByPeer {
#ifdef __SANITIZE_THREAD__
    OrderedByPeer() {
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
    }
    ~OrderedByPeer() {
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }
#endif
};

} // namespace dapl::tools
