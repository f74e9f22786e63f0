#include "kernels/sums/split.hpp"

#include <algorithm>
#include <bit>

#include "kernels/dispatch.hpp"
#include "kernels/sums/long_accumulator.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums/split.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {
namespace {

/// Takes the leading bits off every term and returns their exact sum; updates `largest`.
///
/// All terms are below 2^e, and there are at most 2^10. With shifter = 1.5 * 2^(e + 11), term + shifter lies
/// in the shifter's binade, so the subtraction gives the term rounded to a multiple of 2^(e - 41), and the
/// remainder is a double. Sums of those multiples are at most 2^(e + 10), so they are exact.
double take_leading_bits(double* terms, int64_t count, double& largest) {
  const uint64_t field = std::max<uint64_t>(std::bit_cast<uint64_t>(largest) >> 52, 1);
  // Sums that stay subnormal are exact as they are.
  const Reals shifter =
      from_bits(hn::Set(words, largest < 0x1p-1040 ? 0 : (field + 12) << 52 | uint64_t{1} << 51));
  Reals total[2] = {hn::Zero(reals), hn::Zero(reals)};
  Reals most[2] = {hn::Zero(reals), hn::Zero(reals)};
  for (int64_t i = 0; i < count; i += 2 * lanes) {
    HALFULP_UNROLLED for (int half = 0; half < 2; ++half) {
      const Reals term = load(terms + i + half * lanes);
      const Reals leading = (term + shifter) - shifter;
      store(term - leading, terms + i + half * lanes);
      total[half] = total[half] + leading;
      most[half] = hn::Max(most[half], hn::Abs(term - leading));
    }
  }
  largest = hn::GetLane(hn::MaxOfLanes(reals, hn::Max(most[0], most[1])));
  return hn::GetLane(hn::SumOfLanes(reals, total[0] + total[1]));
}

}  // namespace

bool split_terms(const double* a, const double* b, int64_t count, bool narrow, ExactParts& split) {
  static_assert(2 * LongAccumulator::most_terms <= 1 << 10);
  HWY_ALIGN double terms[2 * LongAccumulator::most_terms + lanes];
  int64_t stored = 0;
  Reals most = hn::Zero(reals);
  Reals signs = all(-0.0);
  Flags safe = is_zero(most);
  for (int64_t i = 0; i < count; i += lanes) {
    const bool whole = i + lanes <= count;
    const Reals x = whole ? load(a + i) : load_some(reals, a + i, count - i, -0.0);
    const Reals y = b == nullptr ? all(1) : whole ? load(b + i) : load_some(reals, b + i, count - i, 1.0);
    const Reals product = x * y;
    store(product, terms + stored);
    stored += lanes;
    most = hn::Max(most, hn::Abs(product));
    signs = hn::And(signs, product);
    safe = hn::And(safe, hn::Abs(product) < all(0x1p1000));
    if (narrow) continue;
    // The error of a product is a double unless its last bit, 2^-106 of it at the least, underflows.
    safe = hn::And(safe, hn::Or(hn::Abs(product) > all(0x1p-960), hn::Or(is_zero(x), is_zero(y))));
    store(fused(x, y, hn::Neg(product)), terms + stored);
    stored += lanes;
  }
  if (!hn::AllTrue(reals, safe)) return false;
  store(hn::Zero(reals), terms + stored);

  // A zero tells whether all the signs are negative. The other parts may be of either sign.
  split.parts[split.count++] = hn::AllFalse(reals, is_zero(bits_of(signs))) ? -0.0 : 0.0;
  // Each round but the last two lowers the largest term by 2^41 or more, so there are at most 52.
  for (double largest = hn::GetLane(hn::MaxOfLanes(reals, most)); largest > 0;) {
    split.parts[split.count++] = take_leading_bits(terms, stored, largest);
  }
  return true;
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::sums {

bool split_sum(Kernels kernels, const double* a, const double* b, std::int64_t count, bool narrow,
               ExactParts& split) {
  return HALFULP_DISPATCH(kernels, split_terms)(a, b, count, narrow, split);
}

}  // namespace halfulp::kernels::sums
#endif
