// Makes one allocation or system call of the library fail. This program defines operator new and the
// system calls that the library uses for set-up, so the dynamic loader binds the library to these.
#pragma once

#include <cstdint>

namespace conform {

enum class Fault { allocation, system_call };

// The count covers the library's own threads, and the calling thread while it is Exposed.
void fail_nth(Fault kind, int nth);
void stop_injecting();
// The name of the function that was made to fail, or NULL if none has been yet.
const char* injected();

struct Exposed {
    Exposed();
    ~Exposed();
};

// Blocks from operator new that have not been deleted.
std::int64_t live_allocations();

} // namespace conform
