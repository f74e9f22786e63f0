#include "ideal/scalar.hpp"
#include "spec/binary.hpp"

namespace halfulp::ideal {
namespace {

using primitive::Binary;

std::uint64_t origin_of(Binary function, const Interval& a, const Interval& b) {
  return mixed(mixed(static_cast<std::uint64_t>(function), a.origin), b.origin);
}

std::uint64_t commuting_origin_of(Binary function, const Interval& a, const Interval& b) {
  return a.origin < b.origin ? origin_of(function, a, b) : origin_of(function, b, a);
}

bool is_infinity(mpfr_srcptr x, bool negative) { return mpfr_inf_p(x) && (mpfr_signbit(x) != 0) == negative; }
bool reaches_infinity(const Interval& x) { return mpfr_inf_p(x.low) || mpfr_inf_p(x.high); }

bool is_one(const Interval& x) {
  return mpfr_regular_p(x.low) && mpfr_get_exp(x.low) == 1 && x.is_point() && mpfr_cmp_ui(x.low, 1) == 0;
}

/// A bound comes out as NaN (inf - inf, 0 * inf, 0 / 0) only where an operand is a single zero or infinity.
/// All the results that are numbers then equal the other bound.
void mend_bounds(Interval& x) {
  if (mpfr_nan_p(x.low)) mpfr_set(x.low, x.high, MPFR_RNDD);
  if (mpfr_nan_p(x.high)) mpfr_set(x.high, x.low, MPFR_RNDU);
}

/// A product or a quotient of numbers that keep their signs.
template <bool dividing>
void scale(Interval& out, const Part& a, const Part& b) {
  const auto operation = dividing ? mpfr_div : mpfr_mul;
  const bool negative = a.is_negative() != b.is_negative();
  operation(negative ? out.high : out.low, a.inner(), dividing ? b.outer() : b.inner(), MPFR_RNDZ);
  operation(negative ? out.low : out.high, a.outer(), dividing ? b.inner() : b.outer(), MPFR_RNDA);
  mend_bounds(out);
}

/// With `twins`, the operands are one number, so their signs agree.
template <bool dividing>
void scale(Interval& out, const Interval& a, const Interval& b, bool twins) {
  if (!a.is_nan() && !b.is_nan() && a.has_one_sign() && b.has_one_sign()) {
    return scale<dividing>(out, {a.low, a.high}, {b.low, b.high});
  }
  set_empty(out);
  Scratch piece(out.precision());
  for (const Part& left : Parts(a)) {
    for (const Part& right : Parts(b)) {
      if (twins && left.is_negative() != right.is_negative()) continue;
      scale<dividing>(piece, left, right);
      include(out, piece.low, piece.high);
    }
  }
}

void extreme(Interval& out, Binary function, const Interval& a, const Interval& b) {
  const auto yields = [&](mpfr_srcptr x, mpfr_srcptr y) {
    return function == Binary::maximum ? !precedes(y, x) : !precedes(x, y);
  };
  if (a.is_nan() || b.is_nan()) return set(out, a.is_nan() ? a : b);
  // The winner is handed on with its origin, so that it can be found again.
  if (!a.may_be_nan && !b.may_be_nan) {
    if (are_twins(a, b) || (yields(b.low, a.high) && yields(b.high, a.low))) return set(out, a);
    if (yields(a.low, b.high) && yields(a.high, b.low)) return set(out, b);
  }
  mpfr_set(out.low, yields(a.low, b.low) ? b.low : a.low, MPFR_RNDD);
  mpfr_set(out.high, yields(a.high, b.high) ? b.high : a.high, MPFR_RNDU);
  out.may_be_nan = a.may_be_nan || b.may_be_nan;
  out.origin = commuting_origin_of(function, a, b);
}

void subtract(Interval& out, const Interval& a, const Interval& b) {
  Scratch negated(out.precision());
  negate(negated, b);
  add(out, a, negated);
}

/// `mod` and `fmod` are a - n * b for a whole n, wherever n is known.
void remainder(Interval& out, Binary function, const Interval& a, const Interval& b) {
  if (a.is_nan() || b.is_nan()) return set(out, a.is_nan() ? a : b);
  const Interval& sign_giver = function == Binary::mod ? b : a;
  if (a.is_point() && b.is_point()) {
    mpfr_fmod(out.low, a.low, b.low, MPFR_RNDN);  // exact
    mpfr_set(out.high, out.low, MPFR_RNDN);
    out.may_be_nan = out.is_nan();
    if (mpfr_regular_p(out.low) && mpfr_signbit(out.low) != mpfr_signbit(sign_giver.low)) add(out, out, b);
  } else if (!a.is_finite() || b.may_be_nan || b.contains(0)) {
    return set_unknown(out);
  } else {
    Scratch quotient(out.precision());
    Scratch whole(out.precision());
    divide(quotient, a, b);
    map_real(whole, function == Binary::mod ? primitive::Unary::floor : primitive::Unary::trunc, quotient);
    if (b.is_finite() && mpfr_equal_p(whole.low, whole.high)) {
      multiply(quotient, whole, b);
      subtract(out, a, quotient);
    } else {
      set(out, b);
      negate(whole, b);
      include(out, whole);
    }
  }
  // The result, a zero too, has the sign of one operand.
  if (out.is_nan()) return;
  if (!mpfr_signbit(sign_giver.low)) {
    if (mpfr_signbit(out.low)) mpfr_set_zero(out.low, 1);
    if (mpfr_signbit(out.high)) mpfr_set_zero(out.high, 1);
    return;
  }
  if (mpfr_zero_p(out.low)) mpfr_set_zero(out.low, -1);
  if (mpfr_signbit(sign_giver.high) && !mpfr_signbit(out.high)) mpfr_set_zero(out.high, -1);
}

void compare(Interval& out, Binary comparison, const Interval& a, const Interval& b) {
  const bool twins = are_twins(a, b);
  int possible = a.may_be_nan || b.may_be_nan ? spec::is_unordered : 0;
  if (!twins && mpfr_less_p(a.low, b.high)) possible |= spec::is_less;
  if (!twins && mpfr_greater_p(a.high, b.low)) possible |= spec::is_greater;
  if (mpfr_lessequal_p(a.low, b.high) && mpfr_greaterequal_p(a.high, b.low)) possible |= spec::is_equal;
  const int true_if = spec::record_of(comparison).definition.true_if;
  set_truth(out, (possible & ~true_if) != 0, (possible & true_if) != 0);
}

}  // namespace

void set_truth(Interval& out, bool may_be_false, bool may_be_true) {
  set_integers(out, may_be_false ? 0 : 1, may_be_true ? 1 : 0);
}

void negate(Interval& out, const Interval& x) {
  mpfr_neg(out.low, x.high, MPFR_RNDD);
  mpfr_neg(out.high, x.low, MPFR_RNDU);
  out.origin = x.origin ^ 1;
  out.may_be_nan = x.may_be_nan;
}

void add(Interval& out, const Interval& a, const Interval& b) {
  if (b.is_zero() && !a.contains(0)) return set(out, a);
  if (a.is_zero() && !b.contains(0)) return set(out, b);
  if ((a.origin ^ b.origin) == 1 && a.is_finite() && are_opposites(a, b)) return set(out, 0.0);

  const bool negative_zeros = mpfr_signbit(a.low) && mpfr_signbit(b.low);
  out.may_be_nan = a.may_be_nan || b.may_be_nan || (is_infinity(a.high, false) && is_infinity(b.low, true)) ||
                   (is_infinity(a.low, true) && is_infinity(b.high, false));
  out.origin = commuting_origin_of(Binary::add, a, b);
  mpfr_add(out.low, a.low, b.low, MPFR_RNDD);
  mpfr_add(out.high, a.high, b.high, MPFR_RNDU);
  // Rounding down makes 1 - 1 a negative zero.
  if (mpfr_zero_p(out.low) && !negative_zeros) mpfr_set_zero(out.low, 1);
  mend_bounds(out);
}

void multiply(Interval& out, const Interval& a, const Interval& b) {
  if (is_one(a)) return set(out, b);
  if (is_one(b)) return set(out, a);
  scale<false>(out, a, b, are_twins(a, b));
  out.may_be_nan = a.may_be_nan || b.may_be_nan || (reaches_infinity(a) && b.contains(0)) ||
                   (reaches_infinity(b) && a.contains(0));
  out.origin = commuting_origin_of(Binary::mul, a, b);
}

void divide(Interval& out, const Interval& a, const Interval& b) {
  if (is_one(b)) return set(out, a);
  if (are_twins(a, b) && a.is_finite() && !a.contains(0)) return set(out, 1.0);
  scale<true>(out, a, b, false);
  out.may_be_nan = a.may_be_nan || b.may_be_nan || (b.contains(0) && a.contains(0)) ||
                   (reaches_infinity(a) && reaches_infinity(b));
  out.origin = origin_of(Binary::div, a, b);
}

void zip_real(Interval& out, Binary function, const Interval& a, const Interval& b) {
  switch (function) {
    case Binary::add: return add(out, a, b);
    case Binary::sub: return subtract(out, a, b);
    case Binary::mul: return multiply(out, a, b);
    case Binary::div: return divide(out, a, b);
    case Binary::maximum:
    case Binary::minimum: return extreme(out, function, a, b);
    case Binary::pow: raise(out, a, b); break;
    case Binary::mod:
    case Binary::fmod: remainder(out, function, a, b); break;
    case Binary::equal:
    case Binary::not_equal:
    case Binary::less:
    case Binary::less_equal:
    case Binary::greater:
    case Binary::greater_equal: compare(out, function, a, b); break;
    case Binary::bit_and:
    case Binary::bit_or:
    case Binary::bit_xor:
    case Binary::shift_left:
    case Binary::shift_right: set_unknown(out);  // these depend on the dtype, which `zip` has
  }
  out.origin = origin_of(function, a, b);
}

}  // namespace halfulp::ideal
