#include <algorithm>
#include <cmath>

#include "ideal/scalar.hpp"

namespace halfulp::ideal {
namespace {

using primitive::Binary;
using primitive::Cast;
using primitive::Unary;
using spec::Integer;

void set_bound(mpfr_ptr bound, Integer value) {
  mpfr_set_uj(bound, static_cast<std::uint64_t>(value < 0 ? -value : value), MPFR_RNDN);
  if (value < 0) mpfr_neg(bound, bound, MPFR_RNDN);
}

void set_range(Interval& out, Integer low, Integer high) {
  set_bound(out.low, low);
  set_bound(out.high, high);
  set_open(out, false, false);
  out.may_be_nan = false;
}

void set_any(Interval& out, DType dtype) {
  set_range(out, spec::lowest_integer(dtype), spec::highest_integer(dtype));
}

void set_wrapped(Interval& out, Integer value, DType dtype) {
  set_integer(out, spec::integer_value(spec::integer_bits(value, dtype), dtype));
}

/// Truncates, and saturates at the ends of `dtype`.
Integer saturated(mpfr_srcptr x, DType dtype) {
  if (mpfr_nan_p(x)) return 0;
  return std::clamp(integer_of(x), spec::lowest_integer(dtype), spec::highest_integer(dtype));
}

/// For a format without NaN, in which that becomes -0.
void round_saturating(Interval& out, const Interval& x, DType dtype) {
  if (x.is_nan()) return set(out, -0.0);
  const double low = spec::rounded(least_of(x).get(), dtype),
               high = spec::rounded(greatest_of(x).get(), dtype);
  set_between(out, x.may_be_nan && low >= 0 ? -0.0 : low, x.may_be_nan && high < 0 ? -0.0 : high, false);
}

/// For a format without sign or zero, in which those become NaN.
void round_positive(Interval& out, const Interval& x, const Cast& cast) {
  const NumberFormat& format = format_of(cast.dtype);
  if (x.is_nan() || mpfr_sgn(x.high) <= 0) return set(out, std::nan(""));
  const auto nearest = [&](mpfr_srcptr bound) {
    if (mpfr_cmp_d(bound, format.smallest_normal()) <= 0) return format.smallest_normal();
    const double value = spec::rounded(bound, cast.dtype);
    return std::isnan(value) && cast.mode == Cast::Mode::saturating ? format.largest : value;
  };
  const double low = nearest(least_of(x).get()), high = nearest(greatest_of(x).get());
  if (std::isnan(low)) return set(out, low);
  const bool may_be_nan = x.may_be_nan || mpfr_sgn(x.low) < 0 || x.contains(0) || std::isnan(high);
  set_between(out, low, std::isnan(high) ? format.largest : high, may_be_nan);
}

void round_bounds(Interval& out, const Interval& x, const Cast& cast) {
  const NumberFormat& format = format_of(cast.dtype);
  if (!format.has_nan) return round_saturating(out, x, cast.dtype);
  if (format.is_positive) return round_positive(out, x, cast);
  if (x.is_nan()) return set(out, x);
  const bool saturating = cast.mode == Cast::Mode::saturating;
  const auto nearest = [&](mpfr_srcptr bound) {
    const double value = spec::rounded(bound, cast.dtype);
    return std::isfinite(value) ? value : mpfr_signbit(bound) ? -HUGE_VAL : HUGE_VAL;
  };
  const double low = nearest(least_of(x).get());
  const double high = nearest(greatest_of(x).get());
  const bool overflows_to_nan = !saturating && !format.has_infinity && (std::isinf(low) || std::isinf(high));
  if (overflows_to_nan && low == high) return set(out, std::nan(""));
  const double limit = saturating || !format.has_infinity ? format.largest : HUGE_VAL;
  set_between(out, std::clamp(low, -limit, limit), std::clamp(high, -limit, limit),
              x.may_be_nan || overflows_to_nan);
}

}  // namespace

void set_integer(Interval& out, Integer value) {
  set_range(out, value, value);
  name_if_point(out);
}

Integer integer_of(mpfr_srcptr x) {
  if (mpfr_signbit(x)) return mpfr_get_sj(x, MPFR_RNDZ);
  return mpfr_get_uj(x, MPFR_RNDZ);
}

void wrap(Interval& x, DType dtype) {
  x.origin = mixed(512 + static_cast<std::uint64_t>(dtype), x.origin);
  if (dtype == boolean) return set_truth(x, x.contains(0), !x.is_zero());
  Scratch range(x.precision());
  set_any(range, dtype);
  if (mpfr_lessequal_p(range.low, x.low) && mpfr_lessequal_p(x.high, range.high)) {
    return set_range(x, integer_of(x.low), integer_of(x.high));
  }
  if (!x.is_point()) return set_any(x, dtype);
  mpfr_fmod(range.low, x.low, Real(2, 0x1p64), MPFR_RNDN);
  mpfr_abs(range.low, range.low, MPFR_RNDN);
  set_wrapped(x, integer_of(range.low) * (mpfr_signbit(x.low) ? -1 : 1), dtype);
}

void map(Interval& out, Unary function, const Interval& x, DType dtype) {
  if (is_floating(dtype)) return map_real(out, function, x);
  if (function == Unary::invert) {
    const Integer top = spec::lowest_integer(dtype) + spec::highest_integer(dtype);
    set_range(out, top - integer_of(x.high), top - integer_of(x.low));
    out.origin = fresh_origin();
    return;
  }
  map_real(out, function, x);
  wrap(out, dtype);
}

void zip(Interval& out, Binary function, const Interval& a, const Interval& b, DType dtype) {
  if (is_floating(dtype) || is_comparison(function)) return zip_real(out, function, a, b);
  if (a.is_point() && b.is_point()) {
    return set_wrapped(out, spec::integer_binary(function, integer_of(a.low), integer_of(b.low), dtype),
                       dtype);
  }
  if (dtype == boolean && function == Binary::bit_and) function = Binary::minimum;
  if (dtype == boolean && function == Binary::bit_or) function = Binary::maximum;
  switch (function) {
    case Binary::add:
    case Binary::sub:
    case Binary::mul:
    case Binary::maximum:
    case Binary::minimum: zip_real(out, function, a, b); return wrap(out, dtype);
    default: set_any(out, dtype); out.origin = fresh_origin();
  }
}

void convert(Interval& out, const Interval& x, const Cast& cast) {
  if (cast.dtype == boolean) {
    set_truth(out, x.contains(0), !x.is_zero());
  } else if (is_integer(cast.dtype)) {
    const Integer low = saturated(least_of(x).get(), cast.dtype);
    const Integer high = saturated(greatest_of(x).get(), cast.dtype);
    set_range(out, x.may_be_nan ? std::min<Integer>(low, 0) : low,
              x.may_be_nan ? std::max<Integer>(high, 0) : high);
  } else if (cast.mode == Cast::Mode::carrying) {
    return set(out, x);
  } else {
    round_bounds(out, x, cast);
  }
  out.origin = mixed(
      mixed(1280 + static_cast<std::uint64_t>(cast.dtype), static_cast<std::uint64_t>(cast.mode)), x.origin);
}

}  // namespace halfulp::ideal
