#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include <halfulp/numerics.hpp>
#include <halfulp/primitive.hpp>

#include "spec/traits.hpp"

namespace halfulp::checking {

/// The root mean square of a rounding error, in units of u|y|, for y spread evenly over a binade's logarithm.
inline constexpr double typical_rounding = 0.43;

/// The absolute error allowed to a tiny result. Honest backends flush subnormals, but not in the formats of
/// small range.
inline double underflow(const NumberFormat& format) {
  return format.smallest_normal() * (format.min_exponent <= -126 ? 1 : format.unit());
}

/// Whether a result of this value surely needed no rounding. In f64 that is known of short numbers only.
inline bool holds(const NumberFormat& format, double y) {
  const std::uint64_t dropped = (std::uint64_t{1} << (53 - std::min(format.precision, 24))) - 1;
  return ((std::bit_cast<std::uint64_t>(y) & dropped) == 0) &
         ((y == 0) | (std::abs(y) >= format.smallest_normal()));
}

/// To nearest even or toward zero, with no overflow.
double rounded_to(const NumberFormat& format, double y, bool truncate);

using spec::Allowance;

/// What a backend is taken to do: its machine's arithmetic, its functions' errors, and its other formulas.
struct Assumptions {
  Assumptions();

  /// Budgets allow any order of summation, with or without fma, whatever this says. Its accumulator also
  /// holds the steps inside a composite. Its flushing changes the reference.
  Emulated machine;
  std::array<Allowance, primitive::unary_count> unary;
  Allowance divide, power;

  // These widen the budgets.
  bool one_pass_variance = false;
  bool winograd = false;

  // These change the reference.
  bool truncates_casts = false;
  bool unbiased_variance = false;
  bool tanh_gelu = false;

  Allowance& allowance(primitive::Unary function) { return unary.at(static_cast<std::size_t>(function)); }
  Allowance allowance(primitive::Unary function) const {
    return unary.at(static_cast<std::size_t>(function));
  }
  /// Whether a rounding may err by a whole ULP.
  bool truncates() const { return machine.rounding != Emulated::Rounding::nearest; }
  /// The format that holds a value of `dtype`. Integers are followed in f64.
  const NumberFormat& stored(DType dtype) const;
  /// The format in which a value of `dtype` is worked out.
  const NumberFormat& working(DType dtype) const;
};

}  // namespace halfulp::checking
