#pragma once

#include <vector>

#include "engine/pass.hpp"

namespace halfulp::study {

/// For each node, the level at or below which its elements are masked attention scores; -inf if it has none.
/// Those would dwarf the scores beside them and hide their errors. `order` lists the operations that are
/// computed, and `values` holds their values and their operands'.
std::vector<double> mask_levels(const Graph& graph, const std::vector<NodeId>& order, const Slots& values);

}  // namespace halfulp::study
