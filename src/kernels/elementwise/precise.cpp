// Each function's comment gives its relative error, where ε = 2^-75.9 is that of one polynomial.
#include "kernels/elementwise/precise.hpp"

#include <bit>
#include <cstdlib>

#include "kernels/dispatch.hpp"
#include "kernels/elementwise/table.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/precise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/elementwise/precise_core-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

/// What the rounding test allows for: four times the largest error below. About one argument in 90,000
/// misses.
constexpr double assumed_error = 0x1p-70;

HWY_INLINE V settled(Pair y) { return settled_within(y, y.high * all(assumed_error)); }

/// In two steps, since 2^exponent need not be a double.
HWY_INLINE V times_power_of_two(V y, V exponent) {
  const V half = integer_near(exponent, 0.5);
  return y * power_of_two(half) * power_of_two(exponent - half);
}

/// For a positive value that may overflow or be subnormal. Adding the scaled image of 2^-1022 to a smaller
/// significand makes it round at the place where subnormals do.
HWY_INLINE V settled(Scaled y, V error = all(assumed_error)) {
  const V threshold = power_of_two(at_least(all(-1022) - y.exponent, -1022));
  const V bias = hn::IfThenElseZero(y.significand.high < threshold, threshold);
  const Pair biased = ordered_sum(bias, y.significand.high);
  const V rounded = settled_within({biased.high, biased.low + y.significand.low}, biased.high * error);
  return times_power_of_two(rounded - bias, y.exponent);
}

/// For an odd function x·(1 + c·x² + ...) with |c| ≤ 1/3, given at |x|. Below 2^-27 it rounds to x.
HWY_INLINE V odd(V x, V y) {
  return hn::IfThenElse(hn::Abs(x) < all(0x1p-27), x, hn::Xor(y, hn::CopySignToAbs(all(0), x)));
}

/// For a function x ± x²/2 + ...
HWY_INLINE V unless_tiny(V x, V y) { return hn::IfThenElse(hn::Abs(x) < all(0x1p-60), x, y); }

/// One Newton step from a value that is within 2^-52: 2^-101.
HWY_INLINE V rsqrt(V x) {
  const V first = all(1) / hn::Sqrt(x);
  const Pair root = exact_product(x, first);
  const V defect = hn::NegMulAdd(root.low, first, fused(hn::Neg(root.high), first, all(1)));
  return settled(Pair{first, first * defect * all(0.5)});
}

/// |x| = 2^3q·t, with t from 2^-1.5 to 2^1.5. Halley's step from 1 is within 2.6%, and each further one
/// leaves about 2/3 of the cube of the error: 2^-49 with the roundings. Newton's step on the exact defect
/// then gives 2^-96.
HWY_INLINE V cbrt(V x) {
  const V magnitude = hn::Abs(x);
  const Mask subnormal = magnitude < all(0x1p-1022);
  const auto [k, m] = split_at_root_two(magnitude * hn::IfThenElse(subnormal, all(0x1p54), all(1)));
  const V q = integer_near(k, 1.0 / 3);
  const V t = m * power_of_two(k - q * all(3));
  V y = all(1);
  for (int step = 0; step < 3; ++step) {
    const V cube = y * y * y;
    y = y * (cube + t + t) / (cube + cube + t);
  }
  const Pair square = exact_product(y, y);
  const Pair cube = exact_product(square.high, y);
  const V defect = hn::NegMulAdd(square.low, y, (t - cube.high) - cube.low);
  const V root = settled(Pair{y, defect / (square.high * all(3))}) *
                 power_of_two(q - hn::IfThenElseZero(subnormal, all(18)));
  return hn::IfThenElse(hn::And(magnitude > all(0), magnitude < all(infinity)), hn::CopySign(root, x), x);
}

HWY_INLINE V exp(V x, const PowersOfTwo& table) {
  x = at_least(at_most(x, 710), -746);  // 0 and infinity stay as they are
  const Scaled y = exponential(exactly(x), table);
  if (HWY_LIKELY(hn::AllTrue(d, hn::Abs(x) < all(700))))
    return settled(y.significand) * power_of_two(y.exponent);
  return settled(y);
}

