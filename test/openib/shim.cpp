#include "test/openib/shim.hpp"

#include <atomic>
#include <cstdlib>
#include <deque>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <rdma/rdma_cma.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utility>

namespace {

constexpr std::uint32_t small_inline = 16;
constexpr int small_cq = 255;

/// The provider watches `both`, which is readable if the kernel or the test has an event.
struct EventSource {
    int kernel;
    int ours;
    int both;
    std::deque<ibv_async_event> raised;
};

struct State {
    std::mutex mutex;
    std::string traits = std::getenv("VERBS_SHIM") != nullptr ? std::getenv("VERBS_SHIM") : "";
    bool recording = false;
    std::vector<std::string> calls;
    std::map<std::string, int> faults;
    int countdown = 0;
    std::string failed;
    std::map<void*, std::string> live; ///< With the verb that made each.
    std::map<ibv_context*, EventSource> sources;
    std::map<ibv_mr*, std::pair<void*, std::size_t>> mappings;
    ibv_cq* newest_cq = nullptr;
    ibv_qp* newest_qp = nullptr;
    ibv_srq* newest_srq = nullptr;
};

// Never destroyed, since the provider's thread outlives main().
State& state() {
    static State& one = *new State;
    return one;
}

ibv_context_ops driver;
ibv_qp* (*driver_create_qp)(ibv_context*, ibv_qp_init_attr_ex*);
std::atomic<int> inlined{0};
std::atomic<void (*)(bool)> post_observer{nullptr};
/// What the libraries call among themselves is passed through.
thread_local bool inside = false;

bool has(const std::string& trait) {
    const std::lock_guard lock(state().mutex);
    return !inside && (',' + state().traits + ',').find(',' + trait + ',') != std::string::npos;
}

void* real_function(const std::string& name) {
    // Unlike RTLD_NEXT, a handle always gives the symbol's current version.
    static void* const libraries = dlopen("librdmacm.so.1", RTLD_NOW);
    return dlsym(libraries, name.c_str());
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(real_function(#name))

enum class Kind { creates, acts, releases };

/// Records a call, and says with which errno value it must fail, or 0.
int admit(const std::string& name, Kind kind) {
    State& all = state();
    const std::lock_guard lock(all.mutex);
    if (all.recording)
        all.calls.push_back(name);
    if (kind != Kind::releases && all.countdown > 0 && --all.countdown == 0) {
        all.failed = name;
        return ENOMEM;
    }
    const auto fault = all.faults.find(name);
    return fault == all.faults.end() ? 0 : fault->second;
}

void note_created(void* object, const std::string& name) {
    const std::lock_guard lock(state().mutex);
    if (object != nullptr)
        state().live[object] = name;
}

void note_released(void* object) {
    const std::lock_guard lock(state().mutex);
    state().live.erase(object);
}

/// Runs `body` unless the call is to fail, or the device is to refuse it with `refusal`.
template <class Body>
auto intercept(const std::string& name, Kind kind, int refusal, Body body) {
    using Result = decltype(body());
    if (inside)
        return body();
    const int fault = admit(name, kind);
    if (const int error = fault != 0 ? fault : refusal) {
        errno = error;
        if constexpr (std::is_pointer_v<Result>)
            return Result{};
        else
            return static_cast<Result>(name.starts_with("rdma_") ? -1 : error);
    }
    inside = true;
    const Result result = body();
    const int error = errno;
    inside = false;
    if constexpr (std::is_pointer_v<Result>)
        note_created(result, name);
    errno = error;
    return result;
}

template <class Object>
int release(const char* name, int (*function)(Object*), Object* object) {
    return intercept(name, Kind::releases, 0, [&] {
        const int result = function(object);
        if (result == 0)
            note_released(object);
        return result;
    });
}

template <class Object>
Object* remember(Object* created, Object* State::*newest) {
    const int error = errno;
    const std::lock_guard lock(state().mutex);
    if (created != nullptr)
        state().*newest = created;
    errno = error;
    return created;
}

/// Gives libibverbs the kernel's descriptor back for a call that names it.
class KernelEvents {
public:
    explicit KernelEvents(ibv_context* context) : context_(context), watched_(context->async_fd) {
        const std::lock_guard lock(state().mutex);
        context->async_fd = state().sources.at(context).kernel;
    }
    KernelEvents(const KernelEvents&) = delete;
    KernelEvents& operator=(const KernelEvents&) = delete;
    ~KernelEvents() { context_->async_fd = watched_; }

private:
    ibv_context* context_;
    int watched_;
};

template <class Post>
int observed(unsigned flags, Post post) {
    inlined += (flags & IBV_SEND_INLINE) != 0 ? 1 : 0;
    const auto observer = post_observer.load();
    if (observer != nullptr)
        observer(true);
    const int result = post();
    if (observer != nullptr)
        observer(false);
    return result;
}

bool inlines_too_much(const ibv_qp_cap& wanted) {
    return has("small-inline") && wanted.max_inline_data > small_inline;
}

ibv_qp* create_extended_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
    const KernelEvents events(context);
    const int refusal = has("no-wr-calls") ? EOPNOTSUPP : inlines_too_much(attributes->cap) ? EINVAL : 0;
    ibv_qp* qp = intercept("ibv_create_qp_ex", Kind::creates, refusal,
                           [&] { return driver_create_qp(context, attributes); });
    if (qp != nullptr) {
        static const auto complete = ibv_qp_to_qp_ex(qp)->wr_complete;
        ibv_qp_to_qp_ex(qp)->wr_complete = [](ibv_qp_ex* posted) {
            return observed(posted->wr_flags, [posted] { return complete(posted); });
        };
    }
    return remember(qp, &State::newest_qp);
}

/// The verbs that libibverbs' header calls through the context.
void intercept_operations(ibv_context* context) {
    static std::once_flag once;
    std::call_once(once, [context] {
        driver = context->ops;
        driver_create_qp = verbs_get_ctx(context)->create_qp_ex;
    });
    verbs_get_ctx(context)->create_qp_ex = create_extended_qp;
    context->ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
        return observed(request->send_flags, [&] { return driver.post_send(qp, request, refused); });
    };
    context->ops.req_notify_cq = [](ibv_cq* cq, int solicited) {
        // Like a release, it is not among the calls that can run out of anything.
        return intercept("ibv_req_notify_cq", Kind::releases, 0,
                         [&] { return driver.req_notify_cq(cq, solicited); });
    };
    context->ops.alloc_mw = [](ibv_pd* pd, ibv_mw_type type) {
        return intercept("ibv_alloc_mw", Kind::creates, has("no-windows") ? EOPNOTSUPP : 0,
                         [&] { return driver.alloc_mw(pd, type); });
    };
    context->ops.dealloc_mw = [](ibv_mw* mw) { return release("ibv_dealloc_mw", driver.dealloc_mw, mw); };
}

void add_event_source(ibv_context* context) {
    const EventSource source{context->async_fd, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE),
                             epoll_create1(EPOLL_CLOEXEC)};
    for (const int fd : {source.kernel, source.ours}) {
        epoll_event readable{EPOLLIN, {.fd = fd}};
        epoll_ctl(source.both, EPOLL_CTL_ADD, fd, &readable);
    }
    context->async_fd = source.both;
    const std::lock_guard lock(state().mutex);
    state().sources.emplace(context, source);
}

/// An event that the kernel did not report must not be acknowledged to it.
thread_local bool holds_raised_event = false;

} // namespace

