#pragma once

#include <map>
#include <set>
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

/// The values of `nodes` in real arithmetic from the cuts before them. Empty if that would take more than a
/// few seconds.
std::map<NodeId, Tensor> ideal_values(const Subject& subject, const std::vector<NodeId>& nodes,
                                      const Execution& execution);

/// Those of `nodes` that real arithmetic shows, in the same time, to have an element other than zero.
std::set<NodeId> surely_not_zero(const Subject& subject, const std::vector<NodeId>& nodes,
                                 const Execution& execution);

/// The name under which the backend supplied a cut; else the node's own, which may be empty.
std::string boundary_name(const Subject& subject, NodeId id);

}  // namespace checking
}  // namespace halfulp
