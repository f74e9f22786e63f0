#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <span>

// Extremes and sorting order, for doubles and for integers.
namespace halfulp::spec {

inline double maximum(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<double>::quiet_NaN();
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

inline double minimum(double a, double b) { return -maximum(-a, -b); }

inline bool is_nan(double x) { return std::isnan(x); }
template <class Number>
bool is_nan(Number /*integer*/) {
  return false;
}

/// The order of `ArgSort`: NaN is the largest value, and the zeros are equal.
template <class Number>
bool sorts_before(Number a, Number b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

/// The place of the first NaN, else of the first of the largest or smallest values.
template <class Number>
std::size_t place_of_extreme(std::span<const Number> values, bool largest) {
  std::size_t best = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (is_nan(values[i])) return i;
    if (largest ? values[i] > values[best] : values[i] < values[best]) best = i;
  }
  return best;
}

}  // namespace halfulp::spec
