#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <halfulp/check.hpp>

#include "check/budget/estimate.hpp"
#include "check/causes/steps.hpp"
#include "check/shape/errors.hpp"

namespace halfulp::checking {

/// All that is known of one supplied tensor, which has the node's shape.
struct Evidence {
  const SweepState& state;
  const Claim& claim;
  bool deep;
  /// The coarsest format that an honest backend rounds to in the region.
  const NumberFormat& storage;
  Tensor got;
  const Estimate& estimate;
  /// `exact` from the same cuts.
  Tensor exact;
  /// For an f64 region: its value in real arithmetic, rounded once.
  std::optional<Tensor> ideal;
  /// The reference from the model's own inputs, with no cuts.
  std::optional<Tensor> uncut;
  /// Makes the region's steps, to fit the error to. Empty if no fit is wanted.
  std::function<std::optional<Steps>()> steps;
  bool keeps_errors = false;
};

struct Judgement {
  /// Without its names and explanations.
  Finding finding;
  /// Fragile branches and kinks that the backend took otherwise than the reference.
  std::int64_t flips = 0, kinks = 0;
  /// Branches may have done more to it than was fitted, so a failure deserves `Effort::branches_as_noise`.
  bool has_unfollowed_flips = false;
  /// A branch in its region reads a value that the backend has rounded.
  bool may_branch = false;
  /// How many finite elements were judged, and whether any of the others is NaN.
  std::int64_t numbers = 0;
  bool has_nan = false;
  /// It passes only because its reference, which is far below the rounding error, was taken for zero.
  bool passes_as_zero = false;
  /// Its errors come from rounding to 16 bits or fewer.
  bool is_narrow = false;

  /// If they were to be kept: the errors, and whether a part of them alone would pass.
  std::shared_ptr<const Errors> errors;
  std::function<bool(const Elements& part)> is_noise;
};

Judgement measure(const Evidence& evidence);
/// For a tensor that has the bits of `exact`, which needs no budget.
Judgement measure_exact(const Arrays& arrays, const Tensor& got, const std::optional<Tensor>& uncut);

/// No pass hides a larger relative error, whatever rounding could explain. A larger fault is not `imprecise`.
inline constexpr double gross_error = 0.1;

/// "3 of 8 elements are"
std::string count_text(std::int64_t count, std::int64_t of);
/// "0.42%"
std::string percent_text(double share);
inline constexpr std::string_view unfollowed_branch =
    "it differs by what a near tie could explain, but the tie cannot be followed this far; supply the "
    "indices, flags or rounded values that it is computed from";

}  // namespace halfulp::checking
