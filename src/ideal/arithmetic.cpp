#include "ideal/scalar.hpp"
#include "spec/binary.hpp"

namespace halfulp::ideal {
namespace {

using primitive::Binary;

bool is_infinity(End x, bool negative) {
  return x.reaches_infinity() && (mpfr_signbit(x.at) != 0) == negative;
}

bool are_opposites(const Interval& a, const Interval& b) {
  if ((a.origin ^ b.origin) != 1) return false;
  Scratch negated(b.precision());
  negate(negated, b);
  return are_twins(a, negated);
}

// A result's end is open if it was rounded, or if an operand's is and the result moves with that operand.

bool sum_is_open(End a, End b) {
  return (a.open || b.open) && !a.reaches_infinity() && !b.reaches_infinity();
}

bool product_is_open(End a, End b) {
  const auto absorbs = [](End x) { return !x.open && !mpfr_regular_p(x.at); };
  return (a.open || b.open) && !absorbs(a) && !absorbs(b);
}

bool is_one(const Interval& x) {
  return mpfr_regular_p(x.low) && mpfr_get_exp(x.low) == 1 && x.is_point() && mpfr_cmp_ui(x.low, 1) == 0;
}

/// A bound comes out as NaN (inf - inf, 0 * inf, 0 / 0) only where an operand is a single zero or infinity.
/// All the results that are numbers then equal the other bound.
void finish_bounds(Interval& x, bool low_open, bool high_open) {
  if (!mpfr_nan_p(x.low) && !mpfr_nan_p(x.high)) return set_open(x, low_open, high_open);
  if (mpfr_nan_p(x.low)) mpfr_set(x.low, x.high, MPFR_RNDD);
  if (mpfr_nan_p(x.high)) mpfr_set(x.high, x.low, MPFR_RNDU);
  set_open(x, false, false);
}

/// A product or a quotient of numbers that keep their signs.
template <bool dividing>
void scale(Interval& out, const Part& a, const Part& b) {
  const auto write_end = [](mpfr_ptr bound, End x, End y, mpfr_rnd_t direction) {
    return (dividing ? mpfr_div : mpfr_mul)(bound, x.at, y.at, direction) != 0 || product_is_open(x, y);
  };
  const bool negative = a.is_negative() != b.is_negative();
  const bool inner =
      write_end(negative ? out.high : out.low, a.inner(), dividing ? b.outer() : b.inner(), MPFR_RNDZ);
  const bool outer =
      write_end(negative ? out.low : out.high, a.outer(), dividing ? b.inner() : b.outer(), MPFR_RNDA);
  finish_bounds(out, negative ? outer : inner, negative ? inner : outer);
}

/// With `twins`, the operands are one number, so their signs agree.
template <bool dividing>
void scale(Interval& out, const Interval& a, const Interval& b, bool twins) {
  if (!a.is_nan() && !b.is_nan() && a.has_one_sign() && b.has_one_sign()) {
    return scale<dividing>(out, {a.lower(), a.upper()}, {b.lower(), b.upper()});
  }
  set_empty(out);
  Scratch piece(out.precision());
  for (const Part& left : Parts(a)) {
    for (const Part& right : Parts(b)) {
      if (twins && left.is_negative() != right.is_negative()) continue;
      scale<dividing>(piece, left, right);
      include(out, piece.lower(), piece.upper());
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
  // Where two ends coincide, either operand can push the result off the losing side, and reach the winning
  // one.
  const auto winner = [&](End x, End y, bool on_winning_side) {
    if (!yields(x.at, y.at)) return x;
    return yields(y.at, x.at) ? End{x.at, on_winning_side ? x.open && y.open : x.open || y.open} : y;
  };
  const End low = winner(a.lower(), b.lower(), function == Binary::minimum);
  const End high = winner(a.upper(), b.upper(), function == Binary::maximum);
  mpfr_set(out.low, low.at, MPFR_RNDD);
  mpfr_set(out.high, high.at, MPFR_RNDU);
  set_open(out, low.open, high.open);
  out.may_be_nan = a.may_be_nan || b.may_be_nan;
  out.origin = commuting_origin_of(function, a.origin, b.origin);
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
    set_open(out, false, false);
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
  const bool stays = out.has_one_sign() && mpfr_signbit(out.low) == mpfr_signbit(sign_giver.low);
  if (!stays) set_open(out, false, false);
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
  if (overlap(a, b)) possible |= spec::is_equal;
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
  set_open(out, x.high_open, x.low_open);
  out.origin = x.origin ^ 1;
  out.may_be_nan = x.may_be_nan;
}

void add(Interval& out, const Interval& a, const Interval& b) {
  if (b.is_zero() && !a.contains(0)) return set(out, a);
  if (a.is_zero() && !b.contains(0)) return set(out, b);
  if (are_opposites(a, b) && a.is_finite()) return set(out, 0.0);

  const bool negative_zeros = mpfr_signbit(a.low) && mpfr_signbit(b.low);
  const bool low_open = sum_is_open(a.lower(), b.lower()), high_open = sum_is_open(a.upper(), b.upper());
  out.may_be_nan = a.may_be_nan || b.may_be_nan ||
                   (is_infinity(a.upper(), false) && is_infinity(b.lower(), true)) ||
                   (is_infinity(a.lower(), true) && is_infinity(b.upper(), false));
  out.origin = commuting_origin_of(Binary::add, a.origin, b.origin);
  const bool low_rounded = mpfr_add(out.low, a.low, b.low, MPFR_RNDD) != 0;
  const bool high_rounded = mpfr_add(out.high, a.high, b.high, MPFR_RNDU) != 0;
  // Rounding down makes 1 - 1 a negative zero.
  if (mpfr_zero_p(out.low) && !negative_zeros) mpfr_set_zero(out.low, 1);
  finish_bounds(out, low_open || low_rounded, high_open || high_rounded);
}

void multiply(Interval& out, const Interval& a, const Interval& b) {
  if (is_one(a)) return set(out, b);
  if (is_one(b)) return set(out, a);
  scale<false>(out, a, b, are_twins(a, b));
  out.may_be_nan = a.may_be_nan || b.may_be_nan || (a.reaches_infinity() && b.contains(0)) ||
                   (b.reaches_infinity() && a.contains(0));
  out.origin = commuting_origin_of(Binary::mul, a.origin, b.origin);
}

void divide(Interval& out, const Interval& a, const Interval& b) {
  if (is_one(b)) return set(out, a);
  if (are_twins(a, b) && a.is_finite() && !a.contains(0)) return set(out, 1.0);
  scale<true>(out, a, b, false);
  out.may_be_nan = a.may_be_nan || b.may_be_nan || (b.contains(0) && a.contains(0)) ||
                   (a.reaches_infinity() && b.reaches_infinity());
  out.origin = origin_of(Binary::div, a.origin, b.origin);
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
  out.origin = origin_of(function, a.origin, b.origin);
}

}  // namespace halfulp::ideal