namespace shim {

void reset(const std::string& traits) {
    State& all = state();
    const std::lock_guard lock(all.mutex);
    all.traits = traits;
    all.recording = true;
    all.calls.clear();
    all.faults.clear();
    all.countdown = 0;
    all.failed.clear();
}

std::vector<std::string> take_calls() {
    const std::lock_guard lock(state().mutex);
    return std::exchange(state().calls, {});
}

void fail(const std::string& verb, int error) {
    const std::lock_guard lock(state().mutex);
    state().faults[verb] = error;
}

void fail_call(int n) {
    const std::lock_guard lock(state().mutex);
    state().countdown = n;
}

std::string failed_call() {
    const std::lock_guard lock(state().mutex);
    return state().failed;
}

void raise(ibv_event_type type) {
    State& all = state();
    const std::lock_guard lock(all.mutex);
    ibv_async_event event{.event_type = type};
    if (type == IBV_EVENT_CQ_ERR)
        event.element.cq = all.newest_cq;
    else if (type == IBV_EVENT_SRQ_ERR)
        event.element.srq = all.newest_srq;
    else
        event.element.qp = all.newest_qp;
    EventSource& source = all.sources.at(all.newest_cq->context);
    source.raised.push_back(event);
    eventfd_write(source.ours, 1);
}

int live_objects() {
    const std::lock_guard lock(state().mutex);
    return static_cast<int>(state().live.size());
}

int live_cqs() {
    const std::lock_guard lock(state().mutex);
    int count = 0;
    for (const auto& [object, verb] : state().live)
        count += verb == "ibv_create_cq" ? 1 : 0;
    return count;
}

int newest_cq_length() {
    const std::lock_guard lock(state().mutex);
    return state().newest_cq->cqe;
}

ibv_qp_attr newest_qp_attributes() {
    const std::lock_guard lock(state().mutex);
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    ibv_query_qp(state().newest_qp, &attributes, IBV_QP_STATE | IBV_QP_AV, &initial);
    return attributes;
}

int inline_posts() {
    return inlined;
}

void watch_posts(void (*observer)(bool)) {
    post_observer = observer;
}

} // namespace shim

