// The two ends of a test. Each throws if either fails.
#pragma once

#include "tools/common/address.hpp"
#include "tools/dat-perf/control.hpp"
#include "tools/dat-perf/options.hpp"

#include <optional>

namespace dapl::perf {

// `route` is this end's address on the control channel; a local run has none.
void run_client(const Options& options, Control& control, const std::optional<tools::Address>& route);
// The adapter and the GPU of `options`, where given, replace those of the client's plan.
void run_server(const Options& options, const Plan& plan, Control& control,
                const std::optional<tools::Address>& route);

} // namespace dapl::perf
