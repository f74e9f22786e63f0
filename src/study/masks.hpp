#pragma once

#include <vector>

#include "engine/pass.hpp"

namespace halfulp::study {

/// Finds masked attention scores, which would dwarf the scores beside them and hide their errors.
class Masks {
 public:
  /// `order` lists the operations that are computed.
  Masks(const Graph& graph, const std::vector<NodeId>& order);

  /// To be called for each of them in turn, while `values` holds its value and its operands'.
  void note(NodeId id, const Slots& values);
  /// The level at or below which the node's elements are masked; -inf if none is.
  double level(NodeId id) const { return levels_[id]; }

 private:
  const Graph& graph_;
  /// Whether something other than an exponential reads the node's values.
  std::vector<bool> is_seen_;
  std::vector<bool> follows_sum_;
  std::vector<double> levels_;
};

}  // namespace halfulp::study
