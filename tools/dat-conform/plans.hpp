// What the subcommands `transaction` and `limits` are asked to do.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace conform {

struct Operation {
    enum Type : std::uint32_t { send, read, write };

    std::uint32_t by_client;
    std::uint32_t type;
    std::uint32_t segment_size;
    std::uint32_t segments;
    std::uint32_t reap_late; // the send's completion is collected after the next receive
};

// Plain numbers, because the client sends it to the server as it is.
struct TransactionPlan {
    enum Waiting : std::uint32_t { on_evd, by_polling, on_cno };
    static constexpr std::uint32_t max_operations = 64;

    std::uint32_t iterations = 1000;
    std::uint32_t threads = 1;
    std::uint32_t endpoints = 1; // for each thread
    std::uint32_t waiting = on_evd;
    std::uint32_t validate = 0;
    std::uint32_t operation_count = 0;
    Operation operations[max_operations] = {};
};

// Both throw std::invalid_argument, with the reason. The words are dapltest's:
// client|server SR|RR|RW [SIZE [SEGMENTS]] [-f], repeated.
void parse_operations(const std::vector<std::string>& words, TransactionPlan& plan);
void check_bounds(const TransactionPlan& plan);

inline const std::vector<std::string> limit_kinds = {"ia",  "pz",  "cno", "evd", "ep",
                                                     "psp", "rsp", "lmr", "rmr", "srq"};

struct LimitsPlan {
    std::uint32_t most = 10000;
    std::uint32_t kinds = 0; // bit i stands for limit_kinds[i]
};

template <class Plan>
std::string to_argument(const Plan& plan) {
    return {reinterpret_cast<const char*>(&plan), sizeof plan};
}

template <class Plan>
Plan from_argument(const std::string& argument) {
    Plan plan;
    argument.copy(reinterpret_cast<char*>(&plan), sizeof plan);
    return plan;
}

} // namespace conform
