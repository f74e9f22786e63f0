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
Recorded replay(const Subject& subject, const RegionNodes& region, Tape& tape, const Recorded& start);

/// The name under which the backend supplied a cut; else the node's own, which may be empty.
std::string boundary_name(const Subject& subject, NodeId id);

}  // namespace checking
}  // namespace halfulp
