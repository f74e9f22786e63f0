#pragma once

#include <map>
#include <set>
#include <vector>

#include "check/subject.hpp"

// Regions under `ideal`, for where f64 is too coarse a reference.
namespace halfulp::checking {

/// The values of `nodes` in real arithmetic from the cuts before them. Empty if that would take more than a
/// few seconds.
std::map<NodeId, Tensor> ideal_values(const Subject& subject, const std::vector<NodeId>& nodes,
                                      const Execution& execution);

/// Those of `nodes` that real arithmetic shows, in the same time, to have an element other than zero.
std::set<NodeId> surely_not_zero(const Subject& subject, const std::vector<NodeId>& nodes,
                                 const Execution& execution);

}  // namespace halfulp::checking
