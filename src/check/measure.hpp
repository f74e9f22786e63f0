#pragma once

#include <optional>

#include <halfulp/check.hpp>

#include "check/budget/estimate.hpp"

namespace halfulp::checking {

/// All that is known of one supplied tensor, which has the node's shape.
struct Evidence {
  const Pass& pass;
  DType dtype;  ///< the node's
  bool deep;
  bool is_gradient;
  Tensor got;
  const Estimate& estimate;
  /// `exact` from the same cuts.
  Tensor exact;
  /// For an f64 region: its value in real arithmetic, rounded once.
  std::optional<Tensor> ideal;
  /// The reference from the model's own inputs, with no cuts.
  std::optional<Tensor> uncut;
};

struct Measurement {
  /// Without its names and explanations.
  Finding finding;
  /// If the tensor is right but for a factor 1 + s, this s.
  std::optional<double> scale;
  /// The mean of the errors in the direction of the values, in units of the expected error.
  double bias = 0;
  /// Fragile branches and kinks that the backend took otherwise than the reference.
  std::int64_t flips = 0, kinks = 0;
  /// Branches may have done more to it than was fitted, so a failure deserves `Care::loose`.
  bool has_unfollowed_flips = false;
  /// How many finite elements were judged, and whether any of the others is NaN.
  std::int64_t numbers = 0;
  bool has_nan = false;
  /// It passes only because its reference, which is far below the rounding error, was taken for zero.
  bool passes_as_zero = false;
};

Measurement measure(const Evidence& evidence);
/// For a tensor that has the bits of `exact`, which needs no budget.
Measurement measure_exact(const Arrays& arrays, const Tensor& got, const std::optional<Tensor>& uncut);

/// "3 of 8 elements are"
std::string count_text(std::int64_t count, std::int64_t of);
inline constexpr std::string_view unfollowed_branch =
    "it differs by what a near tie could explain, but the tie cannot be followed this far; supply the "
    "indices, "
    "flags or rounded values that it is computed from";

}  // namespace halfulp::checking
