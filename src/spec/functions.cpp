#include "spec/functions.hpp"

#include <cmath>

#include <fmt/core.h>

#include "spec/binary.hpp"
#include "spec/spec.hpp"
#include "spec/unary.hpp"

namespace halfulp::spec {
namespace {

constexpr mpfr_prec_t double_bits = 53;

/// Ziv's strategy: tighter bounds until both round alike. It ends because the value is no tie.
double between_bounds(UnaryDefinition::OfReal bound_of, mpfr_srcptr x, DType dtype) {
  for (mpfr_prec_t precision = dtype == f64 ? 100 : 50;; precision *= 2) {
    Real bound(precision);
    bound_of(bound, x, MPFR_RNDD);
    const double low = rounded(bound, dtype);
    bound_of(bound, x, MPFR_RNDU);
    if (std::isnan(low) || low == rounded(bound, dtype)) return low;
  }
}

[[noreturn]] void refuse_floats(std::string_view operation, DType dtype) {
  throw DTypeError(fmt::format("{}: takes integers, not {}; cast first", operation, name_of(dtype)));
}

}  // namespace

int reciprocal(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  return mpfr_ui_div(result, 1, x, direction);
}

int reciprocal_root(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  // At -0 MPFR gives +inf, and IEEE -inf.
  return mpfr_zero_p(x) ? reciprocal(result, x, direction) : mpfr_rec_sqrt(result, x, direction);
}

int signum(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  if (mpfr_nan_p(x) || mpfr_zero_p(x)) return mpfr_set(result, x, direction);
  return mpfr_set_si(result, mpfr_signbit(x) ? -1 : 1, direction);
}

int bound_sigmoid(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  const mpfr_rnd_t opposite = direction == MPFR_RNDD ? MPFR_RNDU : MPFR_RNDD;
  Real minus_x(mpfr_get_prec(x));
  mpfr_neg(minus_x, x, MPFR_RNDN);
  mpfr_exp(result, minus_x, opposite);
  mpfr_add_ui(result, result, 1, opposite);
  return mpfr_ui_div(result, 1, result, direction);
}

int floored_remainder(mpfr_ptr result, mpfr_srcptr a, mpfr_srcptr b, mpfr_rnd_t direction) {
  Real remainder(double_bits);
  mpfr_fmod(remainder, a, b, MPFR_RNDN);  // exact
  if (mpfr_zero_p(remainder)) return mpfr_copysign(result, remainder, b, direction);
  if (mpfr_signbit(remainder) == mpfr_signbit(b)) return mpfr_set(result, remainder, direction);
  return mpfr_add(result, remainder, b, direction);
}

double unary(primitive::Unary function, double x, DType dtype) {
  const UnaryDefinition& definition = record_of(function).definition;
  if (definition.real == nullptr) refuse_floats(name_of(function), dtype);
  const MpfrScope scope;
  const Real argument(double_bits, x);
  if (definition.only_bounds) return between_bounds(definition.real, argument, dtype);
  Real result(format_of(dtype).precision + 2);
  return rounded_from_truncated(result, definition.real(result, argument, MPFR_RNDZ), dtype);
}

double binary(primitive::Binary function, double a, double b, DType dtype) {
  const MpfrScope scope;
  if (is_comparison(function)) return compare(function, a, b) ? 1 : 0;
  const auto real = record_of(function).definition.real;
  if (real == nullptr) refuse_floats(name_of(function), dtype);
  Real result(format_of(dtype).precision + 2);
  const int ternary = real(result, Real(double_bits, a), Real(double_bits, b), MPFR_RNDZ);
  return rounded_from_truncated(result, ternary, dtype);
}

}  // namespace halfulp::spec
