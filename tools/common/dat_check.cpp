#include "tools/common/dat_check.hpp"

#include <cstdio>
#include <dlfcn.h>

namespace dapl::tools {
namespace {

std::string hexadecimal(unsigned value) {
    char text[16];
    std::snprintf(text, sizeof text, "0x%x", value);
    return text;
}

} // namespace

std::string error_text(DAT_RETURN result) {
    const char* type = nullptr;
    const char* subtype = nullptr;
    if (dat_strerror(result, &type, &subtype) != DAT_SUCCESS || !type)
        return hexadecimal(result);
    return subtype && *subtype ? std::string(type) + " (" + subtype + ")" : type;
}

#define NAME_OF(value)                                                                                       \
    case value:                                                                                              \
        return #value

std::string event_text(DAT_EVENT_NUMBER event) {
    switch (event) {
        NAME_OF(DAT_DTO_COMPLETION_EVENT);
        NAME_OF(DAT_RMR_BIND_COMPLETION_EVENT);
        NAME_OF(DAT_CONNECTION_REQUEST_EVENT);
        NAME_OF(DAT_CONNECTION_EVENT_ESTABLISHED);
        NAME_OF(DAT_CONNECTION_EVENT_PEER_REJECTED);
        NAME_OF(DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
        NAME_OF(DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
        NAME_OF(DAT_CONNECTION_EVENT_DISCONNECTED);
        NAME_OF(DAT_CONNECTION_EVENT_BROKEN);
        NAME_OF(DAT_CONNECTION_EVENT_TIMED_OUT);
        NAME_OF(DAT_CONNECTION_EVENT_UNREACHABLE);
        NAME_OF(DAT_ASYNC_ERROR_EVD_OVERFLOW);
        NAME_OF(DAT_ASYNC_ERROR_IA_CATASTROPHIC);
        NAME_OF(DAT_ASYNC_ERROR_EP_BROKEN);
        NAME_OF(DAT_ASYNC_ERROR_TIMED_OUT);
        NAME_OF(DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR);
        NAME_OF(DAT_SOFTWARE_EVENT);
    default:
        return "event " + hexadecimal(event);
    }
}

std::string status_text(DAT_DTO_COMPLETION_STATUS status) {
    switch (status) {
        NAME_OF(DAT_DTO_SUCCESS);
        NAME_OF(DAT_DTO_ERR_FLUSHED);
        NAME_OF(DAT_DTO_ERR_LOCAL_LENGTH);
        NAME_OF(DAT_DTO_ERR_LOCAL_EP);
        NAME_OF(DAT_DTO_ERR_LOCAL_PROTECTION);
        NAME_OF(DAT_DTO_ERR_BAD_RESPONSE);
        NAME_OF(DAT_DTO_ERR_REMOTE_ACCESS);
        NAME_OF(DAT_DTO_ERR_REMOTE_RESPONDER);
        NAME_OF(DAT_DTO_ERR_TRANSPORT);
        NAME_OF(DAT_DTO_ERR_RECEIVER_NOT_READY);
        NAME_OF(DAT_DTO_ERR_PARTIAL_PACKET);
        NAME_OF(DAT_RMR_OPERATION_FAILED);
        NAME_OF(DAT_DTO_ERR_LOCAL_MM_ERROR);
    default:
        return "status " + hexadecimal(status);
    }
}

#undef NAME_OF

std::string last_error_cause() {
    const auto last_error = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "dat_ng_last_error"));
    const char* cause = last_error ? last_error() : nullptr;
    return cause ? cause : "";
}

DatError::DatError(DAT_RETURN result, const std::string& action, const std::string& cause)
    : std::runtime_error(action + ": " + error_text(result) + (cause.empty() ? "" : ": " + cause)),
      result_(result) {}

void check(DAT_RETURN result, const std::string& action) {
    if (result != DAT_SUCCESS)
        throw DatError(result, action, last_error_cause());
}

void throw_dat_error(DAT_RETURN result, const char* action) {
    throw DatError(result, action);
}

} // namespace dapl::tools
