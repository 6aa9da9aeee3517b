// How a provider's control calls fail. The core alone turns a fault into a DAT return code.
#pragma once

#include <stdexcept>
#include <string>

namespace dapl::transport {

enum class Fault {
    no_device,    ///< The adapter is absent, down or has no address.
    bad_argument, ///< The caller asked for something that can never work.
    bad_address,  ///< The remote address is of a kind that this adapter cannot reach.
    unsupported,  ///< The device lacks the feature.
    exhausted,    ///< Memory, descriptors or a device limit ran out.
    in_use,       ///< The qualifier is taken.
    busy,         ///< The object cannot change in its present state.
    internal,
};

/// `what()` is one line for the user: what failed, why, and the remedy where one is known.
class Error : public std::runtime_error {
public:
    Error(Fault fault, const std::string& explanation) : std::runtime_error(explanation), fault_(fault) {}
    [[nodiscard]] Fault fault() const { return fault_; }

private:
    Fault fault_;
};

/// Throws the Error that fits an errno value, for a failed attempt to `action`.
[[noreturn]] void throw_errno(int error, const std::string& action);

} // namespace dapl::transport