#define PASS(kind, name, parameters, ...)                                                                    \
    auto name parameters->decltype(name(__VA_ARGS__)) {                                                      \
        return intercept(#name, Kind::kind, 0, [&] { return REAL(name)(__VA_ARGS__); });                     \
    }
#define RELEASE(name, Object)                                                                                \
    int name(std::add_pointer_t<Object> object) {                                                            \
        return release(#name, REAL(name), object);                                                           \
    }

extern "C" {

PASS(creates, ibv_alloc_pd, (ibv_context * context), context)
PASS(creates, ibv_create_comp_channel, (ibv_context * context), context)
PASS(creates, ibv_create_ah, (ibv_pd * pd, ibv_ah_attr* route), pd, route)
PASS(acts, ibv_modify_qp, (ibv_qp * qp, ibv_qp_attr* attributes, int mask), qp, attributes, mask)
PASS(acts, ibv_modify_srq, (ibv_srq * srq, ibv_srq_attr* attributes, int mask), srq, attributes, mask)
PASS(acts, rdma_bind_addr, (rdma_cm_id * id, sockaddr* address), id, address)
PASS(acts, rdma_listen, (rdma_cm_id * id, int backlog), id, backlog)
PASS(acts, rdma_resolve_addr, (rdma_cm_id * id, sockaddr* from, sockaddr* to, int ms), id, from, to, ms)
PASS(acts, rdma_resolve_route, (rdma_cm_id * id, int ms), id, ms)
PASS(acts, rdma_init_qp_attr, (rdma_cm_id * id, ibv_qp_attr* attributes, int* mask), id, attributes, mask)
PASS(acts, rdma_connect, (rdma_cm_id * id, rdma_conn_param* parameters), id, parameters)
PASS(acts, rdma_accept, (rdma_cm_id * id, rdma_conn_param* parameters), id, parameters)
PASS(acts, rdma_establish, (rdma_cm_id * id), id)
PASS(acts, rdma_disconnect, (rdma_cm_id * id), id)
RELEASE(ibv_dealloc_pd, ibv_pd)
RELEASE(ibv_destroy_comp_channel, ibv_comp_channel)
RELEASE(ibv_destroy_cq, ibv_cq)
RELEASE(ibv_destroy_qp, ibv_qp)
RELEASE(ibv_destroy_srq, ibv_srq)
RELEASE(ibv_destroy_ah, ibv_ah)
RELEASE(rdma_destroy_id, rdma_cm_id)

ibv_context* ibv_open_device(ibv_device* device) {
    ibv_context* context =
        intercept("ibv_open_device", Kind::creates, 0, [&] { return REAL(ibv_open_device)(device); });
    if (context != nullptr && !inside) {
        intercept_operations(context);
        add_event_source(context);
    }
    return context;
}

int ibv_close_device(ibv_context* context) {
    std::unique_lock lock(state().mutex);
    if (const auto source = state().sources.extract(context)) {
        context->async_fd = source.mapped().kernel;
        close(source.mapped().both);
        close(source.mapped().ours);
    }
    lock.unlock();
    return release("ibv_close_device", REAL(ibv_close_device), context);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    const KernelEvents events(context);
    const std::lock_guard lock(state().mutex);
    EventSource& source = state().sources.at(context);
    epoll_event ready{};
    if (epoll_wait(source.both, &ready, 1, 0) != 1) {
        errno = EAGAIN;
        return -1;
    }
    holds_raised_event = ready.data.fd == source.ours;
    if (holds_raised_event) {
        eventfd_t one = 0;
        eventfd_read(source.ours, &one);
        *event = source.raised.front();
        source.raised.pop_front();
        return 0;
    }
    return REAL(ibv_get_async_event)(context, event);
}

void ibv_ack_async_event(ibv_async_event* event) {
    if (!holds_raised_event)
        REAL(ibv_ack_async_event)(event);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
    const int result =
        intercept("ibv_query_device", Kind::acts, 0, [&] { return REAL(ibv_query_device)(context, limits); });
    if (has("no-srq"))
        limits->max_srq = limits->max_srq_wr = limits->max_srq_sge = 0;
    if (has("no-srq-resize"))
        limits->device_cap_flags &= ~IBV_DEVICE_SRQ_RESIZE;
    if (has("no-atomics"))
        limits->atomic_cap = IBV_ATOMIC_NONE;
    if (has("small-cq"))
        limits->max_cqe = small_cq;
    return result;
}

ibv_cq* ibv_create_cq(ibv_context* context, int length, void* own, ibv_comp_channel* channel, int vector) {
    const KernelEvents events(context);
    return remember(intercept("ibv_create_cq", Kind::creates,
                              has("small-cq") && length > small_cq ? EINVAL : 0,
                              [&] { return REAL(ibv_create_cq)(context, length, own, channel, vector); }),
                    &State::newest_cq);
}

int ibv_resize_cq(ibv_cq* cq, int length) {
    const int refusal = has("no-resize") ? EOPNOTSUPP : has("small-cq") && length > small_cq ? EINVAL : 0;
    return intercept("ibv_resize_cq", Kind::acts, refusal, [&] { return REAL(ibv_resize_cq)(cq, length); });
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
    const KernelEvents events(pd->context);

    return remember(intercept("ibv_create_qp", Kind::creates, inlines_too_much(attributes->cap) ? EINVAL : 0,
                              [&] { return REAL(ibv_create_qp)(pd, attributes); }),
                    &State::newest_qp);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
    const KernelEvents events(pd->context);
    return remember(intercept("ibv_create_srq", Kind::creates, has("no-srq") ? EOPNOTSUPP : 0,
                              [&] { return REAL(ibv_create_srq)(pd, attributes); }),
                    &State::newest_srq);
}

// The header turns a call whose rights are not a constant into this one.
ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access) {
    const bool peer_memory = has("peer-memory");
    const int refusal = has("no-windows") && (access & IBV_ACCESS_MW_BIND) != 0 ? EINVAL : 0;
    return intercept("ibv_reg_mr", Kind::creates, refusal, [&] {
        ibv_mr* mr = REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access);
        if (mr == nullptr && peer_memory && mprotect(address, length, PROT_READ | PROT_WRITE) == 0) {
            mr = REAL(ibv_reg_mr_iova2)(pd, address, length, iova, access);
            mprotect(address, length, PROT_NONE);
        }
        return mr;
    });
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
    const int refusal = !has("dmabuf") ? EOPNOTSUPP : (access & IBV_ACCESS_MW_BIND) != 0 ? EINVAL : 0;
    return intercept("ibv_reg_dmabuf_mr", Kind::creates, refusal, [&]() -> ibv_mr* {
        const std::size_t size = offset + length;
        void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (pages == MAP_FAILED) {
            errno = EBADF;
            return nullptr;
        }
        ibv_mr* mr = REAL(ibv_reg_mr_iova2)(pd, static_cast<char*>(pages) + offset, length, iova,
                                            static_cast<unsigned>(access));
        const std::lock_guard lock(state().mutex);
        state().mappings[mr] = {pages, size};
        return mr;
    });
}

int ibv_dereg_mr(ibv_mr* mr) {
    std::unique_lock lock(state().mutex);
    if (const auto mapping = state().mappings.extract(mr))
        munmap(mapping.mapped().first, mapping.mapped().second);
    lock.unlock();
    return release("ibv_dereg_mr", REAL(ibv_dereg_mr), mr);
}

rdma_event_channel* rdma_create_event_channel() {
    return intercept("rdma_create_event_channel", Kind::creates, 0, REAL(rdma_create_event_channel));
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
    note_released(channel);
    REAL(rdma_destroy_event_channel)(channel);
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* own, rdma_port_space space) {
    const int result = intercept("rdma_create_id", Kind::creates, 0,
                                 [&] { return REAL(rdma_create_id)(channel, id, own, space); });
    if (result == 0 && !inside)
        note_created(*id, "rdma_create_id");
    return result;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    const bool before = std::exchange(inside, true);
    const int result = REAL(rdma_get_cm_event)(channel, event);
    inside = before;
    if (result == 0 && (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        note_created((*event)->id, "rdma_get_cm_event");
    return result;
}

} // extern "C"
