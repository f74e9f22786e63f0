// The first tier's functions on one vector, with the meaning that estimates.hpp states. Included once for
// each Highway target. AVX-512 looks up tables in registers; the other targets take longer polynomials.
// Errors are relative, in units of u = 2^-53, and to first order. `hn::MulAdd` counts as two roundings, but
// on AVX-512. Each `*_error` holds on every target.
#if defined(HALFULP_ELEMENTWISE_ESTIMATES) == defined(HWY_TARGET_TOGGLE)
#ifdef HALFULP_ELEMENTWISE_ESTIMATES
#undef HALFULP_ELEMENTWISE_ESTIMATES
#else
#define HALFULP_ELEMENTWISE_ESTIMATES
#endif

#include <algorithm>
#include <numbers>

#include "kernels/elementwise/estimates.hpp"
#include "kernels/elementwise/lanes-inl.hpp"
#include "kernels/elementwise/polynomials.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::elementwise::HWY_NAMESPACE::estimates {

inline constexpr double u = 0x1p-53;

/// A hundredth covers the terms of second order.
constexpr double with_margin(double error) { return 1.01 * error; }
constexpr double error_of(const auto& polynomial) { return polynomial.error + polynomial.rounding; }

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

/// In one, two or four chains that run side by side. Term i meets at most 2i + 1, 1.5i + 3 or 1.25i + 6
/// roundings.
template <const auto& polynomial>
HWY_INLINE V value_of(V v) {
  const V t = polynomial.centre == 0 ? v : v - all(polynomial.centre);
  if constexpr (polynomial.coefficients.size() < 7) return horner<polynomial, 0, 1>(t);
  const V t2 = t * t;
  if constexpr (polynomial.coefficients.size() < 12) {
    return hn::MulAdd(horner<polynomial, 1, 2>(t2), t, horner<polynomial, 0, 2>(t2));
  } else {
    const V t4 = t2 * t2;
    return hn::MulAdd(hn::MulAdd(horner<polynomial, 3, 4>(t4), t, horner<polynomial, 2, 4>(t4)), t2,
                      hn::MulAdd(horner<polynomial, 1, 4>(t4), t, horner<polynomial, 0, 4>(t4)));
  }
}

#if HWY_TARGET == HWY_AVX3

/// The entries that the lowest four bits of `index` name.
HWY_INLINE V look_up(const Entries& table, V index) {
  return V{_mm512_permutex2var_pd(hn::Load(d, table.data()).raw, bits_of(index).raw,
                                  hn::Load(d, table.data() + lanes).raw)};
}

template <const auto& table, std::size_t first = 0>
HWY_INLINE V horner_of_piece(V t, V index) {
  const V coefficient = look_up(table.coefficients[first], index);
  if constexpr (first + 1 == table.coefficients.size()) {
    return coefficient;
  } else {
    return hn::MulAdd(horner_of_piece<table, first + 1>(t, index), t, coefficient);
  }
}

/// For x from 0 to 15.49 steps. The distance to the centre is exact: it is a multiple of x's last place, and
/// no larger than x.
template <const auto& table>
HWY_INLINE V value_of_piece(V x) {
  const V index = hn::MulAdd(x, all(1 / table.step), all(0x1p52));
  return horner_of_piece<table>(hn::NegMulAdd(index - all(0x1p52), all(table.step), x), index);
}

#endif

/// For an x within 2^±1000. On AVX-512, which divides slowly, the first guess y is within 2^-14, and
/// y·(1 + e)·(1 + e²) with e = 1 - x·y leaves 2^-56 and two roundings.
inline constexpr double reciprocal_error = 2.2 * u;
HWY_INLINE V reciprocal(V x) {
#if HWY_TARGET == HWY_AVX3
  const V guess{_mm512_rcp14_pd(x.raw)};
  const V defect = hn::NegMulAdd(x, guess, all(1));
  const V better = hn::MulAdd(guess, defect, guess);
  return hn::MulAdd(better, defect * defect, better);
#else
  return all(1) / x;
#endif
}

/// A lane of ones is a NaN, and where masks are vectors it is quicker to make than a choice.
HWY_INLINE V declined_if(Mask declined, V y) {
  return HWY_TARGET == HWY_AVX3 ? hn::IfThenElse(declined, nan(), y)
                                : hn::Or(y, hn::VecFromMask(d, declined));
}

/// For a function x + c·x² + ... with |c| ≤ 1/2. This keeps subnormals and the sign of zero.
HWY_INLINE V unless_tiny(V x, V y) { return hn::IfThenElse(hn::Abs(x) < all(0x1p-60), x, y); }

// ln 2, to 2^-102. The first part has 42 bits, so its product with an exponent is exact.
inline constexpr double ln2_high = 0x1.62e42fefa38p-1;
inline constexpr double ln2_low = 0x1.ef35793c7673p-45;

/// exp(x) = power·(1 + rest)
struct Exponential {
  V power, rest;
};

