#include "test/soft/ends.hpp"

#include "tools/common/ordered_by_peer.hpp"

#include <array>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// Like the C library's, it takes six arguments however many were passed, which a sanitizer would report.
extern "C" [[gnu::no_sanitize_address]] long syscall(long number, ...) noexcept {
    using Syscall = long (*)(long, ...);
    // Not a guarded static, since the guard itself may call this.
    static std::atomic<Syscall> found{nullptr};
    if (found.load(std::memory_order_relaxed) == nullptr)
        found.store(reinterpret_cast<Syscall>(dlsym(RTLD_NEXT, "syscall")), std::memory_order_relaxed);

    std::array<long, 6> a{};
    va_list list;
    va_start(list, number);
    for (long& argument : a)
        argument = va_arg(list, long);
    va_end(list);
    const auto call = [&] {
        return found.load(std::memory_order_relaxed)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    };
    if (number == SYS_sendto && (a[3] & MSG_MORE) != 0)
        ++rig::corked_writes;
    if (number != SYS_process_vm_readv && number != SYS_process_vm_writev)
        return call();

    rig::CrossMemory& calls = rig::cross_memory;
    if (const int error = calls.error) {
        ++calls.failures;
        errno = error;
        return -1;
    }
    const bool stops = calls.stop_at_copy.exchange(false);
    if (stops)
        raise(SIGSTOP);
    const long result = call();
    calls.copies += result > 0 ? 1 : 0;
    if (stops)
        calls.resumed_copy = true;
    return result;
}

namespace rig {
namespace {

std::uint64_t pattern(std::uint64_t seed, std::size_t index) {
    return (seed << 32 | index) * 0x9E3779B97F4A7C15;
}

} // namespace

CrossMemory cross_memory;
std::atomic<int> corked_writes;

void CrossMemory::reset() {
    error = copies = failures = 0;
    stop_at_copy = resumed_copy = false;
}

void expect(bool holds, const std::string& what) {
    if (!holds)
        throw std::runtime_error("expected " + what);
}

void await(const std::string& what, const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition())
        if (std::chrono::steady_clock::now() > deadline)
            throw std::runtime_error("waited in vain for " + what);
}

