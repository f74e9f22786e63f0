// Vectors of balls, as balls.hpp defines them. Included once for each Highway target. u is 2^-53.
#if defined(HALFULP_CERTIFIED_BALL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_CERTIFIED_BALL
#undef HALFULP_CERTIFIED_BALL
#else
#define HALFULP_CERTIFIED_BALL
#endif

#include "kernels/certified/ball_kernels.hpp"
#include "kernels/elementwise/double_double-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {

struct Ball {
  V high, low, radius;
};

/// Products and exponentials below this keep only their sign, so that no low part underflows.
inline constexpr double vanishing = 0x1p-900;
/// A radius that is not zero gets this too, which covers any underflow in computing it.
inline constexpr double least_radius = 0x1p-1000;
/// The last tier takes the sign of an underflow from about 500 bits. A pair can hold a low part that is
/// further below its high part than that, and must not tell more by it, or the bits would depend on the tier.
inline constexpr double widest_gap = 0x1p-400;
/// Covers the roundings in computing a radius, and the low parts that it leaves out.
inline constexpr double upward = 1 + 0x1p-48;

HWY_INLINE Ball point(V x) { return {x, all(0), all(0)}; }
HWY_INLINE Ball point(double x) { return point(all(x)); }
HWY_INLINE Pair centre(Ball x) { return {x.high, x.low}; }
HWY_INLINE Ball negated(Ball x) { return {hn::Neg(x.high), hn::Neg(x.low), x.radius}; }
HWY_INLINE Ball choose(Mask first, Ball a, Ball b) {
  return {hn::IfThenElse(first, a.high, b.high), hn::IfThenElse(first, a.low, b.low),
          hn::IfThenElse(first, a.radius, b.radius)};
}
/// Negated where `sign` has its sign bit.
HWY_INLINE Ball flipped(Ball x, V sign) {
  const V bit = hn::And(sign, all(-0.0));
  return {hn::Xor(x.high, bit), hn::Xor(x.low, bit), x.radius};
}

HWY_INLINE Mask is_finite(V x) { return hn::Abs(x) < all(infinity); }
HWY_INLINE Mask is_nan(V x) { return hn::Not(x == x); }
HWY_INLINE Mask is_zero(V x) { return x == all(0); }
HWY_INLINE Mask is_zero(Ball x) { return hn::And(is_zero(x.high), is_zero(x.radius)); }
/// Whether the value has the sign of `high`, and is zero only if that is.
HWY_INLINE Mask is_signed(Ball x) {
  const V size = hn::Abs(x.high);
  return hn::Or(x.radius < size * all(0.99), hn::And(x.radius <= size, is_zero(x.low)));
}
/// A zero, an infinity or a NaN that is the value itself where it is `known`.
HWY_INLINE Ball special(V x, Mask known) { return {x, all(0), or_nan(known, all(0))}; }

/// The numbers between 0 and twice `half`, on the side of `sign`.
HWY_INLINE Ball beside_zero(V half, V sign) { return {hn::CopySignToAbs(half, sign), all(0), half}; }

/// Cuts off what lies beyond zero, where the value is known to have the sign of `sign` and is not zero.
HWY_INLINE Ball clipped(Ball y, Mask known, V sign) {
  const V half = hn::Max((hn::Abs(y.high) + y.radius) * all(0.5 * upward), all(vanishing));
  const Mask reaches_zero = hn::Or(y.radius >= hn::Abs(y.high) * all(0.99), half == all(vanishing));
  return choose(hn::And(hn::And(known, is_finite(y.radius)), reaches_zero), beside_zero(half, sign), y);
}

/// Every rounding error is kept, so an exact sum has no radius, and a tiny term keeps its side of a tie.
HWY_INLINE Ball plus(Ball a, Ball b) {
  const Pair highs = exact_sum(a.high, b.high), lows = exact_sum(a.low, b.low);
  const Pair middle = exact_sum(highs.low, lows.high);
  const Pair y = exact_sum(highs.high, middle.high);
  const V lost = hn::Abs(lows.low) + hn::Abs(middle.low);
  const V both = a.radius + b.radius;
  const V radius =
      hn::IfThenElse(is_zero(hn::Min(a.radius, b.radius) + lost), both, (both + lost) * all(upward));
  Ball sum{hn::IfThenElse(is_zero(middle.high), highs.high, y.high), y.low, radius};
  const Mask finite = is_finite(y.high);
  const V unseen = hn::Abs(a.high) * all(widest_gap);
  if (HWY_LIKELY(hn::AllTrue(d, hn::And(finite, hn::Max(radius, unseen) <= hn::Abs(sum.high))))) return sum;

  const Mask has_gap = hn::AndNot(is_zero(hn::Abs(a.low) + hn::Abs(b.low)), hn::Abs(sum.high) < unseen);
  sum.radius = hn::IfThenElse(has_gap, radius * all(upward) + unseen, radius);
  const Mask same_side = hn::CopySign(all(1), a.high) == hn::CopySign(all(1), b.high);
  sum = clipped(sum,
                hn::And(hn::And(same_side, radius > hn::Abs(sum.high)), hn::And(is_signed(a), is_signed(b))),
                a.high);
  const Mask overflows = hn::And(is_finite(a.high), is_finite(b.high));
  return choose(finite, sum, special(highs.high, hn::AndNot(overflows, is_finite(both))));
}
HWY_INLINE Ball minus(Ball a, Ball b) { return plus(a, negated(b)); }