/// For |x| ≤ 700. x = k·ln 2 + r, for a whole k and |r| < 0.3466. On AVX-512 k counts sixteenths, so
/// |r| < 0.0217, and `power` is rounded unless k is whole. The first subtraction is exact, and the second
/// errs by u·|r| + 2^-86 or, for k = 0, not at all. That moves `rest` by 1.2u, and the product adds u.
inline constexpr double rest_error = error_of(expm1_polynomial) + 3 * u;
inline constexpr double short_rest_error = error_of(short_expm1_polynomial) + 3 * u;
HWY_INLINE Exponential exponential(V x) {
  const V shift = all(HWY_TARGET == HWY_AVX3 ? 0x1.8p48 : 0x1.8p52 + 1023);
  const V shifted = hn::MulAdd(x, all(std::numbers::log2e), shift);
  const V k = shifted - shift;
  const V r = hn::NegMulAdd(k, all(ln2_low), hn::NegMulAdd(k, all(ln2_high), x));
#if HWY_TARGET == HWY_AVX3
  return {V{_mm512_scalef_pd(look_up(powers_of_two, shifted).raw, k.raw)},
          r * value_of<short_expm1_polynomial>(r)};
#else
  return {from_bits(hn::ShiftLeft<52>(bits_of(shifted))), r * value_of<expm1_polynomial>(r)};
#endif
}

/// exp of this is 2^-401.07, and so is sigmoid.
inline constexpr double exp_floor = -278;

/// For |x| ≤ 700, and it does not saturate. |rest| is under 0.42 or 0.022 times 1 + rest. The sum is rounded,
/// and the product with a power of two is exact.
inline constexpr double exp_error =
    with_margin(std::max(0.42 * rest_error, 0.022 * short_rest_error + u) + u);
HWY_INLINE V exp_in_range(V x) {
  const auto [power, rest] = exponential(x);
  return hn::MulAdd(power, rest, power);
}

HWY_INLINE V exp(V x) {
  const V y = hn::IfThenZeroElse(x == all(-infinity), exp_in_range(at_least(x, exp_floor)));
  return declined_if(x > all(largest_exp_argument), y);
}

/// power·|rest| is under 1.42 or 1.03 times the result, the worst being the least k > 0. power - 1 is exact
/// unless it is most of the result. Where `power` is rounded, exp(x) is under 47 times the result.
inline constexpr double expm1_error =
    with_margin(std::max(1.42 * rest_error, 1.03 * short_rest_error + 47 * u) + 3 * u);
HWY_INLINE V expm1_in_range(V x) {
  const auto [power, rest] = exponential(x);
  return hn::MulAdd(power, rest, power - all(1));
}

/// Below -80 it moves by less than 2^-115.
HWY_INLINE V expm1(V x) {
  return declined_if(x > all(largest_exp_argument), unless_tiny(x, expm1_in_range(at_least(x, -80))));
}

/// t / (t + 2) passes on less than the error of t, and adds a sum and a product. Beyond 40 it moves by less
/// than 2^-114.
inline constexpr double tanh_error = with_margin(expm1_error + reciprocal_error + 2 * u);
HWY_INLINE V tanh(V x) {
  const V magnitude = at_most(hn::Abs(x), 40);
  const V t = expm1_in_range(magnitude + magnitude);
  const V y = HWY_TARGET == HWY_AVX3 ? t * reciprocal(t + all(2)) : t / (t + all(2));
  return unless_tiny(x, hn::CopySignToAbs(y, x));
}

/// For |x| ≤ 690, and it does not saturate. The sum passes on less than the error of exp, and is rounded.
inline constexpr double sigmoid_error = with_margin(exp_error + u + reciprocal_error);
HWY_INLINE V sigmoid_in_range(V x) { return reciprocal(all(1) + exp_in_range(hn::Neg(x))); }

/// Beyond 80 it moves by less than 2^-115.
HWY_INLINE V sigmoid(V x) {
  return hn::IfThenZeroElse(x == all(-infinity), sigmoid_in_range(at_least(at_most(x, 80), exp_floor)));
}

/// The logarithm of x, or of 1 + x, as k·ln 2 + ln(1 + f). In the second case f is x itself where k = 0.
///
/// On AVX-512, 1 + f from 3/4 to 3/2 is (1 + r) / inverse. r is rounded once, and ln(1 + r) is at most 1.03
/// times the result. For k = 0 the table's rounded logarithm is at most 2.03 times the result. Otherwise it
/// is 1.41 times, k·ln 2 with its error of 0.31u is 2.41 times, and their rounded sum 1.12 times. The last
/// sum adds u. The exponent of a zero or an infinity is infinite, and then so is the result.
///
/// Elsewhere 1 + f is from √½ to √2. s takes two roundings and its product with the polynomial one; the five
/// in s² count for a hundredth. For k ≠ 0 that part is no larger than the result, and the two sums add 2u.
inline constexpr double log_error =
    with_margin(std::max(1.03 * error_of(log1p_polynomial), error_of(log_polynomial)) + 6 * u);
