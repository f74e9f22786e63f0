#pragma once

#include <vector>

#include "check/regions/regions.hpp"

namespace halfulp::checking {

/// Consecutive claims that are judged together.
struct Group {
  /// Positions in `Regions::claims`.
  std::vector<std::size_t> claims;
  double work = 0;
};

/// All the claims, in order. Those whose regions overlap much are in one group, so that the work of all
/// groups is a few times that of the graph at most. Other overlaps are computed again.
std::vector<Group> groups_of(const Regions& regions);

}  // namespace halfulp::checking
