// The vector of doubles that the elementwise kernels are written in. Included once for each Highway target.
#if defined(HALFULP_ELEMENTWISE_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_ELEMENTWISE_LANES
#undef HALFULP_ELEMENTWISE_LANES
#else
#define HALFULP_ELEMENTWISE_LANES
#endif

#include <cmath>
#include <limits>

#include <hwy/highway.h>

#include "kernels/elementwise/spans.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#undef HALFULP_ONE_LANE
#define HALFULP_ONE_LANE (HWY_TARGET == HWY_SCALAR)

template <class Element>
using Tag = hn::CappedTag<Element, HALFULP_ONE_LANE ? 1 : block>;
using D = Tag<double>;
using V = hn::Vec<D>;
using Mask = hn::Mask<D>;
using Bits = hn::Vec<hn::RebindToUnsigned<D>>;
inline constexpr D d;
inline constexpr hn::RebindToUnsigned<D> du;
inline constexpr std::size_t lanes = hn::MaxLanes(d);

inline constexpr double infinity = std::numeric_limits<double>::infinity();

HWY_INLINE V all(double x) { return hn::Set(d, x); }
HWY_INLINE V nan() { return all(std::numeric_limits<double>::quiet_NaN()); }
HWY_INLINE Bits bits_of(V x) { return hn::BitCast(du, x); }
HWY_INLINE V from_bits(Bits bits) { return hn::BitCast(d, bits); }
HWY_INLINE V load(const Source& source, std::size_t index) { return hn::LoadU(d, source.at(index)); }
HWY_INLINE V truth(Mask mask) { return hn::IfThenElseZero(mask, all(1)); }
HWY_INLINE V or_nan(Mask keep, V x) { return hn::IfThenElse(keep, x, nan()); }
// A NaN stays. Highway's `Min` and `Max` leave that to the target; those of x86 give their second operand.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
HWY_INLINE V at_most(V x, double limit) { return hn::Min(all(limit), x); }
HWY_INLINE V at_least(V x, double limit) { return hn::Max(all(limit), x); }
#else
HWY_INLINE V at_most(V x, double limit) { return hn::IfThenElse(x > all(limit), all(limit), x); }
HWY_INLINE V at_least(V x, double limit) { return hn::IfThenElse(x < all(limit), all(limit), x); }
#endif

// A truth value is 0 or 1.
HWY_INLINE V equal(V a, V b) { return truth(a == b); }
HWY_INLINE V not_equal(V a, V b) { return truth(hn::Not(a == b)); }
HWY_INLINE V less(V a, V b) { return truth(a < b); }
HWY_INLINE V less_equal(V a, V b) { return truth(a <= b); }
HWY_INLINE V greater(V a, V b) { return truth(a > b); }
HWY_INLINE V greater_equal(V a, V b) { return truth(a >= b); }
HWY_INLINE V logical_not(V x) { return truth(x == all(0)); }
HWY_INLINE V logical_and(V a, V b) { return hn::And(a, b); }
HWY_INLINE V logical_or(V a, V b) { return hn::Or(a, b); }

template <class Vector>
HWY_INLINE Vector canonical(Vector x) {
  const hn::DFromV<Vector> tag;
  return hn::IfThenElse(hn::Eq(x, x), x, hn::Set(tag, std::numeric_limits<hn::TFromV<Vector>>::quiet_NaN()));
}

/// a·b + c, rounded once on every target. `hn::MulAdd` rounds twice on the scalar one.
HWY_INLINE V fused(V a, V b, V c) {
#if HALFULP_ONE_LANE
  return all(std::fma(hn::GetLane(a), hn::GetLane(b), hn::GetLane(c)));
#else
  static_assert(HWY_NATIVE_FMA);
  return hn::MulAdd(a, b, c);
#endif
}

/// Ties to even. Highway's scalar `Round` does not round that way.
HWY_INLINE V nearest_integer(V x) {
  const V magnitude = hn::Abs(x);
  const V shift = all(0x1p52);
  return hn::IfThenElse(magnitude < shift, hn::CopySignToAbs((magnitude + shift) - shift, x), x);
}

/// 2^k, for an integer k from -1022 to 1023.
HWY_INLINE V power_of_two(V k) { return from_bits(hn::ShiftLeft<52>(bits_of(k + all(0x1.8p52 + 1023)))); }

/// 2^exponent·significand
struct Split {
  V exponent, significand;
};

/// For a positive normal x. The significand is from √½ to √2.
HWY_INLINE Split split_at_root_two(V x) {
  const Bits root_half = bits_of(all(0x1.6a09e667f3bcdp-1));
  const Bits moved = bits_of(x) + (bits_of(all(1)) - root_half);
  const V biased = from_bits(hn::Or(hn::ShiftRight<52>(moved), bits_of(all(0x1p52))));
  const Bits fraction = hn::And(moved, hn::Set(du, (std::uint64_t{1} << 52) - 1));
  return {biased - all(0x1p52 + 1023), from_bits(fraction + root_half)};
}

template <V (*function)(V)>
void map_kernel(const Source* operands, void* result, std::size_t count) {
  const Source x = operands[0];
  for (std::size_t i = 0; i < count; i += lanes) {
    hn::StoreU(function(load(x, i)), d, static_cast<double*>(result) + i);
  }
}

template <V (*function)(V, V)>
void zip_kernel(const Source* operands, void* result, std::size_t count) {
  const Source a = operands[0];
  const Source b = operands[1];
  for (std::size_t i = 0; i < count; i += lanes) {
    hn::StoreU(function(load(a, i), load(b, i)), d, static_cast<double*>(result) + i);
  }
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
