#pragma once

#include "kernels/elementwise/spans.hpp"

namespace halfulp::kernels::elementwise {

/// An estimate of exp, sigmoid or erfc that is positive and at most this may have saturated.
inline constexpr double faint = 0x1p-399;
/// The estimates of exp and expm1 decline above this.
inline constexpr double largest_exp_argument = 700;

/// The first tier: a function in plain doubles. The kernel may run in place. A result y is NaN where it
/// declines. Otherwise y has the sign of the true value, and is zero or infinite only if that value is. Where
/// exp, sigmoid or erfc of a finite argument is below 2^-400, y is from 2^-402 to `faint`. Any other true
/// value is within `error`·|y| of y, and |y| < 2^1010. `error` is the same on every instruction set.
struct Estimate {
  Kernel kernel = nullptr;
  double error = 0;
};

/// The kernel is null for a function that has none. estimates-inl.hpp has the same functions on one vector.
Estimate estimate_of(Kernels kernels, primitive::Unary function);

}  // namespace halfulp::kernels::elementwise
