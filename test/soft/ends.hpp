// Connections between this process and a forked one, and a hold on the provider's cross-memory copies.
#pragma once

#include "test/openib/rig.hpp"
#include "tools/common/channel.hpp"
#include "tools/common/child.hpp"

#include <atomic>
#include <cstring>
#include <sys/types.h>

namespace rig {

using dapl::tools::Channel;
using dapl::tools::Descriptor;

constexpr std::chrono::seconds patience(60);
/// Long enough for several cross-memory copies, and to fill the rings.
constexpr std::size_t large = 1024 * 1024 + 8;

/// For code that may run in a forked process, where Catch2 cannot report.
void expect(bool holds, const std::string& what);
/// Tries the condition until it holds, and throws when patience runs out.
void await(const std::string& what, const std::function<bool()>& condition);
DAT_DTO_COMPLETION_STATUS next_status(DAT_EVD_HANDLE evd);

/// This process's calls of process_vm_readv and process_vm_writev.
struct CrossMemory {
    void reset();

    std::atomic<int> error{0};               ///< Unless zero, each call fails with it.
    std::atomic<bool> stop_at_copy{false};   ///< The process stops itself just before the next call.
    std::atomic<bool> resumed_copy{false};   ///< That call has since been made.
    std::atomic<int> copies{0}, failures{0}; ///< Calls that moved something, and those failed by `error`.
};
extern CrossMemory cross_memory;
extern std::atomic<int> corked_writes;

/// What the process writes to its standard error while this lives.
class CapturedLog {
public:
    CapturedLog();
    CapturedLog(const CapturedLog&) = delete;
    CapturedLog& operator=(const CapturedLog&) = delete;
    ~CapturedLog();
    [[nodiscard]] std::string text() const;

private:
    Descriptor file_, original_;
};

template <class Plain>
void tell(Channel& line, const Plain& value) {
    line.send({reinterpret_cast<const char*>(&value), sizeof value});
}

template <class Plain>
Plain hear(Channel& line) {
    const std::string message = line.receive(patience);
    expect(message.size() == sizeof(Plain), "both ends to be at the same step");
    Plain value;
    std::memcpy(&value, message.data(), sizeof value);
    return value;
}

/// Returns once the other end has called it too.
void meet(Channel& line);

/// A forked process, killed at the end of its scope.
class Peer : public dapl::tools::Child {
public:
    explicit Peer(const std::function<void(Channel&)>& work);

    /// Waits for its end, and says whether its work returned without throwing.
    bool succeeds() { return id != 0 && await_change() == 0; }
    /// Waits until it has stopped or ended, and says whether it stopped.
    bool stops() { return WIFSTOPPED(await_change()); }

    Channel line;

private:
    Peer(const std::function<void(Channel&)>& work, std::pair<Channel, Channel> ends);
};

/// Registered memory. It is freed with its adapter, so it must be declared before that.
struct Memory {
    void enrol(const Node& node, std::size_t size = large);
    [[nodiscard]] DAT_LMR_TRIPLET local(std::size_t length) const;
    [[nodiscard]] DAT_RMR_TRIPLET remote(std::size_t length) const;
    void fill(std::uint64_t seed);
    [[nodiscard]] bool holds(std::uint64_t seed) const;

    std::vector<std::uint64_t> words;
    DAT_LMR_HANDLE lmr = nullptr;
    DAT_LMR_CONTEXT local_key = 0;
    DAT_RMR_CONTEXT remote_key = 0;
};

enum class Operation { send, write, read };
void post(DAT_EP_HANDLE ep, Operation operation, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote = {});
void post_receive(DAT_EP_HANDLE ep, DAT_LMR_TRIPLET local);

/// One end of a connection. The two ends make the same calls in the same order.
class End {
public:
    enum Role { calling, listening };

    /// `link` is the value of DAPL_SOFT_LINK, which is unset if this is empty.
    End(Channel& line, Role role, const std::string& link = {});

    /// The two halves of `connect`. After the first the request has been made, and is not yet accepted.
    void request();
    void establish();
    void connect() {
        request();
        establish();
    }
    void dial(DAT_CONN_QUAL qualifier);

    /// The end in the role `by` moves all of `memory`, and the one that gets it checks it.
    void transfer(Operation operation, Role by);
    /// The end in the role `by` sends `memory` without polling. So its next long request goes by reference.
    void stall_pool(Role by);
    /// Every operation, from each end.
    void transfer_all();
    [[nodiscard]] DAT_RMR_TRIPLET far(std::size_t length) const;

    Memory memory;
    Node node;
    DAT_EP_HANDLE ep;

private:
    Channel& line_;
    Role role_;
    DAT_CR_HANDLE request_ = nullptr;
    DAT_RMR_TRIPLET far_{};
    std::uint64_t transfers_ = 0;
};

/// The adapter `soft`, with `link` as for End.
Node open_soft(const std::string& link = {});

} // namespace rig
