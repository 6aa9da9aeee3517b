#include "dapl/support/environment.hpp"

#include "dapl/support/log.hpp"

#include <cerrno>
#include <cstdlib>

namespace dapl {

std::optional<std::string> env_text(const char* name) {
    const char* value = secure_getenv(name);
    if (value == nullptr || *value == '\0')
        return std::nullopt;
    return value;
}

std::optional<std::uint64_t> env_number(const char* name, std::uint64_t low, std::uint64_t high) {
    const auto text = env_text(name);
    if (!text)
        return std::nullopt;
    char* end = nullptr;
    errno = 0;
    const std::uint64_t value = std::strtoull(text->c_str(), &end, 0);
    if (errno == 0 && *end == '\0' && text->find('-') == std::string::npos && value >= low && value <= high)
        return value;
    notice_once(concat("ignoring ", name, "=", *text, ": expected a number from ", low, " to ", high));
    return std::nullopt;
}

bool runs_under_valgrind() {
    static const bool found = env_text("LD_PRELOAD").value_or("").find("vgpreload") != std::string::npos;
    return found;
}

} // namespace dapl
