#pragma once

#include <limits>

#include "check/measure.hpp"

namespace halfulp::checking {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
/// In units of the expected error: the most for one element, and for the root mean square of many. With few
/// degrees of freedom the second rises, to twice as much for a lone scalar.
inline constexpr double z_limit = 32, rms_z_limit = 4;

/// What the elements are held against. All are f64.
struct Yardstick {
  Tensor centre;
  std::optional<Tensor> worst;  ///< empty in a deep region
  Tensor sigma;
  double freedom = infinity;  ///< how many independent errors the tensor has, if fewer than its elements
};

Yardstick yardstick_of(const Evidence& evidence);
/// Moves the centre by the fragile branches that fit the error, and counts them in `result`.
void follow_flips(const Evidence& evidence, const Tensor& got, Yardstick& stick, Measurement& result);

}  // namespace halfulp::checking
