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
  int flips = 0, kinks = 0;
};

Measurement measure(const Evidence& evidence);
/// For a tensor that has the bits of `exact`, which needs no budget.
Measurement measure_exact(const Arrays& arrays, const Tensor& got, const std::optional<Tensor>& uncut);

}  // namespace halfulp::checking
