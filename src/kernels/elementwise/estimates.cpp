// Errors are relative, in units of u = 2^-53, and to first order. `hn::MulAdd` counts as two roundings.
#include "kernels/elementwise/estimates.hpp"

#include "kernels/dispatch.hpp"
#include "kernels/elementwise/polynomials.hpp"
#include "kernels/elementwise/table.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/estimates.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

constexpr double u = 0x1p-53;

/// Horner's rule on every `stride`th coefficient from `first` on.
template <const auto& polynomial, std::size_t first, std::size_t stride>
HWY_INLINE V horner(V t) {
  const V coefficient = all(polynomial.coefficients[first]);
  if constexpr (first + stride >= polynomial.coefficients.size()) {
    return coefficient;
  } else {
    return hn::MulAdd(horner<polynomial, first + stride, stride>(t), t, coefficient);
  }
}

/// In two or four chains that run side by side. Term i meets at most 1.5i + 3 or 1.25i + 6 roundings.
template <const auto& polynomial>
HWY_INLINE V value_of(V v) {
  const V t = polynomial.centre == 0 ? v : v - all(polynomial.centre);
  const V t2 = t * t;
  if constexpr (polynomial.coefficients.size() < 12) {
    return hn::MulAdd(horner<polynomial, 1, 2>(t2), t, horner<polynomial, 0, 2>(t2));
  } else {
    const V t4 = t2 * t2;
    return hn::MulAdd(hn::MulAdd(horner<polynomial, 3, 4>(t4), t, horner<polynomial, 2, 4>(t4)), t2,
                      hn::MulAdd(horner<polynomial, 1, 4>(t4), t, horner<polynomial, 0, 4>(t4)));
  }
}

constexpr double error_of(const auto& polynomial) { return polynomial.error + polynomial.rounding; }

// ln 2, to 2^-102. The first part has 42 bits, so its product with an exponent is exact.
constexpr double ln2_high = 0x1.62e42fefa38p-1;
constexpr double ln2_low = 0x1.ef35793c7673p-45;

/// exp(x) = power·(1 + rest)
struct Exponential {
  V power, rest;
};

/// For |x| ≤ 700. x = k·ln 2 + r with |r| < 0.3466. The first subtraction is exact, and the second errs by
/// u·|r| + 2^-86 or, for k = 0, not at all. That moves `rest` by 1.2u, and the product adds u.
constexpr double rest_error = error_of(expm1_polynomial) + 3 * u;
HWY_INLINE Exponential exponential(V x) {
  const V shift = all(0x1.8p52 + 1023);
  const V shifted = hn::MulAdd(x, all(0x1.71547652b82fep0), shift);
  const V k = shifted - shift;
  const V r = hn::NegMulAdd(k, all(ln2_low), hn::NegMulAdd(k, all(ln2_high), x));
  return {from_bits(hn::ShiftLeft<52>(bits_of(shifted))), r * value_of<expm1_polynomial>(r)};
}

/// |rest| < 0.42·(1 + rest), and the sum is rounded.
constexpr double exp_error = 0.42 * rest_error + u;
HWY_INLINE V exp_in_range(V x) {
  const auto [power, rest] = exponential(x);
  return hn::MulAdd(power, rest, power);
}

/// power·|rest| < 1.42·|result|, the worst being k = 1. power - 1 is exact unless it is most of the result.
constexpr double expm1_error = 1.42 * rest_error + 3 * u;
HWY_INLINE V expm1_in_range(V x) {
  const auto [power, rest] = exponential(x);
  return hn::MulAdd(power, rest, power - all(1));
}

/// For a function that is exp(x) far to the left: zero where it underflows, and declined on the way there.
HWY_INLINE V with_underflow(Mask in_range, V x, V y) {
  return hn::IfThenElse(in_range, y, hn::IfThenZeroElse(x < all(-746), nan()));
}

/// For a function that has the sign of x and is about x near zero, where subnormals keep no relative bound.
HWY_INLINE V through_zero(V x, V y) {
  const V magnitude = hn::Abs(x);
  return hn::IfThenElse(hn::And(magnitude<all(0x1p-1000), magnitude> all(0)), nan(), hn::CopySign(y, x));
}

HWY_INLINE V exp(V x) { return with_underflow(hn::Abs(x) <= all(700), x, exp_in_range(x)); }

/// Below -80 it moves by less than 2^-115.
HWY_INLINE V expm1(V x) { return or_nan(x <= all(700), through_zero(x, expm1_in_range(at_least(x, -80)))); }

