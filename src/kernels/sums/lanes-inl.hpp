// Included once for each instruction set, after <hwy/highway.h>.
#if defined(HALFULP_SUMS_LANES) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_SUMS_LANES
#undef HALFULP_SUMS_LANES
#else
#define HALFULP_SUMS_LANES
#endif

#include "kernels/sums/matrix.hpp"

#define HALFULP_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::sums::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;
using std::uint64_t;

template <class Element>
inline constexpr int64_t lanes_of = static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<Element>()));
inline constexpr int64_t lanes = lanes_of<double>;

inline constexpr hn::ScalableTag<double> reals;
inline constexpr hn::ScalableTag<uint64_t> words;
using Reals = hn::Vec<hn::ScalableTag<double>>;
using Words = hn::Vec<hn::ScalableTag<uint64_t>>;
using Flags = hn::Mask<hn::ScalableTag<double>>;

HWY_INLINE Reals all(double value) { return hn::Set(reals, value); }
HWY_INLINE Reals load(const double* from) { return hn::LoadU(reals, from); }
HWY_INLINE void store(Reals value, double* to) { hn::StoreU(value, reals, to); }
HWY_INLINE Words bits_of(Reals value) { return hn::BitCast(words, value); }
HWY_INLINE Reals from_bits(Words bits) { return hn::BitCast(reals, bits); }
HWY_INLINE Flags is_zero(Reals value) { return value == hn::Zero(reals); }
HWY_INLINE Flags is_zero(Words bits) { return hn::RebindMask(reals, bits == hn::Zero(words)); }
HWY_INLINE Flags is_finite(Reals value) { return hn::Abs(value) < all(__builtin_inf()); }

/// Bit i is lane i.
template <class Tag>
HWY_INLINE uint64_t lane_bits(Tag tag, hn::Mask<Tag> flags) {
  std::uint8_t bytes[8] = {};
  hn::StoreMaskBits(tag, flags, bytes);
  return bytes[0];
}

template <class Tag, class From>
HWY_INLINE hn::Vec<Tag> load_as(Tag tag, const From* from) {
  const hn::Rebind<float, Tag> floats;
  if constexpr (sizeof(From) == sizeof(hn::TFromD<Tag>)) {
    return hn::LoadU(tag, from);
  } else if constexpr (sizeof(hn::TFromD<Tag>) == 8) {
    return hn::PromoteTo(tag, load_as(floats, from));
  } else if constexpr (std::is_same_v<From, BrainFloat>) {
    const auto bits =
        hn::LoadU(hn::Rebind<std::uint16_t, Tag>(), reinterpret_cast<const std::uint16_t*>(from));
    return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<std::uint32_t, Tag>(), bits)));
  } else {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    return hn::PromoteTo(
        floats, hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(), reinterpret_cast<const hwy::float16_t*>(from)));
#else  // Highway's portable conversion knows no infinities
    float values[hn::MaxLanes(floats)];
    for (std::size_t i = 0; i < hn::MaxLanes(floats); ++i) values[i] = value_of(from[i]);
    return hn::LoadU(floats, values);
#endif
  }
}

/// Reads `count` elements, fewer than a vector holds, and puts `rest` in the other lanes.
template <class Tag, class From>
HWY_INLINE hn::Vec<Tag> load_some(Tag tag, const From* from, int64_t count, From rest) {
  if constexpr (HWY_MEM_OPS_MIGHT_FAULT || sizeof(From) == 2) {
    From copy[hn::MaxLanes(tag)];
    for (int64_t i = 0; i < static_cast<int64_t>(hn::MaxLanes(tag)); ++i)
      copy[i] = i < count ? from[i] : rest;
    return load_as(tag, copy);
  } else {
    const hn::Rebind<From, Tag> narrow;
    const auto inside = hn::FirstN(narrow, count);
    const auto value = hn::IfThenElse(inside, hn::MaskedLoad(inside, narrow, from), hn::Set(narrow, rest));
    if constexpr (sizeof(From) == sizeof(hn::TFromD<Tag>)) {
      return value;
    } else {
      return hn::PromoteTo(tag, value);
    }
  }
}

template <class Vector>
HWY_INLINE hn::TFromV<Vector> total_of(Vector value) {
  return hn::GetLane(hn::SumOfLanes(hn::DFromV<Vector>(), value));
}

/// a * b + c with one rounding, on every instruction set.
HWY_INLINE Reals fused(Reals a, Reals b, Reals c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  double x[lanes], y[lanes], z[lanes];
  store(a, x);
  store(b, y);
  store(c, z);
  for (int64_t i = 0; i < lanes; ++i) z[i] = __builtin_fma(x[i], y[i], z[i]);
  return load(z);
#endif
}

/// Adds `term` to `sum`, and returns exactly what the rounding lost (Knuth's TwoSum). Overflow gives NaN.
HWY_INLINE Reals add_exactly(Reals& sum, Reals term) {
  const Reals before = sum;
  sum = before + term;
  const Reals taken = sum - before;
  return (before - (sum - taken)) + (term - taken);
}

}  // namespace halfulp::kernels::sums::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
