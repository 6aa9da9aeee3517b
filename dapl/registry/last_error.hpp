// The calling thread's last failure, as dat_ng_last_error reports it.
#pragma once

#include "dapl/registry/api.hpp"

#include <string>

namespace dapl::registry {

/// Thrown inside the registry, and caught at the C boundary.
struct Failure {
    DAT_RETURN status;
    std::string reason;
    bool from_provider = false; ///< a provider has written it to its own log
};

/// Records a failure and returns its status.
DAT_RETURN record(const Failure& failure);

/// Records a failure without words. `provider_code`, if not null, is any address in the provider that failed:
/// it is asked for the reason only if the program wants one.
DAT_RETURN record(DAT_RETURN status, const void* provider_code = nullptr);

/// The reason that the provider at this address gives for the thread's last failure, or else the name of
/// `status`.
std::string provider_reason(DAT_RETURN status, const void* provider_code);

/// Runs the body of a public call. Thread cancellation is no std::exception, so it passes through.
template <class Body>
DAT_RETURN guarded(Body body) {
    try {
        body();
        return DAT_SUCCESS;
    } catch (const Failure& failure) {
        return record(failure);
    } catch (const std::exception&) {
        return record(error(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY));
    }
}

} // namespace dapl::registry
