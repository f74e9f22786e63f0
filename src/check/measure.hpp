#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <halfulp/check.hpp>

#include "check/budget/estimate.hpp"
#include "check/causes/steps.hpp"
#include "check/shape/location.hpp"

namespace halfulp::checking {

/// All that is known of one supplied tensor, which has the node's shape.
struct Evidence {
  const SweepState& state;
  const TileClaim& claim;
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

/// Of the expected tensor, and of its errors.
struct Norms {
  double size = 0, local = 0, inherited = 0, total = 0;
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
  /// The treatment that its quantisers got, or need.
  Midpoints midpoints = Midpoints::as_branches;
  /// How many finite elements were judged, and whether any of the others is NaN.
  std::int64_t numbers = 0;
  bool has_nan = false;
  /// It passes only because its reference, which is far below the rounding error, was taken for zero.
  bool passes_as_zero = false;
  /// It is `inconclusive` only because its rounding errors are as large as its values.
  bool is_lost_in_rounding = false;
  /// Its errors come from rounding to 16 bits or fewer.
  bool is_narrow = false;
  /// It fails only because a fused kernel was demanded.
  bool is_not_fused = false;
  Norms norms;
  /// Of a fault in a floating-point tensor.
  Location location;

  /// If they were to be kept: the errors, and whether a part of them alone would pass.
  struct Kept {
    std::shared_ptr<const Errors> errors;
    std::function<bool(const Elements& part)> is_noise;
  };
  std::shared_ptr<const Kept> kept;
};

Judgement measure(const Evidence& evidence);
/// For a tensor that has the bits of `exact`, which needs no budget.
Judgement measure_exact(const Arrays& arrays, const Tensor& got, const std::optional<Tensor>& uncut);

/// No pass hides a larger relative error, whatever rounding could explain. A larger fault is not `imprecise`.
inline constexpr double gross_error = 0.1;
/// Where rounding could hide that much, an error of this share of it still passes.
inline constexpr double passing_share = 0.8;

/// "3 of 8 elements are"
std::string count_text(std::int64_t count, std::int64_t of);
/// "0.42%"
std::string percent_text(double share);
inline constexpr std::string_view unfollowed_branch =
    "it differs by what a near tie could explain, but the tie cannot be followed this far; supply the "
    "indices, flags or rounded values that it is computed from";

}  // namespace halfulp::checking
