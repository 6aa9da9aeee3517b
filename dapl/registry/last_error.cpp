#include "dapl/registry/last_error.hpp"

#include "dapl/registry/provider_library.hpp"
#include "dapl/support/log.hpp"

#include <array>

namespace dapl::registry {
namespace {

// Has no destructor, so it can be used while a thread or the process exits.
struct LastError {
    DAT_RETURN status;
    const void* provider_code;
    std::array<char, 1024> text; ///< empty until there are words for it

    void set_text(const std::string& words) { text[words.copy(text.data(), text.size() - 1)] = '\0'; }
};

thread_local LastError last;

std::string status_name(DAT_RETURN status) {
    const char* type = nullptr;
    const char* subtype = nullptr;
    if (dat_strerror(status, &type, &subtype) != DAT_SUCCESS)
        return concat("status ", hex(status));
    return *subtype == '\0' ? type : concat(type, " (", subtype, ")");
}

} // namespace

DAT_RETURN record(DAT_RETURN status, const void* provider_code) {
    last.status = status;
    last.provider_code = provider_code;
    last.text[0] = '\0';
    return status;
}

DAT_RETURN record(const Failure& failure) {
    record(failure.status);
    last.set_text(failure.reason);
    return failure.status;
}

std::string provider_reason(DAT_RETURN status, const void* provider_code) {
    std::string reason = provider_code != nullptr ? provider_last_error(provider_code) : "";
    return reason.empty() ? status_name(status) : reason;
}

} // namespace dapl::registry

const char* dat_ng_last_error() {
    using namespace dapl::registry;
    if (last.status != DAT_SUCCESS && last.text[0] == '\0')
        guarded([] { last.set_text(provider_reason(last.status, last.provider_code)); });
    return last.text.data();
}
