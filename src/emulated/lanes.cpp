#include "emulated/lanes.hpp"

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "emulated/lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halfulp::emulated::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

std::uint64_t add_lanes(const BitRounding& settings, double* totals, double a, const double* b,
                        const std::uint64_t* noise, int width) {
  const hn::CappedTag<double, lane_padding> reals;
  const hn::RebindToUnsigned<decltype(reals)> words;
  const BitRounding rounding = settings;  // a copy that stores to `totals` cannot alias
  const auto zero = hn::Zero(reals);
  const auto shifter = hn::Set(reals, rounding.subnormal_shifter);
  std::uint64_t left = 0;
  for (int k = 0; k < width; k += static_cast<int>(hn::Lanes(reals))) {
    const auto total = hn::LoadU(reals, totals + k);
    const auto term = hn::Set(reals, a) * hn::LoadU(reals, b + k);
    const auto sum = total + term;
    const auto share = sum - total;
    const auto error = (total - (sum - share)) + (term - share);
    const auto inexact = hn::IfThenElseZero(hn::RebindMask(words, hn::Abs(error) > zero), hn::Set(words, 1));
    const auto too_large = hn::And(hn::ShiftRight<63>(hn::BitCast(words, hn::Xor(error, sum))), inexact);
    const auto odd = hn::Or(hn::BitCast(words, sum) - too_large, inexact);

    auto push = hn::And(hn::ShiftRightSame(odd, rounding.dropped), hn::Set(words, rounding.to_even)) +
                hn::Set(words, rounding.below_half);
    if (noise != nullptr)
      push = hn::ShiftLeftSame(hn::LoadU(words, noise + k), rounding.dropped - random_bits);
    auto rounded = hn::BitCast(reals, hn::And(odd + push, hn::Set(words, rounding.kept)));
    const auto size = hn::Abs(hn::BitCast(reals, odd));
    const auto tiny = hn::And(size<hn::Set(reals, rounding.least_normal), size> zero);
    auto done = hn::AndNot(tiny, size <= hn::Set(reals, rounding.largest));
    if (HWY_UNLIKELY(!hn::AllTrue(reals, done))) {
      // Whole tensors can underflow or be NaN, so these are worth keeping from the scalar code.
      if (rounding.subnormal_shifter != 0) {
        rounded = hn::IfThenElse(tiny, hn::CopySign((size + shifter) - shifter, sum), rounded);
        done = hn::Or(done, tiny);
      }
      const auto stuck = hn::Or(hn::Not(sum == sum), hn::Abs(total) == hn::Set(reals, HUGE_VAL));
      rounded = hn::IfThenElse(stuck, sum, hn::IfThenElse(done, rounded, total));
      std::uint8_t bits[8] = {};
      hn::StoreMaskBits(reals, hn::Not(hn::Or(done, stuck)), bits);
      left |= std::uint64_t{bits[0]} << k;
    }
    hn::StoreU(rounded, reals, totals + k);
  }
  return left;
}

}  // namespace
}  // namespace halfulp::emulated::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::emulated {

AddLanes add_lanes_for(Kernels kernels) {
  return kernels == Kernels::spec ? nullptr : HALFULP_DISPATCH(kernels, add_lanes);
}

}  // namespace halfulp::emulated
#endif
