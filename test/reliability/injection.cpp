#include "test/reliability/injection.hpp"

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <new>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

namespace conform {
namespace {

std::atomic<int> countdown[2];
std::atomic<const char*> victim;
std::atomic<std::int64_t> allocations;
thread_local bool sheltered;

bool strikes(Fault kind, const char* function) {
    std::atomic<int>& left = countdown[static_cast<int>(kind)];
    if (left.load(std::memory_order_relaxed) <= 0 || sheltered || left.fetch_sub(1) != 1)
        return false;
    victim = function;
    return true;
}

void* allocate(std::size_t size, std::size_t alignment) {
    void* block = nullptr;
    if (strikes(Fault::allocation, "operator new") ||
        posix_memalign(&block, alignment < sizeof block ? sizeof block : alignment, size == 0 ? 1 : size) !=
            0)
        return nullptr;
    allocations.fetch_add(1, std::memory_order_relaxed);
    return block;
}

void* allocate_or_throw(std::size_t size, std::size_t alignment) {
    void* block = allocate(size, alignment);
    return block != nullptr ? block : throw std::bad_alloc();
}

void release(void* block) {
    allocations.fetch_sub(block != nullptr ? 1 : 0, std::memory_order_relaxed);
    std::free(block);
}

} // namespace

void fail_nth(Fault kind, int nth) {
    sheltered = true;
    victim = nullptr;
    countdown[static_cast<int>(kind)] = nth;
}

void stop_injecting() {
    countdown[0] = countdown[1] = 0;
}

const char* injected() {
    return victim;
}

Exposed::Exposed() {
    sheltered = false;
}

Exposed::~Exposed() {
    sheltered = true;
}

std::int64_t live_allocations() {
    return allocations;
}

} // namespace conform

// All forms are defined, because a sanitizer's own would not defer to the plain ones.
#define ALLOCATION_FORMS(New, Delete)                                                                        \
    void* New(std::size_t size) {                                                                            \
        return conform::allocate_or_throw(size, alignof(std::max_align_t));                                  \
    }                                                                                                        \
    void* New(std::size_t size, std::align_val_t to) {                                                       \
        return conform::allocate_or_throw(size, std::size_t(to));                                            \
    }                                                                                                        \
    void* New(std::size_t size, const std::nothrow_t&) noexcept {                                            \
        return conform::allocate(size, alignof(std::max_align_t));                                           \
    }                                                                                                        \
    void Delete(void* block) noexcept {                                                                      \
        conform::release(block);                                                                             \
    }                                                                                                        \
    void Delete(void* block, std::size_t) noexcept {                                                         \
        conform::release(block);                                                                             \
    }                                                                                                        \
    void Delete(void* block, std::align_val_t) noexcept {                                                    \
        conform::release(block);                                                                             \
    }                                                                                                        \
    void Delete(void* block, std::size_t, std::align_val_t) noexcept {                                       \
        conform::release(block);                                                                             \
    }

ALLOCATION_FORMS(operator new, operator delete)
ALLOCATION_FORMS(operator new[], operator delete[])

#ifdef DAPL_STATIC_CXX_RUNTIME
// Each library then has an operator new of its own, which is met where it calls the C library. Its blocks end
// in a tag, by which free tells them from all others.
extern "C" {
void* __libc_memalign(std::size_t, std::size_t);
void __libc_free(void*);
}

namespace conform {
namespace {

/// Takes no lock, unlike dladdr. A library's code lies between its start and its dynamic section.
bool is_in_our_library(const void* code) {
    for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next)
        if (library->l_addr <= reinterpret_cast<std::uintptr_t>(code) && code < library->l_ld)
            return std::strstr(library->l_name, "/libdapl") || std::strstr(library->l_name, "/libdat");
    return false;
}

std::uintptr_t& tag_of(void* block) {
    return static_cast<std::uintptr_t*>(block)[malloc_usable_size(block) / sizeof(std::uintptr_t) - 1];
}

std::uintptr_t tag_for(void* block) {
    return reinterpret_cast<std::uintptr_t>(block) ^ 0x9E3779B97F4A7C15;
}

void* allocate_for(const void* caller, std::size_t size, std::size_t alignment) {
    if (!is_in_our_library(caller))
        return __libc_memalign(alignment, size);
    if (size > PTRDIFF_MAX || strikes(Fault::allocation, "operator new"))
        return nullptr;
    void* block = __libc_memalign(alignment, size + sizeof(std::uintptr_t));
    if (block != nullptr) {
        tag_of(block) = tag_for(block);
        allocations.fetch_add(1, std::memory_order_relaxed);
    }
    return block;
}

} // namespace
} // namespace conform

