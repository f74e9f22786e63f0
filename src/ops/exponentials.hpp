#pragma once

#include <halfulp/ops.hpp>

// What softmax, log_softmax and logsumexp share, for use inside a recipe.
namespace halfulp::idioms {

/// x less its largest value along `axis`. A +inf counts as the largest finite value, which gives the limit.
Value below_top(const Value& x, std::int64_t axis);
/// The sum along `axis` less one, rounded once. If one term is 1, it is the sum of the others.
Value sum_less_one(const Value& terms, std::int64_t axis);
/// The logarithm of the sum along `axis`, accurate also where one term is 1 and the others are tiny.
Value log_of_sum(const Value& terms, std::int64_t axis);

/// `softmax` along the last axis, or if the scores `hide` keys `safe_softmax`, as flash attention computes
/// it.
Value attention_weights(const Value& scores, bool hide);

}  // namespace halfulp::idioms
