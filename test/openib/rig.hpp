// An open adapter with what a test needs to move messages. It uses only calls that every libdat2 has.
#pragma once

#include <dat2/dat.hpp>

#include <cstdint>
#include <functional>
#include <vector>

namespace rig {

inline std::string last_error_cause() {
    return dat_ng_last_error();
}

/// If set, it is told of each failed MUST and of each object that a Node cannot make, and returns whether to
/// make the call again.
extern std::function<bool(DAT_RETURN)> on_failure;
void must(const std::function<DAT_RETURN()>& call, const char* text);
#define MUST(call) ::rig::must([&] { return call; }, #call)

/// $DAPL_TEST_IA.
std::string rdma_adapter();
inline std::string socket_adapter() {
    return rdma_adapter() + 's';
}

/// Waits generously, and throws if nothing comes, or another event than `expected`.
DAT_EVENT next(DAT_EVD_HANDLE evd);
DAT_EVENT next(DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER expected);
/// The cookie of the next completion, which must be a success.
std::uint64_t completed(DAT_EVD_HANDLE evd);

struct Link {
    DAT_EP_HANDLE client;
    DAT_EP_HANDLE server;
};

struct DatagramLink : Link {
    DAT_IB_ADDR_HANDLE to_server;
};

/// Tests free and replace its objects at will, and count on the adapter's close to free the rest. So only the
/// adapter has an owner.
class Node {
public:
    static constexpr std::size_t words = 4096;
    static constexpr DAT_TIMEOUT patience = 60'000'000;

    explicit Node(const std::string& adapter = rdma_adapter());
    void close() { dat::check(ia.reset(), "cannot close the adapter"); }

    [[nodiscard]] std::string attribute(const std::string& name) const {
        return std::string(ia.attribute(name));
    }
    [[nodiscard]] DAT_EVD_HANDLE evd(int length, unsigned flags = DAT_EVD_DTO_FLAG) const;
    [[nodiscard]] static DAT_EP_ATTR attributes(int depth);
    [[nodiscard]] static DAT_EP_ATTR datagram_attributes();
    /// It completes on `received` and `sent` as they are now, and has `srq` if that is set.
    [[nodiscard]] DAT_EP_HANDLE endpoint(DAT_EP_ATTR wanted = attributes(16)) const;
    /// Listens on first use.
    DAT_CONN_QUAL qualifier();
    /// The link's server is an endpoint of `server`.
    Link connect(Link link, Node& server);
    Link connect(Link link) { return connect(link, *this); }
    Link connect(int depth = 16) {
        return connect({endpoint(attributes(depth)), endpoint(attributes(depth))});
    }
    /// Makes two datagram endpoints, and finds the address of one.
    DatagramLink resolve();

    /// These may name what lies outside `memory`.
    [[nodiscard]] DAT_LMR_TRIPLET local(std::size_t word, std::size_t count = 1) const {
        return {reinterpret_cast<DAT_VADDR>(memory.data()) + 8 * word, static_cast<DAT_SEG_LENGTH>(8 * count),
                region_.local_key()};
    }
    [[nodiscard]] DAT_RMR_TRIPLET remote(std::size_t word, std::size_t count = 1) const {
        return {local(word).virtual_address, local(word, count).segment_length, region_.remote_key()};
    }
    /// Message n carries n and has the cookie n. Up to half of `words` may be under way.
    void send(DAT_EP_HANDLE ep, std::uint64_t n);
    void receive(DAT_EP_HANDLE ep, std::uint64_t n) const;
    [[nodiscard]] std::uint64_t payload(std::uint64_t n) const { return memory[inbox(n)]; }
    /// Throws unless one message gets across.
    void exchange(Link link);
    void exchange(DatagramLink link, std::size_t count);

    std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(words);
    dat::ia ia;
    DAT_EVD_HANDLE async = ia.async_evd();
    DAT_IA_ATTR limits = ia.limits();
    DAT_PROVIDER_ATTR provider = ia.provider();
    DAT_PZ_HANDLE pz;
    DAT_EVD_HANDLE requests = evd(64, DAT_EVD_CR_FLAG), connections = evd(64, DAT_EVD_CONNECTION_FLAG);
    DAT_EVD_HANDLE sent = evd(64, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG), received = evd(64);
    DAT_SRQ_HANDLE srq = nullptr;
    DAT_LMR_HANDLE lmr = nullptr;

private:
    static std::size_t inbox(std::uint64_t n) { return words / 2 + n % (words / 2); }

    void dial(Link link, Node& server);

    dat::lmr region_;
    DAT_CONN_QUAL qualifier_ = 0;
    std::uint64_t exchanged_ = 0;
};

/// Sets an environment variable for as long as it lives.
class Variable {
public:
    Variable(const char* name, const std::string& value);
    Variable(const Variable&) = delete;
    Variable& operator=(const Variable&) = delete;
    ~Variable();

private:
    const char* name_;
};

int open_descriptors();

} // namespace rig