template <bool of_one_plus>
HWY_INLINE V logarithm(V x) {
  const V w = of_one_plus ? x + all(1) : x;
#if HWY_TARGET == HWY_AVX3
  const V m{_mm512_getmant_pd(w.raw, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_nan)};
  const V k = V{_mm512_getexp_pd(w.raw)} - V{_mm512_getexp_pd(m.raw)};
  const V index = hn::MulAdd(m, all(20), all(0x1p52));
  const V inverse = look_up(inverses, index);
  V r = hn::MulAdd(m, inverse, all(-1));
  if (of_one_plus) r = hn::IfThenElse(k == all(0), hn::MulAdd(x, inverse, inverse - all(1)), r);
  const V leading = hn::MulAdd(k, all(std::numbers::ln2), look_up(logarithms, index));
  return hn::MulAdd(r, value_of<log1p_polynomial>(r), leading);
#else
  const auto [k, m] = split_at_root_two(w);
  const V f = of_one_plus ? hn::IfThenElse(k == all(0), x, m - all(1)) : m - all(1);
  const V s = f / (f + all(2));
  const V y = hn::MulAdd(k, all(ln2_high), hn::MulAdd(s, value_of<log_polynomial>(s * s), k * all(ln2_low)));
  const Mask is_normal = hn::And(w >= all(0x1p-1022), w < all(infinity));
  return hn::IfThenElse(w == all(0), all(-infinity), or_nan(is_normal, y));
#endif
}

HWY_INLINE V log(V x) { return logarithm<false>(x); }

/// The rounding of 1 + x enters only for k ≠ 0, where the result is above 0.28 in magnitude.
inline constexpr double log1p_error = log_error + with_margin(3.6 * u);
HWY_INLINE V log1p(V x) { return unless_tiny(x, logarithm<true>(x)); }

/// Beyond 5.25 it moves by erfc(5.25) < 1.14e-13. For the polynomial, squaring and centring put an absolute
/// (v + 14)·u into v, and |f'/f| is at most 1/3 and 1/2v: 6u. A product follows. It declines where a
/// subnormal would keep no relative bound.
inline constexpr double erf_error =
    with_margin(std::max(error_of(erf_table), error_of(erf_polynomial) + 6 * u) + 1.14e-13 + u);
HWY_INLINE V erf(V x) {
  const V magnitude = at_most(hn::Abs(x), 5.25);
#if HWY_TARGET == HWY_AVX3
  const V y = magnitude * value_of_piece<erf_table>(magnitude);
#else
  const V y = magnitude * value_of<erf_polynomial>(magnitude * magnitude);
#endif
  const Mask tiny = hn::AndNot(x == all(0), magnitude < all(0x1p-1000));
  return declined_if(tiny, hn::CopySignToAbs(y, x));
}

/// erfc of this is 2^-400.6.
inline constexpr double erfc_ceiling = 16.5625;

/// Rounding x² < 512 puts 256u into the exponential. v errs by 2u, and centring adds an absolute u/16; with
/// |f'/f| < 15 that is 9u in f. Two products follow, and 2 - y passes on less than the error of y ≤ 1.
inline constexpr double erfc_error =
    with_margin(std::max(error_of(erfc_table), error_of(erfc_polynomial) + exp_error + (256 + 11) * u) + u);

/// For x from 0 to `erfc_ceiling`.
HWY_INLINE V error_tail(V x) {
  const V v = all(1) / (x + all(4));
  return exp_in_range(hn::Neg(x) * x) * (v * value_of<erfc_polynomial>(v));
}

/// erfc(x), from that of |x|.
HWY_INLINE V reflected(V x, V tail) { return hn::IfThenElse(x < all(0), all(2) - tail, tail); }

/// For |x| ≤ `erfc_range`.
#if HWY_TARGET == HWY_AVX3
inline constexpr double erfc_range = 15.49 * erfc_table.step;
HWY_INLINE V erfc_in_range(V x) { return reflected(x, value_of_piece<erfc_table>(hn::Abs(x))); }
#else
inline constexpr double erfc_range = erfc_ceiling;
HWY_INLINE V erfc_in_range(V x) { return reflected(x, error_tail(hn::Abs(x))); }
#endif

HWY_INLINE V erfc(V x) {
  return hn::IfThenZeroElse(x == all(infinity), reflected(x, error_tail(at_most(hn::Abs(x), erfc_ceiling))));
}

inline constexpr double rsqrt_error = with_margin(2 * u);
HWY_INLINE V rsqrt(V x) { return all(1) / hn::Sqrt(x); }

}  // namespace halfulp::kernels::elementwise::HWY_NAMESPACE::estimates
HWY_AFTER_NAMESPACE();

#endif
