#pragma once

#include "check/budget/estimate.hpp"

// Quantisers: round, floor, ceil and trunc, and the casts to an integer or to a float of 8 bits or fewer.
// Such a rounding is part of the function. A backend has the model's level, except where its own errors reach
// across a midpoint.
namespace halfulp::checking {

/// Whether the step rounds to levels a value that the backend has only approximately.
bool is_quantiser(const Step& step);
/// The operand of a quantiser, which a backend may round after it has added a zero point.
Estimate with_zero_point(const Step& quantiser);
/// A quantiser's result, unless its midpoints are treated `as_branches`.
Estimate quantised(const Step& step);

/// Whether the step does exact arithmetic on levels that are held in floats.
bool keeps_levels_whole(const Step& step);
/// Sets the `levels` of any step's result, and carries the `variants` of its operands through it.
void follow_levels(const Step& step, Estimate& result);

/// The treatment that a tensor with this history needs.
Midpoints treatment_of(const Levels& levels);
/// An integer tensor as floats, with its variants as deviations.
Estimate as_numbers(const Arrays& arrays, const Estimate& x);

}  // namespace halfulp::checking
