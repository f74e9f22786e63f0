#pragma once

#include <string>
#include <vector>

#include <halfulp/value.hpp>

namespace halfulp {

/// How one axis is resized. The scale is a ratio, so that a source halfway between two elements is exact.
struct Stretch {
  std::int64_t axis, from, to;
  double numerator, denominator;
  double roi_start = 0, roi_end = 1;

  /// `to`, before it was made whole.
  double ideal_extent() const { return static_cast<double>(from) * numerator / denominator; }
};

/// The texts are the values of ONNX's Resize.
struct Resampling {
  std::string mode, coordinates, rounding;
  double cubic_a;
  bool antialias, exclude_outside;
  double fill = 0;         ///< what a crop takes from outside the input
  bool every_tap = false;  ///< as in PyTorch, an infinite neighbour of no weight gives NaN
};

/// A gather, or the composite `resize_linear` or `resize_cubic`.
Value resized(const Value& x, const Resampling& method, std::vector<Stretch> stretches);

}  // namespace halfulp
