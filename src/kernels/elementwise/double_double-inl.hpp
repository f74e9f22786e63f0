// Vectors of unevaluated sums of two doubles. Included once for each Highway target.
#if defined(HALFULP_ELEMENTWISE_DOUBLE_DOUBLE) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_ELEMENTWISE_DOUBLE_DOUBLE
#undef HALFULP_ELEMENTWISE_DOUBLE_DOUBLE
#else
#define HALFULP_ELEMENTWISE_DOUBLE_DOUBLE
#endif

#include "kernels/elementwise/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {

/// `high` is the sum rounded to nearest. Barring underflow, a product, quotient or root below has a relative
/// error under 2^-102, and a sum an absolute one under 2^-104·(|a| + |b|).
struct Pair {
  V high, low;
};

HWY_INLINE Pair exactly(V x) { return {x, all(0)}; }
HWY_INLINE Pair exactly(double x) { return exactly(all(x)); }

HWY_INLINE Pair exact_sum(V a, V b) {
  const V sum = a + b;
  const V b_part = sum - a;
  return {sum, (a - (sum - b_part)) + (b - b_part)};
}

/// For |a| ≥ |b|.
HWY_INLINE Pair ordered_sum(V a, V b) {
  const V sum = a + b;
  return {sum, b - (sum - a)};
}

HWY_INLINE Pair exact_product(V a, V b) {
  const V product = a * b;
  return {product, fused(a, b, hn::Neg(product))};
}

HWY_INLINE Pair choose(Mask first, Pair a, Pair b) {
  return {hn::IfThenElse(first, a.high, b.high), hn::IfThenElse(first, a.low, b.low)};
}

/// Exact, for a power of two of either sign.
HWY_INLINE Pair scaled(Pair a, V power) { return {a.high * power, a.low * power}; }
HWY_INLINE Pair negated(Pair a) { return {hn::Neg(a.high), hn::Neg(a.low)}; }

HWY_INLINE Pair sum(Pair a, Pair b) {
  const Pair leading = exact_sum(a.high, b.high);
  return exact_sum(leading.high, leading.low + (a.low + b.low));
}
HWY_INLINE Pair difference(Pair a, Pair b) { return sum(a, negated(b)); }

/// Leaves `high` as the product of the high parts.
HWY_INLINE Pair loose_product(Pair a, Pair b) {
  const Pair leading = exact_product(a.high, b.high);
  return {leading.high, hn::MulAdd(a.low, b.high, hn::MulAdd(a.high, b.low, leading.low))};
}

HWY_INLINE Pair product(Pair a, Pair b) {
  const Pair loose = loose_product(a, b);
  return ordered_sum(loose.high, loose.low);
}

HWY_INLINE Pair quotient(Pair a, Pair b) {
  const V first = a.high / b.high;
  const V rest = hn::NegMulAdd(first, b.low, fused(hn::Neg(first), b.high, a.high) + a.low);
  return ordered_sum(first, rest / b.high);
}

HWY_INLINE Pair square_root(Pair a) {
  const V first = hn::Sqrt(a.high);
  const V rest = fused(hn::Neg(first), first, a.high) + a.low;
  return ordered_sum(first, hn::IfThenZeroElse(first == all(0), rest / (first + first)));
}

/// The rounding test: the double nearest to a value within `error` of `y`, or NaN if that is not one double.
/// The inner sums round by 2^-106·|y|, so `error` has that much margin.
HWY_INLINE V settled_within(Pair y, V error) {
  const V upper = y.high + (y.low + error);
  return or_nan(upper == y.high + (y.low - error), upper);
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
