#include "tools/dat-conform/plans.hpp"

#include <charconv>
#include <span>
#include <stdexcept>

namespace conform {
namespace {

// A server allocates what a client's plan asks for, up to these bounds.
constexpr std::uint64_t max_memory = 1U << 30;
constexpr std::uint32_t max_threads = 256;
constexpr std::uint64_t max_connections = 4096;
constexpr std::uint32_t max_segments = 64;

void insist(bool holds, const std::string& otherwise) {
    if (!holds)
        throw std::invalid_argument(otherwise);
}

std::uint32_t number(const std::string& word) {
    const bool hexadecimal = word.starts_with("0x");
    const char* end = word.data() + word.size();
    std::uint32_t value = 0;
    const auto parsed =
        std::from_chars(word.data() + (hexadecimal ? 2 : 0), end, value, hexadecimal ? 16 : 10);
    insist(parsed.ec == std::errc() && parsed.ptr == end,
           "'" + word + "' is not a size or a number of segments");
    return value;
}

} // namespace

void parse_operations(const std::vector<std::string>& words, TransactionPlan& plan) {
    auto word = words.begin();
    const auto at_number = [&] {
        return word != words.end() && *word != "client" && *word != "server" && *word != "-f";
    };
    while (word != words.end()) {
        insist(plan.operation_count < TransactionPlan::max_operations, "more than 64 operations");
        insist(*word == "client" || *word == "server", "expected 'client' or 'server', got '" + *word + "'");
        Operation operation{*word++ == "client", Operation::send, 4096, 1, 0};
        const std::string type = word == words.end() ? "" : *word++;
        insist(type == "SR" || type == "RR" || type == "RW", "expected SR, RR or RW, got '" + type + "'");
        operation.type = type == "SR" ? Operation::send : type == "RR" ? Operation::read : Operation::write;
        if (at_number())
            operation.segment_size = number(*word++);
        if (at_number())
            operation.segments = number(*word++);
        if (word != words.end() && *word == "-f") {
            insist(operation.type == Operation::send, "-f applies to SR only");
            operation.reap_late = 1;
            ++word;
        }
        plan.operations[plan.operation_count++] = operation;
    }
}

void check_bounds(const TransactionPlan& plan) {
    insist(plan.operation_count >= 1 && plan.operation_count <= TransactionPlan::max_operations,
           "a transaction needs 1 to 64 operations, such as: client SR 256 server RW 4096 2");
    insist(plan.iterations >= 1, "a transaction needs at least one iteration");
    insist(plan.threads >= 1 && plan.threads <= max_threads, "a transaction takes 1 to 256 threads");
    const std::uint64_t connections = std::uint64_t{plan.threads} * plan.endpoints;
    insist(connections >= 1 && connections <= max_connections,
           "a transaction takes 1 to 4096 endpoints in all");
    insist(plan.waiting <= TransactionPlan::on_cno, "unknown way to wait");
    std::uint64_t bytes = 0;
    for (const Operation& operation : std::span(plan.operations, plan.operation_count)) {
        insist(operation.type <= Operation::write, "unknown operation");
        insist(operation.segments >= 1 && operation.segments <= max_segments,
               "an operation takes 1 to 64 segments");
        bytes += std::uint64_t{operation.segment_size} * operation.segments;
    }
    insist(bytes * connections <= max_memory, "the transaction's buffers exceed 1 GiB");
}

} // namespace conform
