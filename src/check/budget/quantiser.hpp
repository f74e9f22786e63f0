#pragma once

#include "check/budget/estimate.hpp"

// Quantisers: round, floor, ceil and trunc, and the casts to an integer or to a float of 8 bits or fewer.
// Such a rounding is part of the function. A backend has the model's level, except where its own errors reach
// across a midpoint.
namespace halfulp::checking {

/// Whether the step rounds to levels a value that the backend has only approximately.
bool is_quantiser(const Step& step);
/// The operand of a quantiser, which a backend may round after it has added a zero point.
Estimate with_zero_point(const Step& quantiser);
/// A quantiser's result, unless its midpoints are treated `as_branches`.
Estimate quantised(const Step& step);

bool rounds_to_whole(const Primitive& primitive);
/// Whether a quantiser's operand is a whole number already.
bool only_saturates(const Step& quantiser);

/// How many levels near a midpoint are followed one by one.
inline constexpr std::int64_t most_followed = 96;

struct Fragility {
  /// Of the elements that have another level within reach.
  std::int64_t count;
  /// Some have one on both sides.
  bool has_wide_reach;
};
Fragility fragility_of(const Step& step);

}  // namespace halfulp::checking
