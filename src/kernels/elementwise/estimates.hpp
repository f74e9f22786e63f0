#pragma once

#include "kernels/elementwise/spans.hpp"

namespace halfulp::kernels::elementwise {

/// The first tier: a function in plain doubles. A result y is NaN where the kernel declines. Otherwise the
/// true value, and that value rounded to f64, have y's sign and lie within `error`·|y| of y; a zero or an
/// infinity is the rounded value itself, and any other y is within 2^±1010.
struct Estimate {
  Kernel kernel = nullptr;
  double error = 0;
};

/// The kernel is null for a function that has none.
Estimate estimate_of(Kernels kernels, primitive::Unary function);

}  // namespace halfulp::kernels::elementwise
