#pragma once

#include <halfulp/check.hpp>
#include <halfulp/graph.hpp>

namespace halfulp::checking {

/// Fills in `sharpened_by`, for each finding that is no pass or a weak one. `graph` has no gradients
/// recorded.
void suggest_splits(const Graph& graph, const TensorFile& supplied, const CheckOptions& options,
                    Report& report);

}  // namespace halfulp::checking
