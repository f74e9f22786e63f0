#include "ideal/interval.hpp"

#include <atomic>
#include <cmath>

namespace halfulp::ideal {
namespace {

mpfr_srcptr zero(bool negative) {
  static const Real minus(MPFR_PREC_MIN, -0.0);
  static const Real plus(MPFR_PREC_MIN, 0.0);
  return negative ? minus : plus;
}

}  // namespace

Inside::Inside(End end, mpfr_rnd_t direction) : end_(end.at) {
  if (!end.open || mpfr_inf_p(end.at)) return;
  Real& moved = moved_.emplace(mpfr_get_prec(end.at) + 1);
  mpfr_set(moved, end.at, MPFR_RNDN);
  (direction == MPFR_RNDU ? mpfr_nextabove : mpfr_nextbelow)(moved);
  if (mpfr_zero_p(moved)) moved_.reset();  // MPFR has nothing between zero and its least number
}

Scratch::Scratch(mpfr_prec_t precision) : Interval{}, low_digits_(precision), high_digits_(precision) {
  *low = *static_cast<mpfr_ptr>(low_digits_);
  *high = *static_cast<mpfr_ptr>(high_digits_);
}

void set(Interval& out, const Interval& x) {
  mpfr_set(out.low, x.low, MPFR_RNDD);
  mpfr_set(out.high, x.high, MPFR_RNDU);
  set_open(out, x.low_open, x.high_open);
  out.origin = x.origin;
  out.may_be_nan = x.may_be_nan;
}

void set(Interval& out, double value) {
  mpfr_set_d(out.low, value, MPFR_RNDD);
  mpfr_set(out.high, out.low, MPFR_RNDU);
  set_open(out, false, false);
  out.origin = 0;
  out.may_be_nan = std::isnan(value);
  name_if_point(out);
}

void set_between(Interval& out, double low, double high, bool may_be_nan) {
  mpfr_set_d(out.low, low, MPFR_RNDD);
  mpfr_set_d(out.high, high, MPFR_RNDU);
  set_open(out, false, false);
  out.may_be_nan = may_be_nan;
}

void set_integers(Interval& out, std::int64_t low, std::int64_t high) {
  mpfr_set_sj(out.low, low, MPFR_RNDD);
  mpfr_set_sj(out.high, high, MPFR_RNDU);
  set_open(out, false, false);
  out.may_be_nan = false;
}

void set_empty(Interval& out) {
  mpfr_set_nan(out.low);
  mpfr_set_nan(out.high);
  set_open(out, false, false);
  out.origin = 0;
  out.may_be_nan = false;
}

void set_unknown(Interval& out) {
  set_between(out, -HUGE_VAL, HUGE_VAL, true);
  out.origin = fresh_origin();
}

void include(Interval& out, End low, End high) {
  if (mpfr_nan_p(low.at)) return;
  const bool empty = out.is_nan();
  if (empty || precedes(low.at, out.low) || (!low.open && !precedes(out.low, low.at))) {
    mpfr_set(out.low, low.at, MPFR_RNDD);
    out.low_open = low.open;
  }
  if (empty || precedes(out.high, high.at) || (!high.open && !precedes(high.at, out.high))) {
    mpfr_set(out.high, high.at, MPFR_RNDU);
    out.high_open = high.open;
  }
}

void include(Interval& out, const Interval& x) {
  include(out, x.lower(), x.upper());
  out.origin = mixed(out.origin, x.origin);
  out.may_be_nan = out.may_be_nan || x.may_be_nan;
}

Parts::Parts(const Interval& x) {
  if (x.is_nan()) return;
  if (x.has_one_sign()) {
    parts_[count_++] = {x.lower(), x.upper()};
  } else {
    parts_[count_++] = {x.lower(), {zero(true)}};
    parts_[count_++] = {{zero(false)}, x.upper()};
  }
}

std::uint64_t fresh_origin() {
  static std::atomic<std::uint64_t> count = 0;
  return mixed(~std::uint64_t{0}, count++);
}

void name_if_point(Interval& x) {
  if (!x.is_point()) return;
  std::uint64_t digest = mpfr_inf_p(x.low) ? 2 : 4;
  if (mpfr_regular_p(x.low)) {
    digest = mixed(6, mpfr_get_exp(x.low));
    const auto* limbs = static_cast<const mp_limb_t*>(mpfr_custom_get_significand(x.low));
    for (std::size_t i = 0; i < mpfr_custom_get_size(x.precision()) / sizeof *limbs; ++i) {
      if (limbs[i] != 0) digest = mixed(digest + i, limbs[i]);
    }
  }
  x.origin = digest << 1 | (mpfr_signbit(x.low) ? 1 : 0);
}

}  // namespace halfulp::ideal