/// Mends a product or a quotient `y` that is tiny, huge, or of special operands. `plain` is that of the high
/// parts, and is the value itself where `is_special`, if the signs are certain.
static HWY_NOINLINE HWY_MAYBE_UNUSED Ball mended(Ball y, V plain, Mask is_special, Ball a, Ball b) {
  const Mask has_sign = hn::And(is_signed(a), is_signed(b)), known = is_finite(a.radius + b.radius);
  y.radius = or_nan(hn::Abs(plain) < all(0x1p1000), y.radius);
  y = choose(hn::Abs(y.high) + y.radius < all(vanishing), {all(0), all(0), all(2 * vanishing)}, y);
  y = clipped(y, has_sign, plain);
  Ball exact = special(plain, hn::Or(has_sign, hn::And(known, hn::Or(is_nan(a.high), is_nan(b.high)))));
  const Mask unsigned_zero = hn::AndNot(has_sign, hn::And(known, hn::And(is_zero(plain), is_signed(b))));
  exact.radius = hn::IfThenElse(unsigned_zero, all(least_radius), exact.radius);
  return choose(is_special, exact, y);
}

HWY_INLINE Mask is_ordinary(Ball y) {
  const V size = hn::Abs(y.high);
  return hn::And(hn::And(size > all(0x1p-890), size < all(0x1p999)), y.radius < size * all(0.5));
}
HWY_INLINE Mask is_special(Ball x) { return hn::Or(is_zero(x), hn::Not(is_finite(x.high))); }

/// The low terms take three roundings, and the product of the low parts is under u of one of them.
HWY_INLINE Ball times(Ball a, Ball b) {
  const Pair lead = exact_product(a.high, b.high);
  const V first = a.high * b.low, second = a.low * b.high;
  const Pair y = ordered_sum(lead.high, lead.low + (first + second));
  const Mask plain = hn::And(is_zero(a.low), is_zero(b.low));
  const V lost =
      hn::IfThenZeroElse(plain, (hn::Abs(first) + hn::Abs(second) + hn::Abs(lead.low)) * all(0x1p-50));
  const V carried = hn::MulAdd(a.radius, hn::Abs(b.high) + b.radius, b.radius * hn::Abs(a.high));
  const Ball product{y.high, y.low,
                     hn::IfThenZeroElse(hn::And(plain, is_zero(a.radius + b.radius)),
                                        hn::MulAdd(lost + carried, all(upward), all(least_radius)))};
  if (HWY_LIKELY(hn::AllTrue(d, is_ordinary(product)))) return product;
  // A zero factor goes second, where `mended` looks for it.
  const Mask swap = is_zero(a);
  return mended(product, lead.high, hn::Or(is_special(a), is_special(b)), choose(swap, b, a),
                choose(swap, a, b));
}

/// The remainder of the high parts is exact unless it underflows. Its three terms take at most four
/// roundings, and the divisor's low part one more u.
HWY_INLINE Ball over(Ball a, Ball b) {
  const V first = a.high / b.high, size = hn::Abs(b.high);
  const V remainder = fused(hn::Neg(first), b.high, a.high), cross = first * b.low;
  const Pair y = ordered_sum(first, (remainder + a.low - cross) / b.high);
  const V lost = (hn::Abs(remainder) + hn::Abs(a.low) + hn::Abs(cross)) * all(0x1p-50);
  const V error = hn::MulAdd(hn::Abs(first), b.radius, a.radius) + lost + all(least_radius);
  const Mask exact =
      hn::And(is_zero(hn::Abs(remainder) + hn::Abs(a.low) + hn::Abs(b.low) + a.radius + b.radius),
              hn::Abs(a.high) >= all(vanishing));
  const V radius = hn::MulAdd(error / (size - b.radius), all(upward), all(least_radius));
  const Ball quotient{y.high, y.low, hn::IfThenZeroElse(exact, or_nan(b.radius <= size * all(0.5), radius))};
  if (HWY_LIKELY(hn::AllTrue(d, is_ordinary(quotient)))) return quotient;
  return mended(quotient, first, hn::Or(is_special(a), is_special(b)), a, b);
}

HWY_INLINE Ball load_ball(const Source* parts, std::size_t i) {
  return {load(parts[0], i), load(parts[1], i), load(parts[2], i)};
}
HWY_INLINE void store_three(V first, V second, V third, double* const* results, std::size_t i) {
  hn::StoreU(first, d, results[0] + i);
  hn::StoreU(second, d, results[1] + i);
  hn::StoreU(third, d, results[2] + i);
}
HWY_INLINE void store_ball(Ball y, double* const* results, std::size_t i) {
  store_three(y.high, y.low, or_nan(is_finite(y.radius), y.radius), results, i);
}

template <Ball (*function)(Ball)>
void map_balls(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes) store_ball(function(load_ball(operands, i)), results, i);
}

template <Ball (*function)(Ball, Ball)>
void zip_balls(const Source* operands, double* const* results, std::size_t count) {
  for (std::size_t i = 0; i < count; i += lanes)
    store_ball(function(load_ball(operands, i), load_ball(operands + 3, i)), results, i);
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
