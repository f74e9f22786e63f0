#include "kernels/fused/floats_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fused/floats_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::fused::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using elementwise::Kernel;
using elementwise::Source;
using primitive::Binary;
using primitive::Reduction;
using primitive::Unary;

using Tag = hn::CappedTag<float, elementwise::block>;
using V = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;
constexpr Tag floats;
constexpr hn::RebindToSigned<Tag> integers;
constexpr std::size_t lanes = hn::MaxLanes(floats);
constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float unknown = std::numeric_limits<float>::quiet_NaN();

HWY_INLINE V all(float x) { return hn::Set(floats, x); }
HWY_INLINE V load(const Source& x, std::size_t i) { return hn::LoadU(floats, x.at<float>(i)); }
HWY_INLINE V known_if(Mask known, V x) { return hn::IfThenElse(known, x, all(unknown)); }
HWY_INLINE Mask either_unknown(V a, V b) { return hn::Or(hn::IsNaN(a), hn::IsNaN(b)); }
/// A NaN stays. Highway's `Min` and `Max` leave that to the target.
HWY_INLINE V at_most(V x, float limit) { return hn::IfThenElse(x > all(limit), all(limit), x); }

/// For a function that would magnify what underflow has lost, or hide an overflow.
HWY_INLINE V in_safe_range(V x) {
  return known_if(hn::And(hn::Abs(x) >= all(0x1p-100F), hn::Abs(x) <= all(0x1p100F)), x);
}

/// The lowest power comes first.
template <class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(first));
  }
}

/// ln 2, with a first part that has only nine bits.
constexpr float ln2_high = 355.0F / 512;
constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);

/// e^x = 2^exponent (1 + excess)
struct Power {
  hn::Vec<decltype(integers)> exponent;
  V excess;
};

/// `rest` is the small part of an argument that one float does not hold. With |r| <= ln 2 / 2, the terms that
/// Taylor's series leaves out are below 2^-25 of the excess.
template <bool HasRest = false>
HWY_INLINE Power power_of_e(V x, V rest = hn::Zero(floats)) {
  const V shifter = all(0x1.8p23F);
  const V shifted = hn::MulAdd(HasRest ? x + rest : x, all(std::numbers::log2e_v<float>), shifter);
  const V n = shifted - shifter;
  V r = hn::NegMulAdd(n, all(ln2_high), x);
  r = HasRest ? r + hn::NegMulAdd(n, all(ln2_low), rest) : hn::NegMulAdd(n, all(ln2_low), r);
  return {hn::BitCast(integers, shifted) - hn::BitCast(integers, shifter),
          hn::MulAdd(polynomial(r, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F, 1 / 5040.0F), r * r,
                     r)};
}

HWY_INLINE V two_to_the(hn::Vec<decltype(integers)> exponent) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(exponent + hn::Set(integers, 127)));
}

/// In two factors, which reach the subnormals and infinity.
HWY_INLINE V scaled(V x, hn::Vec<decltype(integers)> exponent) {
  const auto half = hn::ShiftRight<1>(exponent);
  return x * two_to_the(half) * two_to_the(exponent - half);
}

HWY_INLINE V exponential(V x) {
  // Masked scores are common, and computing their underflow would be slow.
  const Mask vanishes = x < all(-104);
  const Power power = power_of_e(hn::IfThenZeroElse(vanishes, at_most(x, 89)));
  return hn::IfThenZeroElse(vanishes, scaled(all(1) + power.excess, power.exponent));
}

/// For x from -87 to 88.
HWY_INLINE V moderate_expm1(V x) {
  const Power power = power_of_e(x);
  const V scale = two_to_the(power.exponent);
  return hn::MulAdd(scale, power.excess, scale - all(1));
}

HWY_INLINE V exponential_less_one(V x) {
  return known_if(x <= all(88), hn::CopySign(moderate_expm1(hn::Max(x, all(-20))), x));
}

HWY_INLINE V hyperbolic_tangent(V x) {
  const V magnitude = at_most(hn::Abs(x), 10);
  const V excess = moderate_expm1(magnitude + magnitude);
  return hn::CopySign(excess / (excess + all(2)), x);
}

