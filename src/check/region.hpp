#pragma once

#include <map>
#include <string>
#include <vector>

#include "check/subject.hpp"

namespace halfulp {

/// A region as a network of its own.
struct Report::Region {
  Network network;
  NamedTensors inputs;
  /// The name of its one output, and what the backend gave for it.
  std::string output;
  Tensor got;
};

namespace checking {

std::shared_ptr<const Report::Region> extract_region(const Subject& subject, const Claim& claim);

using Recorded = std::map<NodeId, Value>;
/// Records the region's nodes again. `start` gives the values of its boundary.
Recorded replay(const Graph& graph, const RegionNodes& region, Tape& tape, const Recorded& start);

}  // namespace checking
}  // namespace halfulp
