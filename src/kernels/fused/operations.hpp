#pragma once

#include <cstdint>

namespace halfulp::kernels::fused {

/// A value is certain if its error is at most this much of it.
inline constexpr double certain_error = 0x1p-16;

/// The elementwise steps that run in registers. Limits and floors are constants.
/// A NaN may have any bits. "Kept" is NaN otherwise.
enum class Operation : std::uint8_t {
  copy,  ///< (x)
  neg,
  abs,
  sqrt,
  invert,
  add,  ///< (a, b)
  sub,
  sub_from,  ///< b - a
  mul,
  div,
  div_into,   ///< b / a
  not_above,  ///< (x, limit), for a limit that is neither zero nor NaN
  not_below,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  bit_and,
  bit_or,
  select,  ///< (condition, a, b)

  // By these the first tier carries and checks its errors.
  reciprocal,   ///< (x), within `reciprocal_error`, for a zero, an infinity or a magnitude within 2^±1000
  term,         ///< (x, a): a·|x|
  plus_term,    ///< (sum, x, a): sum + a·|x|
  ratio,        ///< (error, y): error / |y|, and 0 if the error is
  certain,      ///< (y, error): y is kept if it is certain
  certain_by,   ///< (error, y): the same
  plus_doubt,   ///< (sum, error, y, doubt): the sum, and the doubt too unless y is certain by that error
  plus_floor,   ///< (error, a, b, floor): the error, and the floor too unless a or b is zero
  in_range,     ///< (y, low, high): y is kept if |y| is between them, zero or infinite
  ordinary,     ///< (y, low, high): y is kept if |y| is between them
  not_huge,     ///< (y, high): y is kept if |y| is at most that
  at_most,      ///< (y, limit): y is kept if so
  at_least,     ///< likewise
  if_known,     ///< (x, y): y is kept if x is no NaN
  of_exponent,  ///< (error, x): the error is kept if it is small, and is 0 if exp(x) is faint even so
  difference,  ///< (a, b, error): 0 if they are equal, else a - b; kept unless they are nearer than the error
  lost,        ///< (a, b): the magnitude of what rounding a + b loses
  power,       ///< (y, a, b): y = pow(a, b) is kept if it is far from overflow and underflow, or a is zero
  radius,      ///< (error, y, floor): as `certified::Balls` has it
  lower_end,   ///< (error, a, b): a double that rounds as a + b - error does
  upper_end,   ///< likewise
};

inline constexpr double reciprocal_error = 2.25 * 0x1p-53;

}  // namespace halfulp::kernels::fused
