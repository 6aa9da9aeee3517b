// Settings read from the environment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace dapl {

/// The value of a variable. Unset and empty are the same, and set-user-id programs see nothing.
std::optional<std::string> env_text(const char* name);

/// A number in any C base. A malformed value, or one outside [low, high], is reported on standard error
/// and ignored.
std::optional<std::uint64_t> env_number(const char* name, std::uint64_t low, std::uint64_t high);

bool runs_under_valgrind();

} // namespace dapl
