// A whole run: many trials on this host or against a server, and the server itself.
#pragma once

#include "tools/dat-conform/trial.hpp"

#include <functional>

namespace conform {

struct Options {
    std::string adapter;
    std::string server_host; // where the passive ends run; empty for this host
    std::string bind_address;
    std::uint16_t port = 0;
    unsigned time_limit = 0;
    unsigned jobs = 1;
    bool verbose = false;
    bool once = false; // the server ends when its first client has finished
};

struct Result {
    const Check* check;
    Verdict verdict;
    double seconds;
};

// Calls `finished` for each check as it ends, and returns the results in the order of `checks`. Throws
// std::runtime_error, before any check has run, if the adapter does not open or the server cannot be used.
std::vector<Result> run_checks(const Options& options, const std::vector<const Check*>& checks,
                               const std::string& argument,
                               const std::function<void(const Result&)>& finished);

void serve(const Options& options);

// Text from another process or host, made safe for a terminal, XML and JSON.
std::string printable(std::string text);

} // namespace conform
