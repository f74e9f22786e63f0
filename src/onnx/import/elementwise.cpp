#include <limits>

#include "onnx/import/operators.hpp"

namespace halfulp::onnx {
namespace {

using primitive::Binary;
using primitive::Unary;

template <Unary function>
Value unary(const Site& n) {
  return map(function, n[0]);
}

template <Binary function>
Value binary(const Site& n) {
  return zip(function, n[0], n[1]);
}

Value cast_to(const Site& n, DType dtype) { return dtype == n[0].dtype() ? n[0] : n.converted(n[0], dtype); }

/// The result has the dtype of the base, whatever that of the exponent.
Value power(const Site& n) {
  const Value &base = n[0], &exponent = n[1];
  const DType dtype = base.dtype();
  if (exponent.dtype() == dtype) return pow(base, exponent);
  if (!is_floating(dtype)) {
    const DType wide = is_floating(exponent.dtype()) ? f64 : i64;
    return cast(pow(cast(base, wide), carried_to(exponent, wide)), dtype);
  }
  if (!is_floating(exponent.dtype())) return halfulp::apply("pow_integer", {base, exponent});
  return carried_to(pow(carried_to(base, f64), carried_to(exponent, f64)), dtype);
}

/// More than two are one reduction, so that a tie shares its gradient equally.
template <bool largest>
Value extremum(const Site& n) {
  const Values operands = n.tensors();
  if (operands.size() == 1) return n[0];
  if (operands.size() == 2) return largest ? maximum(n[0], n[1]) : minimum(n[0], n[1]);
  const Value stacked = stack(idioms::broadcast_together(n.op_type(), operands));
  return largest ? max(stacked, 0) : min(stacked, 0);
}

Value clipped(const Site& n) {
  const Value& x = n[0];
  if (!is_floating(x.dtype())) {
    const Value raised = n.has(1) ? maximum(x, n[1]) : x;
    return n.has(2) ? minimum(raised, n[2]) : raised;
  }
  const double none = n.opset() < 11 ? std::numeric_limits<float>::max() : idioms::infinity;
  // One bound is still a clip, whose gradient at the bound differs from that of a maximum.
  return clip(x, n.has(1) ? Operand(n[1]) : n.real("min", -none),
              n.has(2) ? Operand(n[2]) : n.real("max", none));
}

Value is_infinite(const Site& n) {
  const bool negative = n.flag("detect_negative", true), positive = n.flag("detect_positive", true);
  const Value infinite = isinf(n[0]);
  if (negative == positive) return negative ? infinite : zeros_like(infinite);
  return infinite & (positive ? n[0] > 0.0 : n[0] < 0.0);
}

Items dropout(const Site& n) {
  if (n.has(2) && n.known_integer(2) != 0 && (!n.has(1) || n.known_real(1) != 0)) {
    n.unsupported("random dropping", "export the model in evaluation mode");
  }
  if (!n.wants(1)) return {n[0]};
  return {n[0], n.constant(Tensor::filled({n.opset() < 10 ? n[0].dtype() : boolean, n[0].shape()}, 1))};
}

Value error_function(const Site& n) {
  return is_floating(n[0].dtype()) ? erf(n[0]) : cast(erf(cast(n[0], f64)), n[0].dtype());
}

Value shifted(const Site& n) {
  n.require(n.has("direction"), "the attribute direction is missing");
  return n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? shift_left(n[0], n[1])
                                                            : shift_right(n[0], n[1]);
}

constexpr Operator elementwise_table[] = {
    {"Abs", 1, "", unary<Unary::abs>},
    {"Acos", 1, "", unary<Unary::acos>},
    {"Acosh", 1, "", unary<Unary::acosh>},
    {"Asin", 1, "", unary<Unary::asin>},
    {"Asinh", 1, "", unary<Unary::asinh>},
    {"Atan", 1, "", unary<Unary::atan>},
    {"Atanh", 1, "", unary<Unary::atanh>},
    {"BitwiseNot", 1, "", unary<Unary::invert>},
    {"Ceil", 1, "", unary<Unary::ceil>},
    {"Cos", 1, "", unary<Unary::cos>},
    {"Cosh", 1, "", unary<Unary::cosh>},
    {"Erf", 1, "", error_function},
    {"Exp", 1, "", unary<Unary::exp>},
    {"Expm1", 1, "", unary<Unary::expm1>},
    {"Floor", 1, "", unary<Unary::floor>},
    {"IsInf", 1, "detect_negative detect_positive", is_infinite},
    {"IsNaN", 1, "", unary<Unary::isnan>},
    {"Log", 1, "", unary<Unary::log>},
    {"Log1p", 1, "", unary<Unary::log1p>},
    {"Neg", 1, "", unary<Unary::neg>},
    {"Not", 1, "", unary<Unary::invert>},
    {"Reciprocal", 1, "", unary<Unary::recip>},
    {"Round", 1, "", unary<Unary::round>},
    {"Sigmoid", 1, "", unary<Unary::sigmoid>},
    {"Sign", 1, "", unary<Unary::sign>},
    {"Sin", 1, "", unary<Unary::sin>},
    {"Sinh", 1, "", unary<Unary::sinh>},
    {"Sqrt", 1, "", unary<Unary::sqrt>},
    {"Tan", 1, "", unary<Unary::tan>},
    {"Tanh", 1, "", unary<Unary::tanh>},

    {"Add", 2, "", binary<Binary::add>},
    {"And", 2, "", binary<Binary::bit_and>},
    {"BitShift", 2, "direction", shifted},
    {"BitwiseAnd", 2, "", binary<Binary::bit_and>},
    {"BitwiseOr", 2, "", binary<Binary::bit_or>},
    {"BitwiseXor", 2, "", binary<Binary::bit_xor>},
    {"Div", 2, "", binary<Binary::div>},
    {"Equal", 2, "", binary<Binary::equal>},
    {"Greater", 2, "", binary<Binary::greater>},
    {"GreaterOrEqual", 2, "", binary<Binary::greater_equal>},
    {"Less", 2, "", binary<Binary::less>},
    {"LessOrEqual", 2, "", binary<Binary::less_equal>},
    {"Mod", 2, "fmod", +[](const Site& n) { return n.flag("fmod") ? fmod(n[0], n[1]) : mod(n[0], n[1]); }},
    {"Mul", 2, "", binary<Binary::mul>},
    {"Or", 2, "", binary<Binary::bit_or>},
    {"Pow", 2, "", power},
    {"Sub", 2, "", binary<Binary::sub>},
    {"Xor", 2, "", binary<Binary::bit_xor>},

    {"Max", any_number, "", extremum<true>},
    {"Mean", any_number, "",
     +[](const Site& n) { return mean(stack(idioms::broadcast_together(n.op_type(), n.tensors())), 0); }},
    {"Min", any_number, "", extremum<false>},
    {"Sum", any_number, "",
     +[](const Site& n) { return add_all(idioms::broadcast_together(n.op_type(), n.tensors())); }},

    {"Cast", 1, "to saturate round_mode",
     +[](const Site& n) { return cast_to(n, dtype_of_code(n.integer("to"))); }},
    {"CastLike", 2, "saturate round_mode", +[](const Site& n) { return cast_to(n, n[1].dtype()); }},
    {"Clip", 3, "min max", clipped},
    {"Dropout", 3, "ratio seed", dropout},
    {"Where", 3, "", +[](const Site& n) { return where(n[0], n[1], n[2]); }},
};

}  // namespace

Operators elementwise_operators() { return elementwise_table; }

}  // namespace halfulp::onnx
