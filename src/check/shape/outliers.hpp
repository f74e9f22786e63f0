#pragma once

#include <halfulp/dtype.hpp>

#include "check/shape/errors.hpp"

namespace halfulp::checking {

/// A backend shows its own precision in most of a tensor, and is held to that in the rest.
struct Outliers {
  /// The median row's error over the ensemble's.
  double own_level = 0;
  /// The error of the row, column, head or tile that stands out most, and the most that would pass. Both are
  /// multiples of the backend's own noise.
  double worst = 0, limit = 1;
  /// The variance that each element is held to.
  Elements variance;

  bool are_found() const { return worst > limit; }
};

/// `errors` has a spread, and was rounded to `format` in the end.
/// `from_exact` is the distance from `exact`, or empty. That is an honest backend, whose few roundings may
/// fall unevenly, so a part that is near it does not stand out.
Outliers outliers_in(const Errors& errors, const NumberFormat& format, bool is_gradient,
                     std::span<const double> from_exact = {});

}  // namespace halfulp::checking
