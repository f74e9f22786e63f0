#include "kernels/elementwise/half_floats.hpp"

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/half_floats.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

constexpr Tag<float> floats;
constexpr Tag<std::uint32_t> words;
constexpr hn::Rebind<std::uint16_t, Tag<float>> halves;
using Floats = hn::Vec<Tag<float>>;
using Halves = hn::Vec<decltype(halves)>;

HWY_INLINE Floats widen_bf16(Halves x) {
  return hn::BitCast(floats, hn::ShiftLeft<16>(hn::PromoteTo(words, x)));
}

/// Ties to even. A carry out of the significand gives the next binade, or infinity.
HWY_INLINE Halves round_to_bf16(Floats x) {
  const auto bits = hn::BitCast(words, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  return hn::TruncateTo(halves, hn::ShiftRight<16>(bits + odd + hn::Set(words, 0x7fff)));
}

// Where Highway emulates these, it knows no infinity and does not round.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
constexpr hn::Rebind<hwy::float16_t, Tag<float>> f16s;
HWY_INLINE Floats widen_f16(Halves x) { return hn::PromoteTo(floats, hn::BitCast(f16s, x)); }
HWY_INLINE Halves round_to_f16(Floats x) { return hn::BitCast(halves, hn::DemoteTo(f16s, x)); }
#endif

template <Floats (*widen)(Halves)>
void to_f32(const Source* operands, void* result, std::size_t count) {
  const Source x = operands[0];
  for (std::size_t i = 0; i < count; i += hn::Lanes(floats)) {
    hn::StoreU(canonical(widen(hn::LoadU(halves, x.at<std::uint16_t>(i)))), floats,
               static_cast<float*>(result) + i);
  }
}

template <Halves (*round)(Floats)>
void from_f32(const Source* operands, void* result, std::size_t count) {
  const Source x = operands[0];
  for (std::size_t i = 0; i < count; i += hn::Lanes(floats)) {
    hn::StoreU(round(canonical(hn::LoadU(floats, x.at<float>(i)))), halves,
               static_cast<std::uint16_t*>(result) + i);
  }
}

}  // namespace

HalfCasts half_casts_of(DType dtype) {
  if (dtype == bf16) return {to_f32<widen_bf16>, from_f32<round_to_bf16>};
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (dtype == f16) return {to_f32<widen_f16>, from_f32<round_to_f16>};
#endif
  return {};
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::elementwise {

HalfCasts half_casts(Kernels kernels, DType dtype) { return HALFULP_DISPATCH(kernels, half_casts_of)(dtype); }

}  // namespace halfulp::kernels::elementwise
#endif
