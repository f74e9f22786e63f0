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

bool mirrors(mpfr_srcptr a, mpfr_srcptr b) {
  return mpfr_signbit(a) != mpfr_signbit(b) && mpfr_cmpabs(a, b) == 0;
}

}  // namespace

Scratch::Scratch(mpfr_prec_t precision) : Interval{}, low_digits_(precision), high_digits_(precision) {
  *low = *static_cast<mpfr_ptr>(low_digits_);
  *high = *static_cast<mpfr_ptr>(high_digits_);
}

void set(Interval& out, const Interval& x) {
  mpfr_set(out.low, x.low, MPFR_RNDD);
  mpfr_set(out.high, x.high, MPFR_RNDU);
  out.origin = x.origin;
  out.may_be_nan = x.may_be_nan;
}

void set(Interval& out, double value) {
  mpfr_set_d(out.low, value, MPFR_RNDD);
  mpfr_set(out.high, out.low, MPFR_RNDU);
  out.origin = 0;
  out.may_be_nan = std::isnan(value);
  name_if_point(out);
}

void set_integers(Interval& out, std::int64_t low, std::int64_t high) {
  mpfr_set_sj(out.low, low, MPFR_RNDD);
  mpfr_set_sj(out.high, high, MPFR_RNDU);
  out.may_be_nan = false;
}

void set_empty(Interval& out) {
  mpfr_set_nan(out.low);
  mpfr_set_nan(out.high);
  out.origin = 0;
  out.may_be_nan = false;
}

void set_unknown(Interval& out) {
  mpfr_set_inf(out.low, -1);
  mpfr_set_inf(out.high, 1);
  out.origin = fresh_origin();
  out.may_be_nan = true;
}

void include(Interval& out, mpfr_srcptr low, mpfr_srcptr high) {
  if (mpfr_nan_p(low)) return;
  const bool empty = out.is_nan();
  if (empty || precedes(low, out.low)) mpfr_set(out.low, low, MPFR_RNDD);
  if (empty || precedes(out.high, high)) mpfr_set(out.high, high, MPFR_RNDU);
}

void include(Interval& out, const Interval& x) {
  include(out, x.low, x.high);
  out.origin = mixed(out.origin, x.origin);
  out.may_be_nan = out.may_be_nan || x.may_be_nan;
}

Parts::Parts(const Interval& x) {
  if (x.is_nan()) return;
  if (x.has_one_sign()) {
    parts_[count_++] = {x.low, x.high};
  } else {
    parts_[count_++] = {x.low, zero(true)};
    parts_[count_++] = {zero(false), x.high};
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

bool are_opposites(const Interval& a, const Interval& b) {
  return (a.origin ^ b.origin) == 1 && !a.may_be_nan && !b.may_be_nan && mirrors(a.low, b.high) &&
         mirrors(a.high, b.low);
}

}  // namespace halfulp::ideal
