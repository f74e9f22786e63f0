#pragma once

#include "check/budget/estimate.hpp"

namespace halfulp::checking {

/// As `loosened`, for a value that is rounded already, where a backend may have gone on from the unrounded
/// one. Equal elements then stand for different numbers, and do not err alike. If they did, the many ones in
/// a table of cosines would pass for a factor on all that it multiplies, and hide a wrong scale. `x` is the
/// part of a `whole` tensor from `start` on.
Estimate unrounded(const StepContext& context, const Estimate& x, const NumberFormat& precision,
                   const Shape& whole, const Shape& start);

}  // namespace halfulp::checking
