#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "spec/functions.hpp"
#include "spec/integers.hpp"
#include "spec/traits.hpp"

// One record for each function of one operand. Its derivative rule is in ops/rules/elementwise.cpp.
namespace halfulp::spec {

struct UnaryDefinition {
  /// With IEEE's special cases, correctly rounded in any direction.
  using OfReal = int (*)(mpfr_ptr result, mpfr_srcptr x, mpfr_rnd_t direction);
  using OfInteger = Integer (*)(Integer x, DType dtype);

  Domain domain;
  OfReal real;
  OfInteger integer = nullptr;
  bool only_bounds = false;  ///< `real` is as `bound_sigmoid`, of a function whose value is never a tie
};

enum class Result : std::uint8_t {
  rounded,  ///< of a smooth function
  exact,    ///< the operand, up to its sign
  steps,    ///< constant between jumps, so there is no derivative
  truth,    ///< as `steps`, but a bool
};

/// The graph, from which `ideal` knows where the extremes over an interval are. A monotonic one may have a
/// pole at zero.
enum class Curve : std::uint8_t {
  rising,
  falling,
  valley,  ///< falls left of zero, and rises right of it
  sine,
  cosine,
  tangent,
  nan_test,
  infinity_test,
  complement,
};

/// The arguments that give no NaN, with both ends.
struct Reals {
  double low, high;
};

/// How `check` carries an operand's error to the result: as through a power, or by f'(x), given y = f(x).
struct Slope {
  double (*at)(double x, double y);
  double exponent = 0;  ///< of a power
};

struct UnaryRecord {
  primitive::Unary function;
  std::string_view name;
  UnaryDefinition definition;
  Result result;
  Curve curve;
  Reals reals;  ///< the fuzzer draws from these too
  Speed speed;
  Allowance allowance;
  Slope slope;
  /// The ONNX operator, or a list of those in the formula beside the function's rule.
  std::string_view onnx;
  std::string_view summary;

