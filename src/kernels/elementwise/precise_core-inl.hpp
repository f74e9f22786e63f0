// The exponential, the logarithm and the other parts that the second tier's functions are built from.
// Included once for each Highway target. Errors are relative unless they are called absolute.
#if defined(HALFULP_ELEMENTWISE_PRECISE_CORE) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_ELEMENTWISE_PRECISE_CORE
#undef HALFULP_ELEMENTWISE_PRECISE_CORE
#else
#define HALFULP_ELEMENTWISE_PRECISE_CORE
#endif

#include "kernels/elementwise/double_double-inl.hpp"
#include "kernels/elementwise/precise_constants.hpp"
#include "kernels/elementwise/quadrant.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE {

/// Compensated Horner. `PrecisePolynomial` accounts for 2^-76. Each of at most 18 compensated steps adds
/// 2^-100 of terms that total less than 8·f. So this errs by less than ε = 2^-75.9, and the result of an
/// operation or two on pairs does too.
template <std::size_t N, std::size_t Head>
HWY_INLINE Pair value_of(const PrecisePolynomial<N, Head>& polynomial, Pair v) {
  const Pair t = polynomial.centre == 0 ? v : sum(v, exactly(-polynomial.centre));
  Pair y = exactly(polynomial.high[N - 1]);
  for (int i = N - 2; i >= int{Head}; --i) y.high = fused(y.high, t.high, all(polynomial.high[i]));
  for (int i = Head - 1; i >= 0; --i) {
    const Pair step = exact_product(y.high, t.high);
    const Pair next = exact_sum(all(polynomial.high[i]), step.high);
    const V small = hn::MulAdd(y.high, t.low, step.low) + (next.low + all(polynomial.low[i]));
    y = {next.high, hn::MulAdd(y.low, t.high, small)};
  }
  return ordered_sum(y.high, y.low);
}

/// To the nearest, for |x·factor| < 2^51.
HWY_INLINE V integer_near(V x, double factor) { return fused(x, all(factor), all(0x1.8p52)) - all(0x1.8p52); }

/// 2^exponent·significand, which may lie outside the range of doubles.
struct Scaled {
  V exponent;
  Pair significand;
};

/// Anything below 2^-200 is taken as about 2^-200.
HWY_INLINE Pair unscaled(Scaled x) { return scaled(x.significand, power_of_two(at_least(x.exponent, -200))); }

/// k and exp(r) - 1, to ε, where x = k·ln 2 + r and |x| < 750. For k ≠ 0 the first step's terms are multiples
/// of 2^-54 and cancel to below 1/2, so it is exact, and r has an absolute error under 2^-95.
HWY_INLINE Scaled reduced_expm1(Pair x) {
  const V k = integer_near(x.high, 0x1.71547652b82fep0);
  const Pair r = exact_sum(fused(k, all(-ln_two[0]), x.high), hn::NegMulAdd(k, all(ln_two[1]), x.low));
  return {k, product(r, value_of(precise_expm1_polynomial, r))};
}

/// 0.42ε
HWY_INLINE Scaled exponential(Pair x) {
  const auto [k, rest] = reduced_expm1(x);
  const Pair leading = ordered_sum(all(1), rest.high);
  return {k, ordered_sum(leading.high, leading.low + rest.low)};
}

/// 2^(j/512) for j from 0 to 511, each to 0.43ε, as a high and a low part.
struct PowersOfTwo {
  static constexpr int count = 512;

  PowersOfTwo() {
    for (int j = 0; j < count; ++j) {
      const Pair x = product(exactly(static_cast<double>(j) / count), {all(ln_two[0]), all(ln_two[1])});
      const Pair power = unscaled(exponential(x));
      parts[2 * j] = hn::GetLane(power.high);
      parts[2 * j + 1] = hn::GetLane(power.low);
    }
  }
  alignas(64) double parts[2 * count];
};

inline const PowersOfTwo& powers_of_two() {
  static const PowersOfTwo table;
  return table;
}

/// Quicker, to 2^-72, for |x| < 750: exp(x) = 2^(k/512)·(1 + r + q), where |r| < 2^-10.5 and q < 2^-22. For
/// k ≠ 0 the first step's terms are multiples of 2^-63, so it is exact, and r has an absolute error under
/// 2^-95. The series leaves out 2^-85. Four roundings of q cost 2^-73, and leaving out r.high·r.low and
/// power.low·q costs 2^-74 and 2^-75. The rest is the table's own error.
HWY_INLINE Scaled exponential(Pair x, const PowersOfTwo& table) {
  constexpr double parts = PowersOfTwo::count;
  const V shifted = fused(x.high, all(0x1.71547652b82fep0 * parts), all(0x1.8p52));
  const V k = shifted - all(0x1.8p52);
  const Pair r =
      exact_sum(fused(k, all(-ln_two[0] / parts), x.high), hn::MulAdd(k, all(-ln_two[1] / parts), x.low));
  V series = all(1.0 / 720);
  for (const double factorial : {120, 24, 6, 2}) series = fused(series, r.high, all(1 / factorial));
  const V q = fused(r.high * r.high, series, r.low);

  const Bits j = hn::And(bits_of(shifted), hn::Set(du, PowersOfTwo::count - 1));
  const auto place = hn::BitCast(hn::RebindToSigned<D>(), j + j);
  const Pair power{hn::GatherIndex(d, table.parts, place), hn::GatherIndex(d, table.parts + 1, place)};
  const Pair linear = exact_product(power.high, r.high);
  const Pair leading = ordered_sum(power.high, linear.high);
  const V rest = fused(power.high, q, (leading.low + linear.low) + fused(power.low, r.high, power.low));
  return {(from_bits(bits_of(shifted) - j) - all(0x1.8p52)) * all(1 / parts),
          ordered_sum(leading.high, rest)};
}

