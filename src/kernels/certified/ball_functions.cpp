// The commonest functions of a ball, in double-double. Near a limit such as 1 or 2 they keep the distance
// from it, so that a product with a tie stays on its side.
#include "kernels/certified/ball_kernels.hpp"

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/certified/ball_functions.cpp"
#include <hwy/foreach_target.h>

#include "kernels/certified/ball-inl.hpp"
#include "kernels/elementwise/precise_core-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {
namespace {

/// More than the relative error of any function of precise_core-inl.hpp.
constexpr double core_error = 0x1p-70;
/// Over this distance, the slopes below change by less than a hundredth.
constexpr double widest = 0x1p-14;

// One copy of each keeps the code short.
HWY_NOINLINE Ball sum_of(Ball a, Ball b) { return plus(a, b); }
HWY_NOINLINE Ball product_of(Ball a, Ball b) { return times(a, b); }
HWY_NOINLINE Ball quotient_of(Ball a, Ball b) { return over(a, b); }

HWY_INLINE Ball abs(Ball x) { return flipped(x, x.high); }
HWY_INLINE Ball recip(Ball x) { return quotient_of(point(1), x); }

/// For a function of positive numbers: `y`, or `plain` for a zero, an infinity, a NaN or a negative number.
HWY_INLINE Ball of_positive(Ball x, Ball y, V plain) {
  y.radius = or_nan(hn::And(x.high >= all(vanishing), x.radius <= x.high * all(widest)), y.radius);
  const Mask known = hn::Or(is_signed(x), hn::And(is_nan(x.high), is_finite(x.radius)));
  return choose(hn::And(x.high > all(0), is_finite(x.high)), y, special(plain, known));
}

/// Newton's step on the exact defect leaves less than 4u of itself.
HWY_INLINE Ball sqrt(Ball x) {
  const V first = hn::Sqrt(x.high), defect = fused(hn::Neg(first), first, x.high);
  const Pair y = ordered_sum(first, (defect + x.low) / (first + first));
  const V parts = hn::Abs(defect) + hn::Abs(x.low);
  const V radius = (hn::MulAdd(parts, all(0x1p-50), x.radius) + all(least_radius)) * all(0.51) / first;
  return of_positive(
      x, {y.high, y.low, hn::IfThenZeroElse(is_zero(parts + x.radius), radius + all(least_radius))}, first);
}
HWY_INLINE Ball rsqrt(Ball x) { return recip(sqrt(x)); }

/// A positive function that is 1 at zero, and whose logarithm has at most that slope.
HWY_INLINE Ball from_one(Scaled y, Ball x, V slope) {
  const Pair value = scaled(y.significand, power_of_two(y.exponent));
  const V error = hn::MulAdd(x.radius, slope, all(core_error)) * all(1.01);
  return choose(is_zero(x), point(1),
                {value.high, value.low, or_nan(x.radius <= all(widest), value.high * error)});
}

/// exp(-623) < 2^-898
HWY_NOINLINE Ball exp(Ball x) {
  const Mask usual = hn::And(x.high > all(-624), x.high < all(690));
  Ball y = from_one(exponential(choose(usual, centre(x), exactly(0)), powers_of_two()), x, all(1));
  if (HWY_LIKELY(hn::AllTrue(d, usual))) return y;
  y.radius = or_nan(usual, y.radius);
  y = choose(hn::MulAdd(x.radius, all(2), x.high) < all(-623.5), beside_zero(all(0x1p-899), all(1)), y);
  return choose(is_finite(x.high), y,
                special(hn::IfThenZeroElse(x.high < all(0), x.high), is_finite(x.radius)));
}

/// x·f, where f is near 1 and has a slope below 1.
HWY_INLINE Ball near_identity(Ball x, Pair f) {
  return product_of(x, {f.high, f.low, or_nan(x.radius <= all(widest), x.radius + all(core_error))});
}

HWY_NOINLINE Ball expm1(Ball x) {
  const Mask small = hn::Abs(x.high) < all(0.3);
  return choose(small,
                near_identity(x, value_of(precise_expm1_polynomial, choose(small, centre(x), exactly(0)))),
                sum_of(exp(x), point(-1)));
}

HWY_NOINLINE Ball log(Ball x) {
  const Pair y = logarithm(centre(x));
  const Mask is_one = hn::And(x.high == all(1), is_zero(hn::Abs(x.low) + x.radius));
  const V radius =
      hn::MulAdd(hn::Abs(y.high), all(core_error), x.radius / x.high * all(1.01)) + all(least_radius);
  const V plain = hn::IfThenElse(is_zero(x.high), all(-infinity), or_nan(x.high > all(0), x.high));
  return of_positive(x, choose(is_one, point(0), {y.high, y.low, radius}), plain);
}

/// Below 2^-30, log1p(x) / x is within 2^-82 of 1 - x/2 + x²/3 of the high part.
HWY_INLINE Ball log1p(Ball x) {
  const Pair f = exact_sum(all(1), x.high * hn::MulAdd(x.high, all(1.0 / 3), all(-0.5)));
  return choose(hn::Abs(x.high) < all(0x1p-30), near_identity(x, f), log(sum_of(x, point(1))));
}

HWY_INLINE Ball sigmoid(Ball x) {
  const Ball e = exp(negated(abs(x)));
  return quotient_of(choose(hn::CopySign(all(1), x.high) < all(0), e, point(1)), sum_of(point(1), e));
}

HWY_INLINE Ball tanh(Ball x) {
  const Ball t = expm1(product_of(abs(x), point(-2)));
  return flipped(quotient_of(negated(t), sum_of(t, point(2))), x.high);
}

/// erfc|x|, whose logarithm has a slope below 2|x| + 1.2. From 24.7 on it is under 2^-885.
HWY_NOINLINE Ball tail(Ball x) {
  x = abs(x);
  const Mask usual = x.high < all(24.8);
  const Pair argument = choose(usual, centre(x), exactly(0));
  Ball y = from_one(error_tail(argument), x, hn::MulAdd(argument.high, all(2), all(1.2)));
  y.radius = or_nan(usual, y.radius);
  y = choose(hn::NegMulAdd(x.radius, all(2), x.high) > all(24.75), beside_zero(all(0x1p-886), all(1)), y);
  return choose(is_finite(x.high), y,
                special(hn::IfThenZeroElse(x.high > all(0), x.high), is_finite(x.radius)));
}

HWY_INLINE Ball erfc(Ball x) {
  const Ball y = tail(x);
  return choose(hn::CopySign(all(1), x.high) < all(0), sum_of(point(2), negated(y)), y);
}

HWY_INLINE Ball erf(Ball x) {
  const Mask small = hn::Abs(x.high) < all(0.49);
  const Pair argument = choose(small, centre(x), exactly(0));
  return choose(small, near_identity(x, value_of(precise_erf_polynomial, product(argument, argument))),
                flipped(sum_of(point(1), negated(tail(x))), x.high));
}

}  // namespace

certified::BallKernel unary_ball_kernel(primitive::Unary function) {
  using primitive::Unary;
  switch (function) {
    case Unary::neg: return map_balls<negated>;
    case Unary::abs: return map_balls<abs>;
    case Unary::recip: return map_balls<recip>;
    case Unary::sqrt: return map_balls<sqrt>;
    case Unary::rsqrt: return map_balls<rsqrt>;
    case Unary::exp: return map_balls<exp>;
    case Unary::expm1: return map_balls<expm1>;
    case Unary::log: return map_balls<log>;
    case Unary::log1p: return map_balls<log1p>;
    case Unary::tanh: return map_balls<tanh>;
    case Unary::sigmoid: return map_balls<sigmoid>;
    case Unary::erf: return map_balls<erf>;
    case Unary::erfc: return map_balls<erfc>;
    default: return nullptr;
  }
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::certified {

BallKernel ball_kernel(Kernels kernels, primitive::Unary function) {
  using namespace elementwise;
  return HALFULP_DISPATCH(kernels, unary_ball_kernel)(function);
}

}  // namespace halfulp::kernels::certified
#endif