DAT_DTO_COMPLETION_STATUS next_status(DAT_EVD_HANDLE evd) {
    return next(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data.status;
}

CapturedLog::CapturedLog() : file_(memfd_create("log", 0)), original_(dup(STDERR_FILENO)) {
    expect(dup2(file_.get(), STDERR_FILENO) >= 0, "to capture the log");
}

CapturedLog::~CapturedLog() {
    dup2(original_.get(), STDERR_FILENO);
}

std::string CapturedLog::text() const {
    std::string text(1 << 16, '\0');
    text.resize(std::max<ssize_t>(pread(file_.get(), text.data(), text.size(), 0), 0));
    return text;
}

void meet(Channel& line) {
    tell(line, '\0');
    hear<char>(line);
}

static std::pair<Channel, Channel> prepare_fork() {
    cross_memory.reset();
    std::fflush(nullptr);
    return Channel::pair();
}

Peer::Peer(const std::function<void(Channel&)>& work) : Peer(work, prepare_fork()) {}

Peer::Peer(const std::function<void(Channel&)>& work, std::pair<Channel, Channel> ends)
    : Child([&] {
          ends.first.close();
          try {
              work(ends.second);
          } catch (const std::exception& failure) {
              std::fprintf(stderr, "the peer failed: %s\n", failure.what());
              return 1;
          }
          return 0;
      }),
      line(std::move(ends.first)) {}

void Memory::enrol(const Node& node, std::size_t size) {
    words.resize(size / sizeof words[0]);
    dat::lmr region(node.ia, node.pz, std::as_writable_bytes(std::span(words)), dat::all_rights);
    local_key = region.local_key();
    remote_key = region.remote_key();
    lmr = region.release();
}

DAT_LMR_TRIPLET Memory::local(std::size_t length) const {
    return {reinterpret_cast<DAT_VADDR>(words.data()), static_cast<DAT_SEG_LENGTH>(length), local_key};
}

DAT_RMR_TRIPLET Memory::remote(std::size_t length) const {
    return {reinterpret_cast<DAT_VADDR>(words.data()), static_cast<DAT_SEG_LENGTH>(length), remote_key};
}

void Memory::fill(std::uint64_t seed) {
    [[maybe_unused]] const dapl::tools::OrderedByPeer ordered;
    std::size_t index = 0;
    for (std::uint64_t& word : words)
        word = pattern(seed, index++);
}

bool Memory::holds(std::uint64_t seed) const {
    [[maybe_unused]] const dapl::tools::OrderedByPeer ordered;
    std::size_t index = 0;
    for (const std::uint64_t word : words)
        if (word != pattern(seed, index++))
            return false;
    return true;
}

void post(DAT_EP_HANDLE ep, Operation operation, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote) {
    const dat::borrowed<dat::ep> endpoint(ep);
    if (operation == Operation::send)
        endpoint.send(local);
    else if (operation == Operation::write)
        endpoint.write(local, remote);
    else
        endpoint.read(local, remote);
}

void post_receive(DAT_EP_HANDLE ep, DAT_LMR_TRIPLET local) {
    dat::borrowed<dat::ep>(ep).receive(local);
}

Node open_soft(const std::string& link) {
    const Variable choice("DAPL_SOFT_LINK", link);
    if (link.empty())
        unsetenv("DAPL_SOFT_LINK");
    return Node("soft");
}

End::End(Channel& line, Role role, const std::string& link)
    : node(open_soft(link)), ep(node.endpoint()), line_(line), role_(role) {
    memory.enrol(node);
    tell(line_, memory.remote(large));
    far_ = hear<DAT_RMR_TRIPLET>(line_);
}

void End::dial(DAT_CONN_QUAL qualifier) {
    MUST(dat_ep_connect(ep, node.limits.ia_address_ptr, qualifier, Node::patience, 0, nullptr,
                        DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
}

void End::request() {
    if (role_ == calling) {
        dial(hear<DAT_CONN_QUAL>(line_));
    } else {
        tell(line_, node.qualifier());
        request_ =
            next(node.requests, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data.cr_handle;
    }
    meet(line_);
}

void End::establish() {
    meet(line_);
    if (role_ == listening)
        MUST(dat_cr_accept(request_, ep, 0, nullptr));
    next(node.connections, DAT_CONNECTION_EVENT_ESTABLISHED);
    meet(line_);
}

DAT_RMR_TRIPLET End::far(std::size_t length) const {
    return {far_.virtual_address, static_cast<DAT_SEG_LENGTH>(length), far_.rmr_context};
}

void End::transfer(Operation operation, Role by) {
    const bool requesting = by == role_;
    const bool source = requesting != (operation == Operation::read);
    const bool receiving = operation == Operation::send && !requesting;
    ++transfers_;
    if (source)
        memory.fill(transfers_);
    if (receiving)
        post_receive(ep, memory.local(large));
    meet(line_);
    if (requesting)
        post(ep, operation, memory.local(large), far_);
    if (requesting || receiving)
        completed(requesting ? node.sent : node.received);
    meet(line_);
    // Taking the queue's lock shows a race detector that its progress thread has finished with the memory.
    DAT_EVENT event{};
    expect(DAT_GET_TYPE(dat_evd_dequeue(node.received, &event)) == DAT_QUEUE_EMPTY, "no further completion");
    expect(memory.holds(transfers_), "the data to arrive as it was sent");
}

void End::stall_pool(Role by) {
    if (by != role_)
        post_receive(ep, memory.local(large));
    meet(line_);
    if (by == role_)
        post(ep, Operation::send, memory.local(large));
    else
        completed(node.received);
    meet(line_);
    if (by == role_)
        completed(node.sent);
}

void End::transfer_all() {
    for (const Role by : {calling, listening})
        for (const Operation operation : {Operation::send, Operation::write, Operation::read}) {
            transfer(operation, by);
            stall_pool(by);
            transfer(operation, by);
        }
}

} // namespace rig
