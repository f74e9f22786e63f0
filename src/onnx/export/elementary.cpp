#include <numbers>

#include "onnx/export/expansions.hpp"
#include "ops/rules/rules.hpp"
#include "spec/unary.hpp"

// Each formula keeps its relative accuracy in f64, in the tails too, given that of exp, log, sin and tanh.
namespace halfulp::onnx {
namespace {

using primitive::Unary;

Value with_sign_of(const Value& x, const Value& magnitude) { return where(x < 0.0, -magnitude, magnitude); }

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

/// For the operators that ONNX Runtime has no f64 kernel for.
std::optional<Value> in_f64(Unary function, const Value& x) {
  switch (function) {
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
    case Unary::erf:
      return with_sign_of(x, tanh(2 * std::numbers::pi * abs(x)) - rules::erfc_quadrature(abs(x)));
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Value> expansion(Unary function, const Value& x) {
  const spec::UnaryRecord& record = spec::record_of(function);
  if (!is_floating(x.dtype())) {
    if (function == Unary::neg && !is_signed_integer(x.dtype())) return 0.0 - x;
    if (function == Unary::isnan || function == Unary::isinf) return not_equal(x, x);
    const bool rounds = function == Unary::floor || function == Unary::ceil || function == Unary::trunc ||
                        function == Unary::round;
    return rounds ? std::optional(x) : std::nullopt;
  }
  if (record.has_onnx_operator()) return x.dtype() == f64 ? in_f64(function, x) : std::nullopt;
  const bool is_accurate = x.dtype() == f64 || record.is_step_function() || function == Unary::rsqrt;
  return is_accurate ? rules::formula(function, x) : cast(map(function, cast(x, f64)), x.dtype());
}

}  // namespace halfulp::onnx