  constexpr bool has_onnx_operator() const { return onnx.find(',') == std::string_view::npos; }
  constexpr bool is_step_function() const { return result == Result::steps || result == Result::truth; }
};

inline constexpr auto unary_records = [] {
  using enum Domain;
  using enum Result;
  using enum Curve;
  using enum Speed;
  using primitive::Unary;
  using D = double;
  constexpr D infinity = std::numeric_limits<D>::infinity(), erf_scale = 2 * std::numbers::inv_sqrtpi;
  constexpr Reals all{-infinity, infinity};
  constexpr auto from = [](D low) { return Reals{low, infinity}; };
  constexpr auto power = [](D exponent) { return Slope{nullptr, exponent}; };
  constexpr Slope flat{[](D, D) { return 0.0; }};
  constexpr auto same = [](Integer x, DType) { return x; };
  constexpr auto never = [](Integer, DType) { return Integer{0}; };
  // clang-format off
  return std::to_array<UnaryRecord>({
      {Unary::neg, "neg", {numbers, mpfr_neg, [](Integer x, DType) { return -x; }},
       exact, falling, all, basic, {0}, {[](D, D) { return -1.0; }}, "Neg", "-x"},
      {Unary::abs, "abs", {numbers, mpfr_abs, [](Integer x, DType) { return x < 0 ? -x : x; }},
       exact, valley, all, basic, {0}, {[](D x, D) { return std::copysign(1.0, x); }}, "Abs", "the magnitude"},
      {Unary::recip, "recip", {floats, reciprocal}, rounded, falling, all, basic, {2},
       power(-1), "Reciprocal", "1 / x"},
      {Unary::sqrt, "sqrt", {floats, mpfr_sqrt}, rounded, rising, from(-0.0), basic, {4},
       power(0.5), "Sqrt", "the square root"},
      {Unary::rsqrt, "rsqrt", {floats, reciprocal_root}, rounded, falling, from(-0.0), estimated, {4},
       power(-0.5), "Sqrt, Reciprocal", "1 / sqrt(x)"},
      {Unary::exp, "exp", {floats, mpfr_exp}, rounded, rising, all, estimated, {8},
       {[](D, D y) { return y; }}, "Exp", "e^x"},
      {Unary::expm1, "expm1", {floats, mpfr_expm1}, rounded, rising, all, estimated, {8},
       {[](D, D y) { return y + 1; }}, "Tanh, Exp", "exp(x) - 1"},
      {Unary::log, "log", {floats, mpfr_log}, rounded, rising, from(-0.0), estimated, {4},
       {[](D x, D) { return 1 / x; }}, "Log", "the natural logarithm"},
      {Unary::log1p, "log1p", {floats, mpfr_log1p}, rounded, rising, from(-1), estimated, {8},
       {[](D x, D) { return 1 / (1 + x); }}, "Log, Div", "log(1 + x)"},
      // A backend's range reduction leaves an absolute error near the zeros of these two.
      {Unary::sin, "sin", {floats, mpfr_sin}, rounded, sine, all, precise, {4, 1},
       {[](D x, D) { return std::cos(x); }}, "Sin", "the sine of x radians"},
      {Unary::cos, "cos", {floats, mpfr_cos}, rounded, cosine, all, precise, {4, 1},
       {[](D x, D) { return -std::sin(x); }}, "Cos", "the cosine"},
      {Unary::tan, "tan", {floats, mpfr_tan}, rounded, tangent, all, precise, {8},
       {[](D, D y) { return 1 + y * y; }}, "Tan", "the tangent"},
      {Unary::asin, "asin", {floats, mpfr_asin}, rounded, rising, {-1, 1}, precise, {8},
       {[](D x, D) { return 1 / std::sqrt(1 - x * x); }}, "Asin", "the inverse of sin"},
      {Unary::acos, "acos", {floats, mpfr_acos}, rounded, falling, {-1, 1}, precise, {8},
       {[](D x, D) { return -1 / std::sqrt(1 - x * x); }}, "Acos", "the inverse of cos"},
      {Unary::atan, "atan", {floats, mpfr_atan}, rounded, rising, all, precise, {8},
       {[](D x, D) { return 1 / (1 + x * x); }}, "Atan", "the inverse of tan"},
      {Unary::sinh, "sinh", {floats, mpfr_sinh}, rounded, rising, all, precise, {8},
       {[](D, D y) { return std::hypot(1.0, y); }}, "Sinh", "the hyperbolic sine"},
      {Unary::cosh, "cosh", {floats, mpfr_cosh}, rounded, valley, all, precise, {8},
       {[](D x, D) { return std::sinh(x); }}, "Cosh", "the hyperbolic cosine"},
      {Unary::tanh, "tanh", {floats, mpfr_tanh}, rounded, rising, all, estimated, {8},
       {[](D, D y) { return 1 - y * y; }}, "Tanh", "the hyperbolic tangent"},
      {Unary::asinh, "asinh", {floats, mpfr_asinh}, rounded, rising, all, precise, {8},
       {[](D x, D) { return 1 / std::hypot(1.0, x); }}, "Asinh", "the inverse of sinh"},
      {Unary::acosh, "acosh", {floats, mpfr_acosh}, rounded, rising, from(1), precise, {8},
       {[](D x, D) { return 1 / std::sqrt(x * x - 1); }}, "Acosh", "the inverse of cosh"},
      {Unary::atanh, "atanh", {floats, mpfr_atanh}, rounded, rising, {-1, 1}, precise, {8},
       {[](D x, D) { return 1 / (1 - x * x); }}, "Atanh", "the inverse of tanh"},
      {Unary::sigmoid, "sigmoid", {floats, bound_sigmoid, nullptr, true}, rounded, rising, all, estimated,
       {8, 4}, {[](D, D y) { return y * (1 - y); }}, "Sigmoid", "1 / (1 + exp(-x))"},
      {Unary::erf, "erf", {floats, mpfr_erf}, rounded, rising, all, estimated, {8, 8},
       {[](D x, D) { return erf_scale * std::exp(-x * x); }}, "Erf", "the error function"},
      {Unary::erfc, "erfc", {floats, mpfr_erfc}, rounded, falling, all, estimated, {8, 8},
       {[](D x, D) { return -erf_scale * std::exp(-x * x); }}, "Exp, ReduceSum", "1 - erf(x)"},
      {Unary::cbrt, "cbrt", {floats, mpfr_cbrt}, rounded, rising, all, precise, {4},
       power(1.0 / 3), "Abs, Pow, Div", "the real cube root, which has the sign of x"},
      {Unary::sign, "sign", {numbers, signum, [](Integer x, DType) { return std::clamp<Integer>(x, -1, 1); }},
       steps, rising, all, basic, {0}, flat, "Sign", "-1 or 1; a zero or a NaN stays"},
      {Unary::floor, "floor", {numbers, mpfr_rint_floor, same}, steps, rising, all, basic, {0},
       flat, "Floor", "down to a whole number"},
      {Unary::ceil, "ceil", {numbers, mpfr_rint_ceil, same}, steps, rising, all, basic, {0},
       flat, "Ceil", "up to a whole number"},
      {Unary::trunc, "trunc", {numbers, mpfr_rint_trunc, same}, steps, rising, all, basic, {0},
       flat, "Floor, Ceil, Where", "toward zero to a whole number"},
      {Unary::round, "round", {numbers, mpfr_rint_roundeven, same}, steps, rising, all, basic, {0},
       flat, "Round", "to the nearest whole number, ties to even"},
      {Unary::isnan, "isnan", {numbers, truth_of<mpfr_nan_p>, never}, truth, nan_test, all, basic, {0},
       flat, "IsNaN", "whether x is a NaN"},
      {Unary::isinf, "isinf", {numbers, truth_of<mpfr_inf_p>, never}, truth, infinity_test, all, basic, {0},
       flat, "IsInf", "whether x is infinite"},
      {Unary::invert, "invert", {bits, nullptr, [](Integer x, DType d) { return d == boolean ? 1 - x : ~x; }},
       steps, complement, all, basic, {0}, flat, "BitwiseNot", "logical on bool, bitwise on integers"},
  });
  // clang-format on
}();
static_assert(has_each_in_order(unary_records, primitive::unary_count));

constexpr const UnaryRecord& record_of(primitive::Unary function) {
  return unary_records.at(static_cast<std::size_t>(function));
}

}  // namespace halfulp::spec
