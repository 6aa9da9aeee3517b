#include "tools/dat-conform/fabric/command.hpp"

#include "tools/dat-conform/fabric/agent.hpp"
#include "tools/dat-conform/fabric/coordinator.hpp"
#include "tools/dat-conform/fabric/host_list.hpp"
#include "tools/dat-conform/fabric/reports.hpp"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

namespace conform::fabric {
namespace {

constexpr double longest_soak = 30 * 24 * 3600;
// In milliseconds for each second of the time limit. A batch is sized to take a measurement's time, and must
// end well within a third of the limit, after which its link counts as silent.
constexpr unsigned longest_measurement = 40;

double seconds_in(const std::string& time) {
    static const std::map<std::string, double> units{{"", 1},     {"s", 1},    {"m", 60},
                                                     {"min", 60}, {"h", 3600}, {"d", 24 * 3600}};
    char* rest = nullptr;
    const double number = std::strtod(time.c_str(), &rest);
    const auto unit = units.find(rest);
    if (unit == units.end() || !(number > 0) || number * unit->second > longest_soak)
        throw std::invalid_argument("--soak takes a time such as 90, 30m or 12h, up to 30d, and not '" +
                                    printable(time) + "'");
    return number * unit->second;
}

// A user who has set DAT_ADAPTERS has said which adapters are meant.
std::vector<std::string> adapters_in(std::string list) {
    if (!list.empty() && (',' + list + ',').find(",,") != std::string::npos)
        throw std::invalid_argument("--ia " + printable(list) + " has an empty adapter name");
    if (const char* listed = std::getenv("DAT_ADAPTERS"); list.empty() && listed != nullptr)
        list = listed;
    std::istringstream words(list);
    std::vector<std::string> adapters;
    for (std::string adapter; std::getline(words >> std::ws, adapter, ',');)
        if (!adapter.empty() && std::ranges::count(adapters, adapter) == 0)
            adapters.push_back(adapter);
    return adapters;
}

// Only a file can take one report after another. A pipe, a terminal or our own output gets the last alone.
bool can_be_rewritten(const std::string& path) {
    std::error_code absent;
    const auto status = std::filesystem::status(path, absent);
    return !std::filesystem::is_other(status) &&
           !std::filesystem::equivalent(path, "/proc/self/fd/1", absent);
}

void write_reports(const Command& command, const Survey& survey, bool to_files) {
    const auto write = [&](const std::string& path, std::string (*report)(const Survey&)) {
        if (path.empty() || can_be_rewritten(path) != to_files)
            return;
        // The old report stays until the new one is ready.
        const std::string text = report(survey);
        if (!(std::ofstream(path, to_files ? std::ios::trunc : std::ios::app) << text).flush())
            throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
    };
    write(command.json_path, survey_json);
    write(command.junit_path, [](const Survey& found) { return junit_report("fabric", test_cases(found)); });
    write(command.svg_path, heat_map);
}

} // namespace

bool prove(Command command) {
    if (command.agent)
        run_agent();
    Plan& plan = command.plan;
    plan.hosts = gather_hosts(command.host_lists, command.hostfile);
    plan.adapters = adapters_in(command.adapters);
    plan.soak = command.soak.empty() ? 0 : seconds_in(command.soak);
    if (const unsigned most = longest_measurement * plan.time_limit; plan.milliseconds > most)
        throw std::invalid_argument("--timeout " + std::to_string(plan.time_limit) +
                                    " leaves time for a --duration of at most " + std::to_string(most));
    std::optional<Baseline> baseline;
    if (!command.baseline_path.empty())
        baseline.emplace(command.baseline_path, plan.hosts);
    std::error_code absent;
    if (baseline && std::filesystem::equivalent(command.baseline_path, command.json_path, absent))
        throw std::invalid_argument("--json would overwrite the baseline; give it another file");

    const auto [survey, signal] =
        survey_fabric(plan, baseline,
                      {[](const std::string& line) { std::cout << printable(line) << std::endl; },
                       [&](const Survey& found) { write_reports(command, found, true); }});
    std::cout << text_report(survey) << std::flush;
    write_reports(command, survey, false);
    if (signal != 0)
        std::raise(signal);
    return survey.healthy();
}

} // namespace conform::fabric
