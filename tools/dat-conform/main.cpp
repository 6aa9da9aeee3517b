// The command line of dat-conform.
#include "tools/dat-conform/fabric/command.hpp"
#include "tools/dat-conform/plans.hpp"
#include "tools/dat-conform/report.hpp"

#include <CLI/CLI.hpp>
#include <boost/algorithm/string/join.hpp>

#include <csignal>
#include <cstring>
#include <fnmatch.h>
#include <fstream>
#include <iostream>
#include <sys/resource.h>

namespace conform {
namespace {

constexpr int some_failed = 1;
constexpr int could_not_run = 2;
constexpr std::uint16_t default_port = 45279;
constexpr unsigned check_time_limit = 30;
constexpr unsigned subcommand_time_limit = 3600;

struct Request {
    Options options;
    std::vector<std::string> patterns, excluded;
    std::string junit_path, json_path;
    bool list = false;
    bool server = false;
    TransactionPlan transaction;
    std::vector<std::string> kinds;
    LimitsPlan limits;
    fabric::Command fabric;
};

// A pattern is a check's name, its group or a shell wildcard.
bool matches(const std::string& pattern, const Check& check) {
    return fnmatch(pattern.c_str(), check.name, 0) == 0 ||
           fnmatch((pattern + ".*").c_str(), check.name, 0) == 0;
}

std::vector<const Check*> select_checks(const Request& request) {
    for (const auto* patterns : {&request.patterns, &request.excluded})
        for (const std::string& pattern : *patterns)
            if (std::ranges::none_of(all_checks(),
                                     [&](const Check& c) { return c.listed && matches(pattern, c); }))
                throw std::invalid_argument("no check matches '" + pattern + "'; --list shows their names");
    std::vector<const Check*> selected;
    for (const Check& check : all_checks()) {
        const auto matching = [&](const std::string& pattern) { return matches(pattern, check); };
        if (check.listed && (request.patterns.empty() || std::ranges::any_of(request.patterns, matching)) &&
            std::ranges::none_of(request.excluded, matching))
            selected.push_back(&check);
    }
    if (selected.empty())
        throw std::invalid_argument("every selected check is excluded");
    return selected;
}

void write_file(const std::string& path, const std::string& text, std::ios::openmode mode = std::ios::trunc) {
    if (path.empty())
        return;
    std::ofstream file(path, mode);
    if (!(file << text).flush())
        throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
}

// Finds an unwritable path before the run, without emptying an earlier report.
void try_report_files(const Request& request) {
    for (const std::string& path : {request.junit_path, request.json_path})
        write_file(path, "", std::ios::app);
}

int run_fabric(Request& request) {
    fabric::Command& command = request.fabric;
    command.adapters = request.options.adapter;
    command.plan.time_limit = request.options.time_limit;
    command.json_path = request.json_path;
    command.junit_path = request.junit_path;
    return fabric::prove(command) ? 0 : some_failed;
}

int run(Request& request, const std::vector<const Check*>& checks, const std::string& argument) {
    try_report_files(request);
    if (const std::string ends = prepare_run(request.options); !ends.empty())
        std::cout << "Checking " << ends << std::endl;
    std::size_t done = 0;
    const auto results = run_checks(request.options, checks, argument, [&](const Result& result) {
        std::cout << progress_line(result, ++done, checks.size()) << std::flush;
    });
    std::cout << summary(results) << std::flush;
    write_file(request.junit_path, junit_report(request.options.adapter, results));
    write_file(request.json_path, json_report(request.options.adapter, results));
    return count(results, Outcome::failed) == 0 ? 0 : some_failed;
}

void declare_options(CLI::App& app, Request& request) {
    Options& options = request.options;
    options.port = default_port;
    app.set_version_flag("--version", "dat-conform " DAT_CONFORM_VERSION);
    app.add_option("PATTERN", request.patterns, "Checks to run: names, groups or wildcards (default: all)");
    app.add_option("-x,--exclude", request.excluded, "Leave out the checks that match")
        ->allow_extra_args(false);
    app.add_flag("-l,--list", request.list, "Show each check's name and rule, and run nothing");
    app.add_option_function<std::vector<std::string>>(
           "-D,--ia", [&options](const auto& names) { options.adapter = boost::join(names, ","); },
           "The adapter to judge (default: soft, or across hosts a reachable one)")
        ->allow_extra_args(false);
    auto* server = app.add_flag("--server", request.server, "Run the passive ends for clients");
    app.add_option("--client", options.server_host, "Run the passive ends on the server at HOST")
        ->type_name("HOST")
        ->excludes(server);
    app.add_option("--port", options.port, "The server's TCP port")->capture_default_str();
    app.add_option("--bind", options.bind_address, "The server's address (default: all)")->needs(server);
    app.add_flag("--once", options.once, "End the server when a client has finished")->needs(server);
    app.add_option("-j,--jobs", options.jobs, "Checks to run at once (default: 1)")->check(CLI::Range(1, 64));
    app.add_option("--timeout", options.time_limit,
                   "Seconds for each check, host or pair (default: 30; 3600 for transaction and limits)")
        ->check(CLI::Range(1U, max_time_limit));
    app.add_option("--junit", request.junit_path, "Write JUnit XML")->type_name("FILE")->excludes(server);
    app.add_option("--json", request.json_path, "Write JSON")->type_name("FILE")->excludes(server);
    app.add_flag("-v,--verbose", options.verbose, "Show what the library prints, also in checks that pass");
}

CLI::App* declare_transaction(CLI::App& app, TransactionPlan& plan) {
    auto* command = app.add_subcommand("transaction", "Repeat a list of transfers, as dapltest -T T does");
    command->footer("Then the operations: client|server SR|RR|RW [SIZE [SEGMENTS]] [-f] ...");
    command->add_option("-i,--iterations", plan.iterations, "Times to run the list")->capture_default_str();
    command->add_option("-t,--threads", plan.threads, "Threads at each end")->capture_default_str();
    command->add_option("-w,--endpoints", plan.endpoints, "Endpoints for each thread")->capture_default_str();
    command->add_flag_callback(
        "-V,--validate", [&plan] { plan.validate = 1; }, "Check every byte");
    auto* polling = command->add_flag_callback(
        "-P,--poll", [&plan] { plan.waiting = TransactionPlan::by_polling; }, "Poll for completions");
    command
        ->add_flag_callback(
            "-Q,--cno", [&plan] { plan.waiting = TransactionPlan::on_cno; }, "Wait for completions on a CNO")
        ->excludes(polling);
    return command;
}

CLI::App* declare_fabric(CLI::App& app, fabric::Command& request) {
    fabric::Plan& plan = request.plan;
    auto* command = app.add_subcommand("fabric", "Connect, verify and measure every pair of a set of hosts");
    command->footer("Without a list of hosts, the Slurm allocation is used. --timeout, --json and --junit "
                    "apply too, and --ia takes an adapter for each rail (default: every port).");
    command
        ->add_option_function<std::string>(
            "--hosts", [&request](const std::string& list) { request.host_lists.push_back(list); },
            "Names with commas between; node[01-16] is a range")
        ->type_name("LIST")
        ->trigger_on_parse();
    command->add_option("--hostfile", request.hostfile, "A file with a host on each line")->type_name("FILE");
    command->add_option("--launcher", plan.launcher, "Runs as: COMMAND HOST sh")
        ->type_name("COMMAND")
        ->capture_default_str();
    command
        ->add_option("--program", plan.program, "dat-conform on the hosts (default: the same path as here)")
        ->type_name("PATH");
    command->add_option("--duration", plan.milliseconds, "Milliseconds for each measurement")
        ->capture_default_str()
        ->check(CLI::Range(1U, 60'000U));
    command->add_option("--min-bandwidth", plan.least_bandwidth, "Slow below this (default: half the usual)")
        ->type_name("MIB/S")
        ->check(CLI::NonNegativeNumber);
    command->add_option("--max-latency", plan.most_latency, "Slow above this (default: 5 times the usual)")
        ->type_name("US")
        ->check(CLI::PositiveNumber);
    command->add_option("--soak", request.soak, "Then load all links at once for this long: 90, 30m, 12h")
        ->type_name("TIME");
    command->add_option("--baseline", request.baseline_path, "Name what has become worse since this JSON")
        ->type_name("FILE");
    command->add_option("--svg", request.svg_path, "Write a heat map")->type_name("FILE");
    command->add_flag("--agent", request.agent)->group("");
    return command;
}

// The operation list is cut off before CLI11 sees it, because its "-f" belongs to the operation before it.
std::vector<std::string> take_operations(std::vector<std::string>& words) {
    const auto is_end = [](const std::string& word) { return word == "client" || word == "server"; };
    const auto first = std::find_if(std::ranges::find(words, "transaction"), words.end(), is_end);
    const auto last = std::find_if(
        first, words.end(), [](const std::string& word) { return word.starts_with('-') && word != "-f"; });
    std::vector<std::string> operations(first, last);
    words.erase(first, last);
    return operations;
}

// Some checks hold a thousand connections, more than the usual soft limit allows.
void allow_many_descriptors() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

int run_command_line(std::vector<std::string> words) {
    Request request;
    CLI::App app("Checks a DAT 2.0 library against the specification and the needs of real programs.",
                 "dat-conform");
    app.fallthrough()->require_subcommand(0, 1);
    declare_options(app, request);
    const CLI::App* transaction = declare_transaction(app, request.transaction);
    const CLI::App* whole_fabric = declare_fabric(app, request.fabric);
    CLI::App* limits =
        app.add_subcommand("limits", "Count the objects that can be created, as dapltest -T L does");
    limits->add_option("KIND", request.kinds, "What to count (default: all)")
        ->check(CLI::IsMember(limit_kinds));
    limits->add_option("-m,--max", request.limits.most, "Stop counting here")
        ->capture_default_str()
        ->check(CLI::Range(1, 100'000'000));

    const std::vector<std::string> operations = take_operations(words);
    try {
        app.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : could_not_run;
    }
    const bool subcommand = *transaction || *limits || *whole_fabric;
    if ((subcommand || request.server) && !request.patterns.empty())
        throw std::invalid_argument("unexpected argument '" + request.patterns.front() + "'");
    if (subcommand && (request.server || request.list))
        throw std::invalid_argument(
            "--server and --list take no subcommand; a server runs what its client asks for");
    if (*whole_fabric && !request.options.server_host.empty())
        throw std::invalid_argument("fabric takes no --client: it starts itself on each host");
    if (request.options.time_limit == 0)
        request.options.time_limit = subcommand && !*whole_fabric ? subcommand_time_limit : check_time_limit;
    allow_many_descriptors();
    // A fallback would pass in place of the adapter that is to be proved.
    unsetenv("DAT_FALLBACK_IA");

    if (request.list) {
        for (const Check* check : select_checks(request))
            std::printf("%-34s %s\n", check->name, check->rule);
        return 0;
    }
    if (request.server) {
        serve(request.options);
        return 0;
    }
    if (*whole_fabric)
        return run_fabric(request);
    if (!subcommand)
        return run(request, select_checks(request), {});

    const std::string name = app.get_subcommands().front()->get_name();
    const auto check = std::ranges::find(all_checks(), name, &Check::name);
    if (*transaction) {
        parse_operations(operations, request.transaction);
        check_bounds(request.transaction);
        return run(request, {&*check}, to_argument(request.transaction));
    }
    for (const std::string& kind : request.kinds.empty() ? limit_kinds : request.kinds)
        request.limits.kinds |= 1U << (std::ranges::find(limit_kinds, kind) - limit_kinds.begin());
    return run(request, {&*check}, to_argument(request.limits));
}

} // namespace
} // namespace conform

int main(int argc, char** argv) {
    try {
        return conform::run_command_line({argv + 1, argv + argc});
    } catch (const std::exception& error) {
        std::fprintf(stderr, "dat-conform: %s\n", error.what());
        return conform::could_not_run;
    }
}
