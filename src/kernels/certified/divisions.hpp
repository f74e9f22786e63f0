#pragma once

#include "kernels/certified/steps.hpp"

namespace halfulp::kernels::certified {

/// Steps with the same real value, in which divisions by whole constants come last. No precision shows that
/// (1/3)·x is exactly a tie, but x/3 is exact if it is one. The gradient of any mean has that form.
Steps with_division_last(const Steps& steps);

}  // namespace halfulp::kernels::certified