/// 2^k·(rest + 1 - 2^-k), for x ≥ -50. Cancellation is worst at k = 1: 1.42ε.
HWY_INLINE Scaled exponential_less_one(V x) {
  const auto [k, rest] = reduced_expm1(exactly(x));
  return {k, sum(rest, exact_sum(all(1), hn::Neg(power_of_two(hn::Neg(at_most(k, 200))))))};
}

/// ln(2^offset·x) = k·ln 2 + ln m, for a positive normal x. m - 1 is exact, and |ln m| is no larger than the
/// result: ε.
HWY_INLINE Pair logarithm(Pair x, V offset = all(0)) {
  const auto [k, high] = split_at_root_two(x.high);
  const V low = hn::IfThenElseZero(k < all(1000), x.low * power_of_two(hn::Neg(at_most(k, 1000))));
  const Pair f = exact_sum(high - all(1), low);
  const Pair s = quotient(f, sum(f, exactly(2)));
  return sum(loose_product(exactly(k + offset), {all(ln_two[0]), all(ln_two[1])}),
             loose_product(s, value_of(precise_log_polynomial, product(s, s))));
}

/// For a positive finite x.
HWY_INLINE Pair logarithm(V x) {
  const Mask subnormal = x < all(0x1p-1022);
  return logarithm(exactly(x * hn::IfThenElse(subnormal, all(0x1p64), all(1))),
                   hn::IfThenElseZero(subnormal, all(-64)));
}

/// erfc(x), for x from 0 to 27.3: 1.42ε.
HWY_INLINE Scaled error_tail(Pair x) {
  const Pair v = quotient(exactly(1), sum(x, exactly(4)));
  const Scaled decay = exponential(product(negated(x), x));
  return {decay.exponent, product(decay.significand, product(v, value_of(precise_erfc_polynomial, v)))};
}

HWY_INLINE Pair quarter_turn() { return {all(half_pi[0]), all(half_pi[1])}; }

/// The angle of a point in the first quadrant, as 0, π/4 or π/2 plus an arctangent that is no larger: ε.
HWY_INLINE Pair angle_of(Pair x, Pair y) {
  const V tan_eighth_pi = all(0x1.a827999fcef32p-2);
  const Mask flat = y.high <= x.high * tan_eighth_pi;
  const Mask steep = x.high <= y.high * tan_eighth_pi;
  const Pair t = quotient(choose(flat, y, choose(steep, negated(x), difference(y, x))),
                          choose(flat, x, choose(steep, y, sum(y, x))));
  const V turns = hn::IfThenZeroElse(flat, hn::IfThenElse(steep, all(1), all(0.5)));
  return sum(scaled(quarter_turn(), turns), product(t, value_of(precise_atan_polynomial, product(t, t))));
}

struct SineAndCosine {
  Pair sine, cosine;
};

/// For x = k·π/2 + r ≥ 0. Below 2^30 the first step is exact, as for the exponential, and the rest puts an
/// absolute 2^-127 + 2^-103·|r| into r; so does `quadrant_of` above. An r under 2^-48 is declined: ε + 2^-78.
HWY_INLINE SineAndCosine sine_and_cosine(V x) {
  V k = integer_near(x, 0x1.45f306dc9c883p-1);
  Pair r = sum(exactly(fused(k, all(-half_pi[0]), x)),
               loose_product(exactly(k), {all(-half_pi[1]), all(-half_pi[2])}));
  const Mask large = x >= all(0x1p30);
  if (HWY_UNLIKELY(!hn::AllFalse(d, large))) {
    HWY_ALIGN double parts[3][lanes];
    hn::Store(x, d, parts[0]);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const Quadrant quadrant = parts[0][lane] >= 0x1p30 ? quadrant_of(parts[0][lane]) : Quadrant{};
      parts[0][lane] = quadrant.whole;
      parts[1][lane] = quadrant.high;
      parts[2][lane] = quadrant.low;
    }
    k = hn::IfThenElse(large, hn::Load(d, parts[0]), k);
    r = choose(large, product({hn::Load(d, parts[1]), hn::Load(d, parts[2])}, quarter_turn()), r);
  }
  r.high = or_nan(hn::Or(k == all(0), hn::Abs(r.high) >= all(0x1p-48)), r.high);

  const Pair square = product(r, r);
  const Pair sine = product(r, value_of(precise_sin_polynomial, square));
  const Pair cosine = value_of(precise_cos_polynomial, square);
  const Bits quadrant = bits_of(k + all(0x1.8p52));
  const Mask odd = hn::RebindMask(d, hn::TestBit(quadrant, hn::Set(du, 1)));
  const V sign = hn::CopySignToAbs(all(1), from_bits(hn::ShiftLeft<62>(quadrant)));
  return {scaled(choose(odd, cosine, sine), sign), scaled(choose(odd, negated(sine), cosine), sign)};
}

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
