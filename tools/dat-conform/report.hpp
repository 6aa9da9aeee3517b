// Results as progress lines, a summary, JUnit XML and JSON.
#pragma once

#include "tools/dat-conform/session.hpp"

namespace conform {

std::size_t count(const std::vector<Result>& results, Outcome outcome);

std::string progress_line(const Result& result, std::size_t done, std::size_t total);
std::string summary(const std::vector<Result>& results);
std::string junit_report(const std::string& adapter, const std::vector<Result>& results);
std::string json_report(const std::string& adapter, const std::vector<Result>& results);

} // namespace conform