extern "C" void* malloc(std::size_t size) noexcept {
    return conform::allocate_for(__builtin_return_address(0), size, alignof(std::max_align_t));
}

extern "C" void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
    return conform::allocate_for(__builtin_return_address(0), size, alignment);
}

extern "C" void free(void* block) noexcept {
    if (block != nullptr && conform::tag_of(block) == conform::tag_for(block)) {
        conform::tag_of(block) = 0;
        conform::allocations.fetch_sub(1, std::memory_order_relaxed);
    }
    __libc_free(block);
}
#endif

// Every argument of these calls fits a register, so one signature forwards them all. The assembler name
// keeps the definition apart from the C library's declaration. Of epoll's operations, only adding needs
// memory.
#define FAILING_IF(possible, function, error, result)                                                        \
    extern "C" long failing_##function(long, long, long, long, long, long) asm(#function);                   \
    long failing_##function(long a, long b, long c, long d, long e, long f) {                                \
        if ((possible) && conform::strikes(conform::Fault::system_call, #function)) {                        \
            errno = (error);                                                                                 \
            return (result);                                                                                 \
        }                                                                                                    \
        using Function = long (*)(long, long, long, long, long, long);                                       \
        static std::atomic<Function> next;                                                                   \
        if (next.load(std::memory_order_relaxed) == nullptr)                                                 \
            next.store(reinterpret_cast<Function>(dlsym(RTLD_NEXT, #function)), std::memory_order_relaxed);  \
        return next.load(std::memory_order_relaxed)(a, b, c, d, e, f);                                       \
    }

#define FAILING(function, error, result) FAILING_IF(true, function, error, result)

FAILING(accept4, ENOMEM, -1)
FAILING(bind, ENOMEM, -1)
FAILING(connect, ENOBUFS, -1)
FAILING(epoll_create1, EMFILE, -1)
FAILING_IF(static_cast<int>(b) == EPOLL_CTL_ADD, epoll_ctl, ENOMEM, -1)
FAILING(eventfd, EMFILE, -1)
FAILING(ftruncate, ENOSPC, -1)
FAILING(getifaddrs, ENOMEM, -1)
FAILING(getsockname, ENOBUFS, -1)
FAILING(getsockopt, ENOBUFS, -1)
FAILING(listen, ENOBUFS, -1)
FAILING(memfd_create, EMFILE, -1)
FAILING(mmap, ENOMEM, -1)
FAILING(pthread_create, EAGAIN, EAGAIN)
FAILING(recvmsg, ENOMEM, -1)
FAILING(sendmsg, ENOMEM, -1)
FAILING(setsockopt, ENOMEM, -1)
FAILING(socket, EMFILE, -1)
FAILING(timerfd_create, EMFILE, -1)

// The messages of handshakes and doorbells are raw system calls. Those of a TCP link have two pieces.
extern "C" long failing_syscall(long, long, long, long, long, long, long) asm("syscall");
long failing_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if ((number == SYS_sendmsg || number == SYS_recvmsg) && reinterpret_cast<msghdr*>(b)->msg_iovlen == 1 &&
        conform::strikes(conform::Fault::system_call, number == SYS_sendmsg ? "sendmsg" : "recvmsg")) {
        errno = ENOMEM;
        return -1;
    }
    static std::atomic<decltype(&failing_syscall)> next;
    if (next.load(std::memory_order_relaxed) == nullptr)
        next.store(reinterpret_cast<decltype(&failing_syscall)>(dlsym(RTLD_NEXT, "syscall")),
                   std::memory_order_relaxed);
    return next.load(std::memory_order_relaxed)(number, a, b, c, d, e, f);
}
