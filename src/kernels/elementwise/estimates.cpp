// One vector's chain of steps is too long for the processor to overlap with the next, so each kernel takes
// four vectors at once. GCC interleaves their steps only if it is told to.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include "kernels/elementwise/estimates.hpp"

#include <concepts>
#include <utility>

#include "kernels/dispatch.hpp"
#include "kernels/elementwise/table.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/estimates.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/estimates-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

using namespace estimates;

/// Whether no magnitude exceeds `limit`. A NaN may count either way.
template <std::same_as<V>... Vectors>
HWY_INLINE bool are_within(double limit, V first, Vectors... others) {
#if HWY_TARGET == HWY_AVX3
  constexpr int larger_magnitude = 0b1011;
  ((first = V{_mm512_range_pd(first.raw, others.raw, larger_magnitude)}), ...);
  return hn::AllTrue(d, first <= all(limit));
#else
  Mask within = hn::Abs(first) <= all(limit);
  ((within = hn::And(within, hn::Abs(others) <= all(limit))), ...);
  return hn::AllTrue(d, within);
#endif
}

template <V (*general)(V), V (*in_range)(V), const double& limit, std::size_t... k>
HWY_INLINE void estimate_vectors(const Source& x, std::size_t first, double* y,
                                 std::index_sequence<k...> /*k*/) {
  V values[] = {load(x, first + k * lanes)...};
  if (limit < infinity && HWY_LIKELY(are_within(limit, values[k]...))) {
    ((values[k] = in_range(values[k])), ...);
  } else {
    ((values[k] = general(values[k])), ...);
  }
  (hn::StoreU(values[k], d, y + first + k * lanes), ...);
}

/// `in_range` serves the neighbouring vectors that all lie within ±`limit`.
template <V (*general)(V), V (*in_range)(V) = general, const double& limit = infinity>
void kernel(const Source* operands, void* result, std::size_t count) {
  constexpr std::size_t vectors = HALFULP_ONE_LANE ? 1 : 4;
  const Source x = operands[0];
  auto* y = static_cast<double*>(result);
  std::size_t i = 0;
  for (; i + vectors * lanes <= count; i += vectors * lanes) {
    estimate_vectors<general, in_range, limit>(x, i, y, std::make_index_sequence<vectors>());
  }
  for (; i < count; i += lanes) hn::StoreU(general(load(x, i)), d, y + i);
}

/// Nothing saturates within it.
constexpr double exp_range = 277;

}  // namespace

Estimate estimate_for(primitive::Unary function) {
  using primitive::Unary;
  static constexpr Table table(
      Estimate{}, spec::unary_records, {spec::Speed::estimated},
      {{Unary::rsqrt, {kernel<rsqrt>, rsqrt_error}},
       {Unary::exp, {kernel<estimates::exp, exp_in_range, exp_range>, exp_error}},
       {Unary::expm1, {kernel<estimates::expm1>, expm1_error}},
       {Unary::log, {kernel<estimates::log>, log_error}},
       {Unary::log1p, {kernel<estimates::log1p>, log1p_error}},
       {Unary::tanh, {kernel<estimates::tanh>, tanh_error}},
       {Unary::sigmoid, {kernel<sigmoid, sigmoid_in_range, exp_range>, sigmoid_error}},
       {Unary::erf, {kernel<estimates::erf>, erf_error}},
       {Unary::erfc, {kernel<estimates::erfc, erfc_in_range, erfc_range>, erfc_error}}});
  return table[function];
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::elementwise {

Estimate estimate_of(Kernels kernels, primitive::Unary function) {
  return HALFULP_DISPATCH(kernels, estimate_for)(function);
}

}  // namespace halfulp::kernels::elementwise
#endif