void exp_kernel(const Source* operands, void* result, std::size_t count) {
  const PowersOfTwo& table = powers_of_two();
  const Source source = operands[0];
  for (std::size_t i = 0; i < count; i += lanes) {
    const V x = load(source, i);
    const bool masked = hn::AllTrue(d, x < all(-746));
    hn::StoreU(masked ? all(0) : exp(x, table), d, static_cast<double*>(result) + i);
  }
}

/// 1.42ε
HWY_INLINE V expm1(V x) {
  const Scaled y = exponential_less_one(at_least(at_most(x, 710), -50));
  return unless_tiny(x, times_power_of_two(settled(y.significand), y.exponent));
}

/// ε
HWY_INLINE V log(V x) {
  const V y = or_nan(hn::And(x > all(0), x < all(infinity)), settled(logarithm(x)));
  return hn::IfThenElse(x == all(0), all(-infinity), y);
}

/// ε
HWY_INLINE V log1p(V x) {
  const V y = settled(logarithm(exact_sum(x, all(1))));
  return or_nan(hn::And(x > all(-1), x < all(infinity)), unless_tiny(x, y));
}

/// 1.42ε. From 30 on it rounds to 1.
HWY_INLINE V tanh(V x) {
  const Pair t = unscaled(exponential_less_one(at_most(hn::Abs(x), 30) * all(2)));
  return odd(x, settled(quotient(t, sum(t, exactly(2)))));
}

/// 1 or e over 1 + e, where e = exp(-|x|): 0.42ε.
HWY_INLINE V sigmoid(V x) {
  const Scaled e = exponential(exactly(hn::Neg(at_most(hn::Abs(x), 746))));
  const Mask left = x < all(0);
  return settled(Scaled{hn::IfThenElseZero(left, e.exponent),
                        quotient(choose(left, e.significand, exactly(1)), sum(unscaled(e), exactly(1)))});
}

/// 2^(k - 1)·(m ± 2^-2k / m), where exp|x| = 2^k·m. In the difference, an error of m counts 3 times at most
/// for k > 0. For k = 0 it is ε·|m - 1| + 2^-102, against a result of about 2x ≥ 2^-26. So under 3ε.
HWY_INLINE V hyperbolic(V x, double sign) {
  const auto [k, m] = exponential(exactly(at_most(hn::Abs(x), 711)));
  const V weight = power_of_two(at_most(k, 100) * all(-2)) * all(sign);
  return times_power_of_two(settled(sum(m, quotient(exactly(weight), m))), k - all(1));
}
HWY_INLINE V sinh(V x) { return odd(x, hyperbolic(x, -1)); }
HWY_INLINE V cosh(V x) { return hyperbolic(x, 1); }

/// ln(x + √(x² + addend)). The argument's 2^-101 is an absolute error in a result of 2^-27 or more: 5ε. From
/// 2^100 on, the argument is 2x.
HWY_INLINE V area(V x, double addend) {
  const Pair near = sum(square_root(sum(exact_product(x, x), exactly(addend))), exactly(x));
  const Mask far = x > all(0x1p100);
  return or_nan(x < all(infinity), settled(logarithm(choose(far, exactly(x), near), truth(far))));
}
HWY_INLINE V asinh(V x) { return odd(x, area(hn::Abs(x), 1)); }
HWY_INLINE V acosh(V x) { return or_nan(x >= all(1), area(x, -1)); }

/// As `area`.
HWY_INLINE V atanh(V x) {
  const V magnitude = hn::Abs(x);
  const Pair ratio = quotient(exact_sum(all(1), magnitude), exact_sum(all(1), hn::Neg(magnitude)));
  return odd(x, or_nan(magnitude < all(1), settled(logarithm(ratio)) * all(0.5)));
}

