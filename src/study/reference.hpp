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

}  // namespace halfulp::study
