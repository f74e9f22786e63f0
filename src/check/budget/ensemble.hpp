#pragma once

#include <vector>

#include "check/budget/estimate.hpp"

// What the members of the ensemble say of a tensor's expected error.
namespace halfulp::checking {

/// In units of the expected error: the most for one element, and for the root mean square of many. With few
/// degrees of freedom the second rises, to twice as much for a lone scalar.
inline constexpr double z_limit = 32, rms_z_limit = 4;

/// Their deviations, contiguous.
std::vector<Tensor> members_of(const SweepState& state, const Estimate& x);
/// The root mean square of each element over the members.
Tensor spread_of(const std::vector<Tensor>& members, const Shape& shape);
/// The root mean square of the expected errors, leaving out those of another order, as at a mask.
double typical_sigma(std::span<const double> sigma, double negligible);
inline double typical_sigma(const Tensor& sigma, double negligible) {
  return typical_sigma(doubles_of(sigma), negligible);
}

/// How far an honest backend may be from `x`: as far as would pass if `x` were supplied, or without a worst
/// case `sigmas` times the spread. To that come the flips that its candidates do not list.
Tensor honest_reach(const StepContext& context, const Estimate& x, double sigmas);

}  // namespace halfulp::checking
