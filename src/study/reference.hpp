#pragma once

#include <vector>

#include "engine/pass.hpp"
#include "engine/widened.hpp"

namespace halfulp::study {

/// The `needed` nodes under `ideal`. An uncertified element gets its lower bound.
Slots ideal_values(const Graph& graph, const Slots& leaves, const std::vector<bool>& needed,
                   const Execution& execution);

/// |got - reference| / |reference| in the Euclidean norm. Infinite if they differ in where they are NaN or
/// infinite, and 1 if they hold NaN and no number. Elements at or below `mask_level` are left out, unless
/// there are no others.
double relative_error(const Tensor& got, const Tensor& reference, double mask_level,
                      const kernels::Context& context);

/// For each node, the level at or below which its elements are masked attention scores; -inf if it has none.
/// Those would dwarf the scores beside them and hide their errors. `order` lists the operations that are
/// computed, and `values` holds their values and their operands'.
std::vector<double> mask_levels(const Graph& graph, const std::vector<NodeId>& order, const Slots& values);

}  // namespace halfulp::study
