// The first tier's weights, before they are divided by their sum. Included once for each Highway target.
#if defined(HALFULP_ATTENTION_WEIGHTS) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_ATTENTION_WEIGHTS
#undef HALFULP_ATTENTION_WEIGHTS
#else
#define HALFULP_ATTENTION_WEIGHTS
#endif

#include "kernels/attention/lanes-inl.hpp"
#include "kernels/attention/panel.hpp"
#include "kernels/elementwise/estimates-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {

/// Where a row's top score starts. It is finite, so that a hidden key's score less it is -inf.
inline constexpr double no_top = -0x1p900;

inline constexpr double exponential_error = vectors::estimates::exp_error;

/// exp(c·(score - top)), for scores as `Panel::score` gives them. It is exactly 1 at the top.
HWY_INLINE V weight_of(V score, V top, V scale) {
  const V x = (score - top) * scale;
  const V weight = vectors::estimates::exp_in_range(hn::Max(x, all(-farthest_score)));
  return hn::IfThenElseZero(x > all(-farthest_score), weight);
}

/// The relative error of a row's weights, for the keys whose masks are at most `below` under the top one. Any
/// shift cancels in a softmax, so the top score counts as exact. With B = `score_bound`, the argument errs by
/// - the error of the dot product, times c;
/// - 4u·below from scaling the mask, and u·(B + below) from adding it;
/// - 3u·(2B + below) from the subtraction, c and the product. If the top rises later, the arguments of the
///   weight and of its corrections add up to no more than that.
inline double weight_error(const Head& head, int64_t row, double below) {
  const double dot = head.problem.scale * head.q.rounding_norms[row] * head.k.rounding_norm;
  return u * (dot + 7 * head.score_bound(row) + 8 * below) + exponential_error;
}

/// The relative error of a sum over the keys, block by block, of rounded products.
inline double summing_error(const Head& head) {
  const int64_t keys = head.k.rows, block = head.problem.blocks.keys;
  return u * static_cast<double>(std::min(keys, block) + ceil_div(keys, block) + 1);
}

}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