/// From 1/2 on, 1 - erfc passes on less than the error of erfc: 1.42ε. Below 2^-900 the low part underflows.
HWY_INLINE V erf(V x) {
  const V magnitude = at_most(hn::Abs(x), 7);
  const Pair near = product(exactly(magnitude), value_of(precise_erf_polynomial, exact_product(x, x)));
  const V y = settled(
      choose(magnitude < all(0.5), near, difference(exactly(1), unscaled(error_tail(exactly(magnitude))))));
  return or_nan(hn::Or(magnitude > all(0x1p-900), x == all(0)), hn::CopySign(y, x));
}

/// 1.42ε. From 27.3 on it rounds to 0.
HWY_INLINE V erfc(V x) {
  const Scaled tail = error_tail(exactly(at_most(hn::Abs(x), 27.3)));
  const Mask left = x < all(0);
  return settled(Scaled{hn::IfThenZeroElse(left, tail.exponent),
                        choose(left, difference(exactly(2), unscaled(tail)), tail.significand)});
}

/// 1.3ε, and twice that for the quotient.
HWY_INLINE V sin(V x) { return odd(x, settled(sine_and_cosine(hn::Abs(x)).sine)); }
HWY_INLINE V cos(V x) { return settled(sine_and_cosine(hn::Abs(x)).cosine); }
HWY_INLINE V tan(V x) {
  const auto [sine, cosine] = sine_and_cosine(hn::Abs(x));
  return odd(x, settled(quotient(sine, cosine)));
}

/// √(1 - x²). Where the difference cancels, it is exact.
HWY_INLINE Pair other_leg(V x) { return square_root(difference(exactly(1), exact_product(x, x))); }

/// ε
HWY_INLINE V atan(V x) {
  return odd(x, settled(angle_of(exactly(1), exactly(at_most(hn::Abs(x), 0x1p100)))));
}
HWY_INLINE V asin(V x) { return odd(x, settled(angle_of(other_leg(x), exactly(hn::Abs(x))))); }
HWY_INLINE V acos(V x) {
  const Pair acute = angle_of(exactly(hn::Abs(x)), other_leg(x));
  return settled(choose(x < all(0), difference(scaled(quarter_turn(), all(2)), acute), acute));
}

/// exp(z) for z = y·ln|x|, whose error is an absolute ε·|z|.
HWY_INLINE V general_power(V x, V y) {
  const V magnitude = hn::Abs(x);
  const Pair z = loose_product(logarithm(magnitude), exactly(y));
  const V clamped = at_least(at_most(z.high, 710), -746);
  const V error = hn::MulAdd(hn::Abs(clamped), all(0x1p-74), all(assumed_error));
  V result = settled(exponential({clamped, hn::IfThenElseZero(clamped == z.high, z.low)}), error);
  result = hn::IfThenElse(x == all(0), hn::IfThenZeroElse(y > all(0), nan()), result);

  const Mask is_whole = nearest_integer(y) == y;
  const Mask is_odd = hn::AndNot(nearest_integer(y * all(0.5)) == y * all(0.5), is_whole);
  const Mask is_defined = hn::And(hn::Or(is_whole, x >= all(0)), magnitude < all(infinity));
  return or_nan(is_defined, hn::IfThenElse(is_odd, hn::CopySign(result, x), result));
}

HWY_INLINE V square(V x) { return x * x; }
HWY_INLINE V reciprocal(V x) { return all(1) / x; }
/// Unlike the root, it is +0 at -0. It is declined at -∞.
HWY_INLINE V power_half(V x) { return hn::Abs(hn::Sqrt(x)); }

constexpr int largest_whole_exponent = 32;