HWY_INLINE V sigmoid(V x) {
  const V small = exponential(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < all(0), small, all(1)) / (all(1) + small);
}

/// x = 2^n m with m from 0.71 to 1.41, and ln m = 2 atanh s with s = (m - 1) / (m + 1), at most 0.172.
HWY_INLINE V logarithm(V x) {
  const auto root_half = hn::BitCast(integers, all(std::numbers::sqrt2_v<float> / 2));
  const auto exponent = hn::ShiftRight<23>(hn::BitCast(integers, hn::Abs(x)) - root_half);
  const V m = hn::BitCast(floats, hn::BitCast(integers, x) - hn::ShiftLeft<23>(exponent));
  const V f = m - all(1);
  const V s = f / (m + all(1));
  // 2s = f - s f, which keeps the rounding of s out of the leading term.
  const V of_m = hn::NegMulAdd(s, f - s * s * polynomial(s * s, 2 / 3.0F, 2 / 5.0F, 2 / 7.0F, 2 / 9.0F), f);
  const V n = hn::ConvertTo(floats, exponent);
  return known_if(in_safe_range(x) > all(0), hn::MulAdd(n, all(ln2_high), hn::MulAdd(n, all(ln2_low), of_m)));
}

HWY_INLINE V logarithm_of_one_plus(V x) {
  const V sum = all(1) + x;
  return hn::CopySign(logarithm(sum) + (x - (sum - all(1))) / sum, x);
}

// floats_fit.py gives the next two polynomials.

/// The polynomial is ln(erfc x) / x.
HWY_INLINE V error_function(V x) {
  const V a = at_most(hn::Abs(x), 4);
  const V slope = polynomial(a, -1.1283792F, -0.6366194F, -0.10277783F, 0.019153064F, 0.00016039638F,
                             -0.0016670278F, 0.00063283707F, -0.00011764133F, 9.256271e-06F);
  return hn::CopySign(moderate_expm1(a * slope), x);
}

/// The polynomial is e^(x^2) erfc(x) / t, with t = 2 / (2 + x).
HWY_INLINE V complementary_error_function(V x) {
  const Mask vanishes = hn::Abs(x) > hn::IfThenElse(x < all(0), all(4), all(10.1F));
  const V a = hn::IfThenZeroElse(vanishes, hn::Abs(x));
  const V t = all(2) / (all(2) + a);
  const V factor =
      t * polynomial(t - all(0.5F), 0.51079136F, 0.6871609F, 0.55894303F, 0.14574361F, -0.17202252F,
                     -0.10296341F, 0.0973734F, 0.04648691F, -0.06773155F, 0.011981709F);
  const V leading = hn::And(a, hn::BitCast(floats, hn::Set(integers, -4096)));  // its square is exact
  const Power power = power_of_e<true>(hn::Neg(leading) * leading, (leading - a) * (leading + a));
  const V tail =
      hn::IfThenZeroElse(vanishes, scaled(hn::MulAdd(factor, power.excess, factor), power.exponent));
  return hn::IfThenElse(x < all(0), all(2) - tail, tail);
}

HWY_INLINE V root(V x) {
#if HWY_TARGET == HWY_SCALAR
  return all(std::sqrt(hn::GetLane(in_safe_range(x))));
#else
  return hn::Sqrt(in_safe_range(x));
#endif
}
HWY_INLINE V inverse_root(V x) { return all(1) / root(x); }
HWY_INLINE V reciprocal(V x) { return all(1) / in_safe_range(x); }
HWY_INLINE V negated(V x) { return hn::Neg(x); }
HWY_INLINE V absolute(V x) { return hn::Abs(x); }
HWY_INLINE V logical_not(V x) { return all(1) - x; }
/// Whether it is NaN, or infinite: no, or unknown.
HWY_INLINE V is_special(V x) { return known_if(hn::Abs(x) < all(infinity), all(0)); }

