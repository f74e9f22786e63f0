#pragma once

#include "check/budget/ensemble.hpp"
#include "check/measure.hpp"

namespace halfulp::checking {

/// What the elements are held against. All but the members are f64.
struct Tolerance {
  Tensor centre;
  std::optional<Tensor> worst;  ///< empty in a deep region
  Tensor sigma;
  /// As in `Errors`.
  std::vector<Tensor> members;
  std::optional<Tensor> spread;
  std::optional<Tensor> doubt;
  double freedom = infinity;  ///< how many independent errors the tensor has, if fewer than its elements
  /// Nearly every element depends on levels that count as noise.
  bool follows_levels = false;
};

Tolerance tolerance_of(const Evidence& evidence);
/// Moves the centre by the fragile branches that fit the error, and counts them in `result`.
void follow_flips(const Evidence& evidence, const Tensor& got, Tolerance& tolerance, Judgement& result);

}  // namespace halfulp::checking
