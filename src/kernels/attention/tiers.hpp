#pragma once

#include <vector>

#include "kernels/attention/head.hpp"
#include "kernels/attention/result.hpp"

// The steps that one head takes, in order. Each works on the doubts that those before it have left.
namespace halfulp::kernels::attention {

/// Null for those that the problem does not ask for.
struct Results {
  Result *values, *query_gradient, *key_gradient, *value_gradient;
};

/// A row's D_i, and a bound on the error of a slope in plain f64 less it.
struct MeanSlope {
  double value, error;
};

/// Whether the scores are small enough for the first tier's bounds to hold.
bool suits_first_tier(const Head& head);
/// The first tier: f64 with an error bound.
void estimate_values(const Head& head, Result& values);
/// The same for the gradients. Returns each row's mean slope, if the head has values.
std::vector<MeanSlope> estimate_gradients(const Head& head, const Results& results);

/// Where the weights are equal, O and dV are exact sums over a count, and so may be ties.
void settle_means(const Head& head, const Results& results);

/// The second tier: double-double.
void settle_precisely(const Head& head, const Results& results);

/// Gives the results' `zeros` their signs, or adds them to the doubts. `means` may be empty.
void settle_zeros(const Head& head, const std::vector<MeanSlope>& means, const Results& results);

}  // namespace halfulp::kernels::attention
