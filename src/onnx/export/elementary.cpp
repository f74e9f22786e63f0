#include <numbers>

#include "onnx/export/expansions.hpp"

// Each formula keeps its relative accuracy in f64, in the tails too, given that of exp, log, sin and tanh.
namespace halfulp::onnx {
namespace {

using primitive::Unary;

Value with_sign_of(const Value& x, const Value& magnitude) { return where(x < 0.0, -magnitude, magnitude); }

Value log1p_by_log(const Value& x) {
  // The second factor corrects for the rounding of the sum.
  const Value u = 1.0 + x;
  return where(equal(u, 1.0), x, where(x > 0x1p60, log(x), log(u) * (x / (u - 1.0))));
}

Value cos_by_sin(const Value& x) {
  const Value whole = sin(x), half = sin(0.5 * x);
  return where((abs(whole) > 0.5) & (abs(x) < 0x1p1023), sin(2.0 * x) / (2.0 * whole),
               1.0 - 2.0 * half * half);
}

/// The f32 value, plus the tangent of what it lacks.
Value atan_by_refinement(const Value& unbounded) {
  const Value x = where(abs(unbounded) > 0x1p100, sign(unbounded) * 0x1p100, unbounded);
  const Value y = cast(atan(cast(x, f32)), f64), s = sin(y), c = cos(y);
  return y + (x * c - s) / (c + x * s);
}

Value cosh_by_exp(const Value& x) {
  const Value root = exp(0.5 * abs(x));
  return 0.5 * root * root + 0.5 / root / root;
}

/// log(2x) where that is the value, else `moderate`.
Value logarithmic_tail(const Value& x, const Value& moderate) {
  return where(x > 0x1p60, log(x) + std::numbers::ln2, moderate);
}

// For x >= 0, erfc(x) = (2x / pi) exp(-x^2) times the integral over t > 0 of exp(-t^2) / (t^2 + x^2). The
// midpoint rule with step 1/2 is off by exp(-4 pi^2), about 1e-17, once the pole at t = ix is accounted for:
// below x = 2 pi it adds 2 / (1 + exp(4 pi x)).
constexpr double two_pi = 2 * std::numbers::pi;

Value erfc_quadrature(const Value& magnitude) {
  const Value x = where(magnitude > 30.0, 30.0, magnitude);
  const Value t = (iota(x, 14, f64) + 0.5) * 0.5;
  const Value integral = sum(exp(-t * t) / (t * t + unsqueeze(x * x, {-1})), -1);
  // The square of the leading bits is exact.
  const Value leading = floor(x * 0x1p20) * 0x1p-20;
  return x / std::numbers::pi * integral * exp((leading - x) * (leading + x)) * exp(-leading * leading);
}

Value erfc_by_quadrature(const Value& x) {
  const Value a = abs(x);
  const Value tail = erfc_quadrature(a) + where(a < two_pi, 2.0 / (1.0 + exp(2 * two_pi * a)), 0.0);
  return where(x < 0.0, 2.0 - tail, tail);
}

std::optional<Value> in_f64(Unary function, const Value& x) {
  switch (function) {
    case Unary::expm1: return where(abs(x) < 0x1p-60, x, tanh(0.5 * x) * (exp(x) + 1.0));
    case Unary::log1p: return log1p_by_log(x);
    case Unary::cos: return cos_by_sin(x);
    case Unary::tan: return sin(x) / cos(x);
    case Unary::asin: return atan(x / sqrt((1.0 - x) * (1.0 + x)));
    case Unary::acos: return 2.0 * atan(sqrt((1.0 - x) / (1.0 + x)));
    case Unary::atan: return atan_by_refinement(x);
    case Unary::sinh: return tanh(x) * cosh(x);
    case Unary::cosh: return cosh_by_exp(x);
    case Unary::asinh:
      return with_sign_of(x, logarithmic_tail(abs(x), log1p(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)))));
    case Unary::acosh: return logarithmic_tail(x, log1p((x - 1.0) + sqrt(x - 1.0) * sqrt(x + 1.0)));
    case Unary::atanh: return with_sign_of(x, 0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))));
    case Unary::erf: return with_sign_of(x, tanh(two_pi * abs(x)) - erfc_quadrature(abs(x)));
    case Unary::erfc: return erfc_by_quadrature(x);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Value> expansion(Unary function, const Value& x) {
  const bool whole = !is_floating(x.dtype());
  switch (function) {
    case Unary::neg: return whole && !is_signed_integer(x.dtype()) ? std::optional(0.0 - x) : std::nullopt;
    case Unary::floor:
    case Unary::ceil:
    case Unary::round: return whole ? std::optional(x) : std::nullopt;
    case Unary::trunc: return whole ? x : where(x < 0.0, ceil(x), floor(x));
    case Unary::isnan:
    case Unary::isinf: return whole ? std::optional(not_equal(x, x)) : std::nullopt;
    case Unary::rsqrt: return recip(sqrt(x));
    case Unary::expm1:
    case Unary::log1p:
    case Unary::erfc:
      if (x.dtype() != f64) return cast(map(function, cast(x, f64)), x.dtype());
      [[fallthrough]];
    default: return x.dtype() == f64 ? in_f64(function, x) : std::nullopt;
  }
}

}  // namespace halfulp::onnx