template <V (*function)(V)>
void map_kernel(const Source* operands, void* result, std::size_t count) {
  const Source x = operands[0];
  for (std::size_t i = 0; i < count; i += lanes)
    hn::StoreU(function(load(x, i)), floats, static_cast<float*>(result) + i);
}

template <Binary function>
HWY_INLINE V binary(V a, V b) {
  if constexpr (function == Binary::add) return a + b;
  if constexpr (function == Binary::sub) return a - b;
  if constexpr (function == Binary::mul) return a * b;
  if constexpr (function == Binary::div) return a / in_safe_range(b);
  if constexpr (function == Binary::bit_or) return a + b - a * b;
  const auto truth = [](Mask holds) HWY_ATTR { return hn::IfThenElseZero(holds, all(1)); };
  V y = a;
  if constexpr (function == Binary::maximum) y = hn::Max(a, b);
  if constexpr (function == Binary::minimum) y = hn::Min(a, b);
  if constexpr (function == Binary::equal) y = truth(a == b);
  if constexpr (function == Binary::not_equal) y = truth(hn::Not(a == b));
  if constexpr (function == Binary::less) y = truth(a < b);
  if constexpr (function == Binary::less_equal) y = truth(a <= b);
  return hn::IfThenElse(either_unknown(a, b), all(unknown), y);
}

template <Binary function, bool Swapped = false>
void zip_kernel(const Source* operands, void* result, std::size_t count) {
  const Source a = operands[Swapped ? 1 : 0];
  const Source b = operands[Swapped ? 0 : 1];
  for (std::size_t i = 0; i < count; i += lanes)
    hn::StoreU(binary<function>(load(a, i), load(b, i)), floats, static_cast<float*>(result) + i);
}

/// Unknown, but for one exponent of 1, 2 or 3.
void power_kernel(const Source* operands, void* result, std::size_t count) {
  const Source base = operands[0];
  const float exponent = operands[1].repeats() ? *operands[1].at<float>(0) : unknown;
  for (std::size_t i = 0; i < count; i += lanes) {
    const V x = load(base, i);
    const V y = exponent == 3 ? x * x * x : exponent == 2 ? x * x : exponent == 1 ? x : all(unknown);
    hn::StoreU(y, floats, static_cast<float*>(result) + i);
  }
}

void select_kernel(const Source* operands, void* result, std::size_t count) {
  const Source condition = operands[0];
  const Source a = operands[1];
  const Source b = operands[2];
  for (std::size_t i = 0; i < count; i += lanes) {
    const V holds = load(condition, i);
    const V y =
        hn::IfThenElse(holds == all(0), load(b, i), hn::IfThenElse(holds > all(0), load(a, i), holds));
    hn::StoreU(y, floats, static_cast<float*>(result) + i);
  }
}

Kernel map_kernel_of(Unary function) {
  switch (function) {
    case Unary::neg: return map_kernel<negated>;
    case Unary::abs: return map_kernel<absolute>;
    case Unary::recip: return map_kernel<reciprocal>;
    case Unary::sqrt: return map_kernel<root>;
    case Unary::rsqrt: return map_kernel<inverse_root>;
    case Unary::exp: return map_kernel<exponential>;
    case Unary::expm1: return map_kernel<exponential_less_one>;
    case Unary::log: return map_kernel<logarithm>;
    case Unary::log1p: return map_kernel<logarithm_of_one_plus>;
    case Unary::tanh: return map_kernel<hyperbolic_tangent>;
    case Unary::sigmoid: return map_kernel<sigmoid>;
    case Unary::erf: return map_kernel<error_function>;
    case Unary::erfc: return map_kernel<complementary_error_function>;
    case Unary::isnan:
    case Unary::isinf: return map_kernel<is_special>;
    case Unary::invert: return map_kernel<logical_not>;
    default: return nullptr;
  }
}

