#pragma once

#include "kernels/elementwise/spans.hpp"

// The second tier: functions in double-double. A result is correctly rounded to f64, or NaN where the kernel
// declines: outside the function's domain, at extreme arguments, and too close to a tie.
namespace halfulp::kernels::elementwise {

/// For each function that has no `basic_kernel`.
Kernel precise_kernel(Kernels kernels, primitive::Unary function);
/// (base, exponent)
Kernel precise_power_kernel(Kernels kernels);

}  // namespace halfulp::kernels::elementwise
