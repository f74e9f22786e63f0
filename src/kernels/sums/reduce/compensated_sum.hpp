#pragma once

#include <cmath>

namespace halfulp::kernels::sums {

/// A sum that lies within `error` of high + low. `high` is the plain floating-point sum, so it has the right
/// sign if all terms are zeros. `error` is the sum of all that was lost, so it is zero if nothing was.
struct CompensatedSum {
  double high = -0.0, low = 0, error = 0;
  /// The sum of the terms times `shrinking`, which cannot overflow. So if it is not finite, a term is not,
  /// and it is the result. It is kept only for terms of f64, since narrower ones cannot make `high` overflow.
  double shrunk = 0;
  static constexpr double shrinking = 0x1p-64;

  void add(double term) {
    add_low(add_exactly(high, term));
    shrunk += term * shrinking;
  }
  void add(const CompensatedSum& other) {
    add_low(add_exactly(high, other.high));
    shrunk += other.shrunk;
    add_low(other.low);
    error += other.error;
  }

 private:
  /// Returns exactly what the rounding lost (Knuth's TwoSum).
  static double add_exactly(double& sum, double term) {
    const double before = sum;
    sum = before + term;
    const double taken = sum - before;
    return (before - (sum - taken)) + (term - taken);
  }
  void add_low(double term) { error += std::abs(add_exactly(low, term)); }
};

}  // namespace halfulp::kernels::sums