Kernel zip_kernel_of(Binary function) {
  switch (function) {
    case Binary::add: return zip_kernel<Binary::add>;
    case Binary::sub: return zip_kernel<Binary::sub>;
    case Binary::bit_and:
    case Binary::mul: return zip_kernel<Binary::mul>;
    case Binary::div: return zip_kernel<Binary::div>;
    case Binary::pow: return power_kernel;
    case Binary::maximum: return zip_kernel<Binary::maximum>;
    case Binary::minimum: return zip_kernel<Binary::minimum>;
    case Binary::equal: return zip_kernel<Binary::equal>;
    case Binary::bit_xor:
    case Binary::not_equal: return zip_kernel<Binary::not_equal>;
    case Binary::less: return zip_kernel<Binary::less>;
    case Binary::less_equal: return zip_kernel<Binary::less_equal>;
    case Binary::greater: return zip_kernel<Binary::less, true>;
    case Binary::greater_equal: return zip_kernel<Binary::less_equal, true>;
    case Binary::bit_or: return zip_kernel<Binary::bit_or>;
    default: return nullptr;
  }
}

HWY_INLINE double sum_of(const float* x, std::size_t count) {
  const hn::CappedTag<double, elementwise::block / 2> doubles;
  const hn::Rebind<float, decltype(doubles)> halves;
  constexpr std::size_t width = hn::MaxLanes(doubles);
  auto even = hn::Zero(doubles);
  auto odd = even;
  std::size_t i = 0;
  for (; i + 2 * width <= count; i += 2 * width) {
    even = even + hn::PromoteTo(doubles, hn::LoadU(halves, x + i));
    odd = odd + hn::PromoteTo(doubles, hn::LoadU(halves, x + i + width));
  }
  double sum = hn::GetLane(hn::SumOfLanes(doubles, even + odd));
  for (; i < count; ++i) sum += x[i];
  return sum;
}

/// Of the elements times `sign`.
HWY_INLINE float largest_of(const float* x, std::size_t count, float sign) {
  const V flip = all(sign * 0.0F);
  V largest = all(-infinity);
  Mask unknowns = hn::FirstN(floats, 0);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const V next = hn::Xor(hn::LoadU(floats, x + i), flip);
    largest = hn::Max(largest, next);
    unknowns = hn::Or(unknowns, hn::IsNaN(next));
  }
  if (!hn::AllFalse(floats, unknowns)) return unknown;
  float most = hn::GetLane(hn::MaxOfLanes(floats, largest));
  for (; i < count; ++i) {
    if (std::isnan(x[i])) return unknown;
    most = std::max(most, sign * x[i]);
  }
  return most;
}

void reduce_rows(Reduction kind, double last_term, const float* x, std::size_t rows, std::size_t columns,
                 float* result) {
  const float sign = kind == Reduction::min ? -1 : 1;
  const double divisor = kind == Reduction::mean ? static_cast<double>(columns) : 1;
  for (std::size_t row = 0; row < rows; ++row, x += columns) {
    result[row] = is_sum(kind) ? static_cast<float>((sum_of(x, columns) + last_term) / divisor)
                               : sign * largest_of(x, columns, sign);
  }
}

void spread_rows(Source x, std::size_t rows, std::size_t columns, float* result) {
  for (std::size_t row = 0; row < rows; ++row, result += columns) {
    const V value = all(*x.at<float>(row));
    for (std::size_t i = 0; i < columns; i += lanes) hn::StoreU(value, floats, result + i);
  }
}

bool all_finite(const float* x, std::size_t count) {
  // The bits of magnitudes are in the order of their values, and NaN is the largest.
  auto largest = hn::Zero(integers);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes)
    largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(hn::LoadU(floats, x + i))));
  return hn::AllTrue(integers, largest < hn::BitCast(integers, all(infinity))) &&
         std::all_of(x + i, x + count, [](float value) { return std::isfinite(value); });
}

}  // namespace

const FloatKernels& float_table() {
  static constexpr FloatKernels table{map_kernel_of, zip_kernel_of, select_kernel,
                                      reduce_rows,   spread_rows,   all_finite};
  return table;
}

}  // namespace halfulp::kernels::fused::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::fused {

const FloatKernels& float_kernels(Kernels kernels) { return HALFULP_DISPATCH(kernels, float_table)(); }

}  // namespace halfulp::kernels::fused
#endif