/// By repeated squaring, which errs by less than n²·2^-104. Every partial product lies between x and x^|n|.
/// The products are exact while no factor has a low part. That settles the ties that powers of floats give.
void whole_power(Source base, int exponent, double* result, std::size_t count) {
  const unsigned n = std::abs(exponent);
  for (std::size_t i = 0; i < count; i += lanes) {
    const V x = load(base, i);
    Pair y = exactly(n == 0 ? all(1) : x);
    Mask exact = all(exponent) >= all(0);
    for (unsigned bit = std::bit_floor(n) / 2; bit != 0; bit /= 2) {
      exact = hn::And(exact, y.low == all(0));
      y = loose_product(y, y);
      if ((n & bit) == 0) continue;
      exact = hn::And(exact, y.low == all(0));
      y = loose_product(y, exactly(x));
    }
    const Mask in_range = hn::And(hn::Abs(y.high) > all(0x1p-900), hn::Abs(y.high) < all(0x1p900));
    const V at_zero = or_nan(x == all(0), exponent < 0 ? all(1) / y.high : y.high);
    if (exponent < 0) y = quotient(exactly(1), ordered_sum(y.high, y.low));
    const V error = hn::IfThenZeroElse(exact, y.high * all(0x1p-90));
    hn::StoreU(hn::IfThenElse(in_range, settled_within(y, error), at_zero), d, result + i);
  }
}

void decline(const Source* /*operands*/, void* result, std::size_t count) {
  std::fill_n(static_cast<double*>(result), padded(count), std::numeric_limits<double>::quiet_NaN());
}

void power_kernel(const Source* operands, void* result, std::size_t count) {
  if (operands[1].repeats()) {
    const double exponent = *operands[1].at(0);
    if (exponent == 2) return map_kernel<square>(operands, result, count);
    if (exponent == -1) return map_kernel<reciprocal>(operands, result, count);
    if (exponent == 0.5) return map_kernel<power_half>(operands, result, count);
    if (exponent == -0.5) return map_kernel<rsqrt>(operands, result, count);
    if (std::abs(exponent) <= largest_whole_exponent && exponent == std::trunc(exponent)) {
      return whole_power(operands[0], static_cast<int>(exponent), static_cast<double*>(result), count);
    }
  }
  zip_kernel<general_power>(operands, result, count);
}

}  // namespace

Kernel precise_binary_kernel_for(primitive::Binary function) {
  static constexpr Table table(Kernel{decline}, spec::binary_records,
                               {spec::Speed::estimated, spec::Speed::precise},
                               {{primitive::Binary::pow, power_kernel}});
  return table[function];
}

Kernel precise_kernel_for(primitive::Unary function) {
  using primitive::Unary;
  static constexpr Table table(Kernel{decline}, spec::unary_records,
                               {spec::Speed::estimated, spec::Speed::precise},
                               {{Unary::rsqrt, map_kernel<rsqrt>}, {Unary::exp, exp_kernel},
                                {Unary::expm1, map_kernel<expm1>}, {Unary::log, map_kernel<log>},
                                {Unary::log1p, map_kernel<log1p>}, {Unary::sin, map_kernel<sin>},
                                {Unary::cos, map_kernel<cos>},     {Unary::tan, map_kernel<tan>},
                                {Unary::asin, map_kernel<asin>},   {Unary::acos, map_kernel<acos>},
                                {Unary::atan, map_kernel<atan>},   {Unary::sinh, map_kernel<sinh>},
                                {Unary::cosh, map_kernel<cosh>},   {Unary::tanh, map_kernel<tanh>},
                                {Unary::asinh, map_kernel<asinh>}, {Unary::acosh, map_kernel<acosh>},
                                {Unary::atanh, map_kernel<atanh>}, {Unary::sigmoid, map_kernel<sigmoid>},
                                {Unary::erf, map_kernel<erf>},     {Unary::erfc, map_kernel<erfc>},
                                {Unary::cbrt, map_kernel<cbrt>}});
  return table[function];
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::elementwise {

Kernel precise_kernel(Kernels kernels, primitive::Unary function) {
  return HALFULP_DISPATCH(kernels, precise_kernel_for)(function);
}

Kernel precise_kernel(Kernels kernels, primitive::Binary function) {
  return HALFULP_DISPATCH(kernels, precise_binary_kernel_for)(function);
}

}  // namespace halfulp::kernels::elementwise
#endif