/// t / (t + 2) passes on less than the error of t. Beyond 40 it moves by less than 2^-114.
constexpr double tanh_error = expm1_error + 3 * u;
HWY_INLINE V tanh(V x) {
  const V magnitude = at_most(hn::Abs(x), 40);
  const V t = expm1_in_range(magnitude + magnitude);
  return through_zero(x, t / (t + all(2)));
}

/// Beyond 80 it moves by less than 2^-115.
constexpr double sigmoid_error = exp_error + 3 * u;
HWY_INLINE V sigmoid(V x) {
  return with_underflow(x >= all(-700), x, all(1) / (all(1) + exp_in_range(hn::Neg(at_most(x, 80)))));
}

/// ln(2^k·(1 + f)), for 1 + f from √½ to √2. s takes two roundings and its product with the polynomial one;
/// the five in s² count for a hundredth. For k ≠ 0 that part is no larger than the result, and the two sums
/// add 2u.
constexpr double log_error = error_of(log_polynomial) + 6 * u;
HWY_INLINE V logarithm(V k, V f) {
  const V s = f / (f + all(2));
  return hn::MulAdd(k, all(ln2_high), hn::MulAdd(s, value_of<log_polynomial>(s * s), k * all(ln2_low)));
}

HWY_INLINE V log(V x) {
  const auto [k, m] = split_at_root_two(x);
  const V y = or_nan(hn::And(x >= all(0x1p-1022), x < all(infinity)), logarithm(k, m - all(1)));
  return hn::IfThenElse(x == all(0), all(-infinity), y);
}

/// The rounding of 1 + x enters only for k ≠ 0, where the result is above 1/3 in magnitude.
constexpr double log1p_error = log_error + 3 * u;
HWY_INLINE V log1p(V x) {
  const auto [k, m] = split_at_root_two(x + all(1));
  const V y = logarithm(k, hn::IfThenElse(k == all(0), x, m - all(1)));
  return or_nan(hn::And(x > all(-1), x < all(infinity)), through_zero(x, y));
}

/// Beyond 5.25 it moves by erfc(5.25) < 1.14e-13. Squaring and centring put an absolute (v + 14)·u into v,
/// and |f'/f| is at most 1/3 and 1/2v: 6u.
constexpr double erf_error = error_of(erf_polynomial) + 1.14e-13 + 8 * u;
HWY_INLINE V erf(V x) {
  const V magnitude = at_most(hn::Abs(x), 5.25);
  return through_zero(x, magnitude * value_of<erf_polynomial>(magnitude * magnitude));
}

/// Rounding x² ≤ 676 puts 676u into the exponential. v errs by 2u, and centring adds an absolute u/16; with
/// |f'/f| < 15 that is 9u in f. Two products follow, and 2 - y passes on less than the error of y ≤ 1.
constexpr double erfc_error = error_of(erfc_polynomial) + exp_error + (676 + 14) * u;
HWY_INLINE V erfc(V x) {
  const V magnitude = at_most(hn::Abs(x), 26);
  const V v = all(1) / (magnitude + all(4));
  const V y = exp_in_range(hn::Neg(magnitude) * magnitude) * (v * value_of<erfc_polynomial>(v));
  const V far = hn::IfThenZeroElse(x > all(27.3), nan());
  return hn::IfThenElse(x <= all(26), hn::IfThenElse(x < all(0), all(2) - y, y), far);
}

constexpr double rsqrt_error = 2 * u;
HWY_INLINE V rsqrt(V x) { return all(1) / hn::Sqrt(x); }

/// The rounded value is up to u further away. A hundredth covers the terms of second order.
constexpr Estimate with_margin(Kernel kernel, double error) { return {kernel, 1.01 * (error + u)}; }

}  // namespace

Estimate estimate_for(primitive::Unary function) {
  using primitive::Unary;
  static constexpr Table table(Estimate{}, spec::unary_records, {spec::Speed::estimated},
                               {{Unary::rsqrt, with_margin(map_kernel<rsqrt>, rsqrt_error)},
                                {Unary::exp, with_margin(map_kernel<exp>, exp_error)},
                                {Unary::expm1, with_margin(map_kernel<expm1>, expm1_error)},
                                {Unary::log, with_margin(map_kernel<log>, log_error)},
                                {Unary::log1p, with_margin(map_kernel<log1p>, log1p_error)},
                                {Unary::tanh, with_margin(map_kernel<tanh>, tanh_error)},
                                {Unary::sigmoid, with_margin(map_kernel<sigmoid>, sigmoid_error)},
                                {Unary::erf, with_margin(map_kernel<erf>, erf_error)},
                                {Unary::erfc, with_margin(map_kernel<erfc>, erfc_error)}});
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
