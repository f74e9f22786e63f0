#pragma once

#include <map>
#include <set>
#include <vector>

#include "check/regions/regions.hpp"

// Regions under `ideal`, for where f64 is too coarse a reference.
namespace halfulp::checking {

/// The values of the claims at `nodes` whose regions are all f64, in real arithmetic from the cuts before
/// them. Empty if that would take more than a few seconds.
std::map<NodeId, Tensor> ideal_values(const Regions& regions, const std::vector<NodeId>& nodes,
                                      const Execution& execution);
/// Whether it would not, for all the claims.
bool affords_ideal_values(const Regions& regions);

/// Those of `nodes` that real arithmetic shows, in the same time, to have an element other than zero.
std::set<NodeId> surely_not_zero(const Regions& regions, const std::vector<NodeId>& nodes,
                                 const Execution& execution);

}  // namespace halfulp::checking
