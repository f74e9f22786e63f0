#include "spec/functions.hpp"

#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "spec/order.hpp"
#include "spec/spec.hpp"
#include "tensor/formats.hpp"

namespace halfulp::spec {
namespace {

using primitive::Binary;
using primitive::Unary;

constexpr mpfr_prec_t double_bits = 53;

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

/// Ziv's strategy. It ends because sigmoid(x) is transcendental, and so no tie, unless x is 0 or infinite.
double sigmoid(mpfr_srcptr x, DType dtype) {
  for (mpfr_prec_t precision = dtype == f64 ? 100 : 50;; precision *= 2) {
    Real bound(precision);
    bound_sigmoid(bound, x, MPFR_RNDD);
    const double low = rounded(bound, dtype);
    bound_sigmoid(bound, x, MPFR_RNDU);
    if (std::isnan(low) || low == rounded(bound, dtype)) return low;
  }
}

int floored_remainder(mpfr_ptr result, mpfr_srcptr a, mpfr_srcptr b, mpfr_rnd_t direction) {
  Real remainder(double_bits);
  mpfr_fmod(remainder, a, b, MPFR_RNDN);  // exact
  if (mpfr_zero_p(remainder)) return mpfr_copysign(result, remainder, b, direction);
  if (mpfr_signbit(remainder) == mpfr_signbit(b)) return mpfr_set(result, remainder, direction);
  return mpfr_add(result, remainder, b, direction);
}

[[noreturn]] void refuse_floats(std::string_view operation, DType dtype) {
  throw DTypeError(fmt::format("{}: takes integers, not {}; cast first", operation, name_of(dtype)));
}

}  // namespace

MpfrFunction mpfr_function(Unary function) {
  switch (function) {
    case Unary::neg: return mpfr_neg;
    case Unary::abs: return mpfr_abs;
    case Unary::recip: return reciprocal;
    case Unary::sqrt: return mpfr_sqrt;
    case Unary::rsqrt: return reciprocal_root;
    case Unary::exp: return mpfr_exp;
    case Unary::expm1: return mpfr_expm1;
    case Unary::log: return mpfr_log;
    case Unary::log1p: return mpfr_log1p;
    case Unary::sin: return mpfr_sin;
    case Unary::cos: return mpfr_cos;
    case Unary::tan: return mpfr_tan;
    case Unary::asin: return mpfr_asin;
    case Unary::acos: return mpfr_acos;
    case Unary::atan: return mpfr_atan;
    case Unary::sinh: return mpfr_sinh;
    case Unary::cosh: return mpfr_cosh;
    case Unary::tanh: return mpfr_tanh;
    case Unary::asinh: return mpfr_asinh;
    case Unary::acosh: return mpfr_acosh;
    case Unary::atanh: return mpfr_atanh;
    case Unary::erf: return mpfr_erf;
    case Unary::erfc: return mpfr_erfc;
    case Unary::sign: return signum;
    case Unary::floor: return mpfr_rint_floor;
    case Unary::ceil: return mpfr_rint_ceil;
    case Unary::trunc: return mpfr_rint_trunc;
    case Unary::round: return mpfr_rint_roundeven;
    default: return nullptr;
  }
}

void bound_sigmoid(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction) {
  Real minus_x(mpfr_get_prec(x));
  mpfr_neg(minus_x, x, MPFR_RNDN);
  mpfr_exp(result, minus_x, opposite(direction));
  mpfr_add_ui(result, result, 1, opposite(direction));
  mpfr_ui_div(result, 1, result, direction);
}

double unary(Unary function, double x, DType dtype) {
  const MpfrScope scope;
  const Real argument(double_bits, x);
  switch (function) {
    case Unary::isnan: return std::isnan(x) ? 1 : 0;
    case Unary::isinf: return std::isinf(x) ? 1 : 0;
    case Unary::invert: refuse_floats(name_of(function), dtype);
    case Unary::sigmoid: return sigmoid(argument, dtype);
    default: break;
  }
  Real result(format_of(dtype).precision + 2);
  return rounded_from_truncated(result, mpfr_function(function)(result, argument, MPFR_RNDZ), dtype);
}

double binary(Binary function, double a, double b, DType dtype) {
  const MpfrScope scope;
  const auto round_once = [&](auto operation) {
    Real result(format_of(dtype).precision + 2);
    const int ternary = operation(result, Real(double_bits, a), Real(double_bits, b), MPFR_RNDZ);
    return rounded_from_truncated(result, ternary, dtype);
  };
  switch (function) {
    case Binary::add: return round_once(mpfr_add);
    case Binary::sub: return round_once(mpfr_sub);
    case Binary::mul: return round_once(mpfr_mul);
    case Binary::div: return round_once(mpfr_div);
    case Binary::pow: return round_once(mpfr_pow);
    case Binary::mod: return round_once(floored_remainder);
    case Binary::fmod: return round_once(mpfr_fmod);
    case Binary::maximum: return round_to(maximum(a, b), dtype);
    case Binary::minimum: return round_to(minimum(a, b), dtype);
    default: break;
  }
  if (!is_comparison(function)) refuse_floats(name_of(function), dtype);
  return compare(function, a, b) ? 1 : 0;
}

}  // namespace halfulp::spec
