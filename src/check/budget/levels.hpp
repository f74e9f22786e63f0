#pragma once

#include "check/budget/estimate.hpp"

// Carries a quantiser's levels through the steps after it, integer ones included.
namespace halfulp::checking {

/// Whether the step does exact arithmetic on levels that are held in floats.
bool keeps_levels_whole(const Step& step);
/// Sets the `levels` of any step's result, and carries the `variants` of its operands through it.
void follow_levels(const Step& step, Estimate& result);

/// The treatment that a tensor with this history needs.
Midpoints treatment_of(const Levels& levels);
/// An integer tensor as floats, with its variants as deviations.
Estimate as_numbers(const Arrays& arrays, const Estimate& x);

}  // namespace halfulp::checking
