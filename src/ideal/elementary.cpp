#include <cmath>

#include "ideal/erfc.hpp"
#include "ideal/scalar.hpp"
#include "spec/unary.hpp"

namespace halfulp::ideal {
namespace {

using primitive::Unary;
using spec::Curve;
using spec::UnaryRecord;

/// Reducing an argument modulo pi takes as many bits as its exponent says.
constexpr mpfr_exp_t largest_periodic_exponent = 1 << 16;

/// Includes a value that `compute(result, MPFR_RNDD)` rounds correctly, at the cost of one call. A `limit` is
/// approached by other values that the caller includes, and is not taken.
template <class Compute>
void include_value(Interval& out, const Compute& compute, bool limit = false) {
  Scratch value(out.precision());
  const bool rounded = compute(value.low, MPFR_RNDD) != 0;
  mpfr_set(value.high, value.low, MPFR_RNDN);
  if (rounded) mpfr_nextabove(value.high);
  set_open(value, rounded || limit, rounded || limit);
  include(out, value.lower(), value.upper());
  out.may_be_nan = out.may_be_nan || value.is_nan();
}

/// Includes the values between two arguments, of which the first gives the smaller. If one is open, the
/// function is strictly monotonic there.
void include_between(Interval& out, const UnaryRecord& function, End at_least, End at_most) {
  const auto compute = function.function == Unary::erfc ? quick_erfc : function.definition.real;
  const bool only_bounds = function.definition.only_bounds;
  if (!only_bounds && !precedes(at_least.at, at_most.at) && !precedes(at_most.at, at_least.at)) {
    return include_value(
        out, [&](mpfr_ptr y, mpfr_rnd_t direction) { return compute(y, at_least.at, direction); });
  }
  const auto write_end = [&](mpfr_ptr bound, End x, mpfr_rnd_t direction) {
    const bool rounded = compute(bound, x.at, direction) != 0;
    // The sigmoid is irrational but at the zeros and infinities.
    return x.open || (only_bounds ? mpfr_regular_p(x.at) : rounded);
  };
  Scratch range(out.precision());
  const bool low_open = write_end(range.low, at_least, MPFR_RNDD);
  set_open(range, low_open, write_end(range.high, at_most, MPFR_RNDU));
  include(out, range.lower(), range.upper());
}

void include_steps(Interval& out, const UnaryRecord& function, const Part& x) {
  // The jumps are at multiples of 1/2, which a large end's precision cannot all hold.
  const auto inside = [](End end, mpfr_rnd_t direction) {
    const bool large = mpfr_regular_p(end.at) && mpfr_get_exp(end.at) >= mpfr_get_prec(end.at);
    return Inside({end.at, end.open && !large}, direction);
  };
  include_between(out, function, {inside(x.low, MPFR_RNDU).get()}, {inside(x.high, MPFR_RNDD).get()});
}

void include_monotonic(Interval& out, const UnaryRecord& function, Part x, bool falling) {
  if (function.is_step_function()) return include_steps(out, function, x);
  const Real first(53, function.reals.low);
  const Real last(53, function.reals.high);
  out.may_be_nan = out.may_be_nan || precedes(x.low.at, first) || precedes(last, x.high.at);
  if (precedes(x.low.at, first)) x.low = {first};
  if (precedes(last, x.high.at)) x.high = {last};
  if (is_below(x.high, x.low)) return;
  include_between(out, function, falling ? x.high : x.low, falling ? x.low : x.high);
}

bool is_reducible(mpfr_srcptr x) {
  return mpfr_zero_p(x) || (mpfr_regular_p(x) && mpfr_get_exp(x) <= largest_periodic_exponent);
}

/// Whether sin or cos falls at x. For tan, the sign of cos, which changes at each pole.
bool slope_is_negative(Curve curve, mpfr_srcptr x) {
  Real slope(8);
  (curve == Curve::cosine ? mpfr_sin : mpfr_cos)(slope, x, MPFR_RNDN);
  return (mpfr_signbit(slope) != 0) != (curve == Curve::cosine);
}

void include_periodic(Interval& out, const UnaryRecord& function, Part x) {
  out.may_be_nan = out.may_be_nan || x.outer().reaches_infinity();
  if (mpfr_inf_p(x.inner().at)) return;
  const double reach = function.curve == Curve::tangent ? HUGE_VAL : 1;
  const Real least(2, -reach);
  const Real most(2, reach);
  const End bottom{least}, top{most};
  Real width(8);
  mpfr_sub(width, x.high.at, x.low.at, MPFR_RNDU);
  // Below a width of pi, the slope changes its sign at most once.
  if (!is_reducible(x.outer().at) || mpfr_cmp_ui(width, 3) > 0) return include(out, bottom, top);
  if (mpfr_zero_p(width)) return include_between(out, function, x.low, x.low);

  const bool falling = slope_is_negative(function.curve, x.low.at);
  if (falling == slope_is_negative(function.curve, x.high.at)) {
    const bool swapped = falling && function.curve != Curve::tangent;
    return include_between(out, function, swapped ? x.high : x.low, swapped ? x.low : x.high);
  }
  if (function.curve == Curve::tangent) return include(out, bottom, top);
  include_between(out, function, {x.low.at}, {x.low.at});
  include_between(out, function, {x.high.at}, {x.high.at});
  include(out, falling ? bottom : top, falling ? bottom : top);
}

/// Whether a negative base can meet an exponent at which pow is a number, other than at a single point.
bool may_be_whole(const Interval& x) {
  Real whole(x.precision());
  mpfr_floor(whole, x.high);
  return mpfr_greaterequal_p(whole, x.low) != 0;
}

}  // namespace

void map_real(Interval& out, Unary function, const Interval& x) {
  const bool signed_alike = !x.is_nan() && x.has_one_sign();
  if (function == Unary::neg) return negate(out, x);
  if (function == Unary::abs && signed_alike) return mpfr_signbit(x.low) ? negate(out, x) : set(out, x);

  const UnaryRecord& record = spec::record_of(function);
  set_empty(out);
  out.may_be_nan = x.may_be_nan;
  switch (record.curve) {
    case Curve::rising:
    case Curve::falling:
    case Curve::valley:
      for (const Part& part : Parts(x)) {
        const bool left_of_valley = record.curve == Curve::valley && part.is_negative();
        include_monotonic(out, record, part, left_of_valley || record.curve == Curve::falling);
      }
      break;
    case Curve::sine:
    case Curve::cosine:
    case Curve::tangent:
      for (const Part& part : Parts(x)) include_periodic(out, record, part);
      break;
    case Curve::nan_test: set_truth(out, !x.is_nan(), x.may_be_nan); break;
    case Curve::infinity_test:
      set_truth(out, !(x.is_point() && mpfr_inf_p(x.low)), x.reaches_infinity());
      break;
    case Curve::complement: set_unknown(out);  // it depends on the dtype, which `map` has
  }
  out.origin = mixed(256 + static_cast<std::uint64_t>(function), x.origin);
}

void raise(Interval& out, const Interval& base, const Interval& exponent) {
  set_empty(out);
  // pow(NaN, 0) and pow(1, NaN) are 1.
  const Real one(2, 1);
  const bool base_is_one = base.is_point() && base.contains(1);
  if ((base.may_be_nan && exponent.contains(0)) || (exponent.may_be_nan && base.contains(1))) {
    include(out, {one}, {one});
  }
  out.may_be_nan = (base.may_be_nan && !exponent.is_zero()) || (exponent.may_be_nan && !base_is_one);
  if (exponent.is_nan()) return;

  // On each side of zero pow is monotonic in either operand, so its extremes are at the corners.
  const bool one_exponent = mpfr_equal_p(exponent.low, exponent.high) != 0;
  for (const Part& part : Parts(base)) {
    const bool one_base = mpfr_equal_p(part.low.at, part.high.at) != 0;
    const bool defined = !part.is_negative() || may_be_whole(exponent);
    if (part.is_negative() && defined && !one_exponent) return set_unknown(out);
    if (!defined && !one_base) out.may_be_nan = true;
    const bool moves_with_base = defined && one_exponent && mpfr_regular_p(exponent.low);
    const bool moves_with_exponent =
        defined && one_base && mpfr_regular_p(part.low.at) && mpfr_cmp_ui(part.low.at, 1) != 0;
    for (const End x : {part.low, part.high}) {
      for (const End y : {exponent.lower(), exponent.upper()}) {
        include_value(
            out, [&](mpfr_ptr z, mpfr_rnd_t direction) { return mpfr_pow(z, x.at, y.at, direction); },
            (x.open && moves_with_base) || (y.open && moves_with_exponent));
        if (one_exponent) break;
      }
      if (one_base) break;
    }
  }
}

}  // namespace halfulp::ideal
