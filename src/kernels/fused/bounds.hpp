#pragma once

#include "kernels/fused/region.hpp"

// The elementwise kernels by which the first tier carries and checks its errors. "Kept" is NaN otherwise.
namespace halfulp::kernels::fused {

/// A value is certain if its error is at most this much of it.
inline constexpr double certain_error = 0x1p-16;

enum class Bounding : std::uint8_t {
  one_term,      ///< (a, x): a·|x|
  two_terms,     ///< (a, x, b, y): a·|x| + b·|y|
  three_terms,   ///< likewise
  ratio,         ///< (error, y): error / |y|, and 0 if the error is
  certain,       ///< (y, error): y is kept if it is certain
  certain_sum,   ///< (y, error, a, b, floor): the same, and beyond the floor unless a or b is zero
  in_range,      ///< (y, low, high): y is kept if |y| is between them, zero or infinite
  ordinary,      ///< (y, low, high): y is kept if |y| is between them
  at_most,       ///< (y, limit): y is kept if so
  at_least,      ///< likewise
  of_exponent,   ///< (x, error): the error is kept if it is small, and is 0 if exp(x) is faint even so
  select,        ///< (condition, a, b): NaN for a condition that is
  lost,          ///< (a, b): the magnitude of what rounding a + b loses
  power,         ///< (y, a, b): y = pow(a, b) is kept if it is far from overflow and underflow, or a is zero
  radius,        ///< (y, error, floor): as `certified::Balls` has it
  lower_end,     ///< (a, b, error): a double that rounds as a + b - error does
  upper_end,     ///< likewise
  multiply_add,  ///< (a, b, c): a·b + c, rounded once or twice
};

elementwise::Kernel bounding_kernel(Kernels kernels, Bounding bounding);
elementwise::Kernel compare_kernel(Kernels kernels, primitive::Binary comparison);

}  // namespace halfulp::kernels::fused
