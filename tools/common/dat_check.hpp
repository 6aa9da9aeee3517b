// DAT results as text, and as exceptions.
#pragma once

#include <dat2/udat.h>

#include <stdexcept>
#include <string>

namespace dapl::tools {

// "DAT_INVALID_PARAMETER (DAT_INVALID_ARG2)"; a value that dat_strerror does not know, in hexadecimal.
std::string error_text(DAT_RETURN result);
std::string event_text(DAT_EVENT_NUMBER event);
std::string status_text(DAT_DTO_COMPLETION_STATUS status);

// The library's cause and remedy for this thread's last failed control call. Empty if it has none, as is
// always so when the tool runs on another vendor's libdat2.
std::string last_error_cause();

class DatError : public std::runtime_error {
public:
    DatError(DAT_RETURN result, const std::string& action, const std::string& cause = {});
    [[nodiscard]] DAT_RETURN result() const { return result_; }

private:
    DAT_RETURN result_;
};

// For control calls: throws a DatError that names the action, the result and the library's cause.
void check(DAT_RETURN result, const std::string& action);

[[noreturn]] void throw_dat_error(DAT_RETURN result, const char* action);

// For posts and dequeues, which record no cause. Success costs one comparison.
inline void check_data_path(DAT_RETURN result, const char* action) {
    if (result != DAT_SUCCESS) [[unlikely]]
        throw_dat_error(result, action);
}

} // namespace dapl::tools
