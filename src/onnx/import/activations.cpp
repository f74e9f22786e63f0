#include <halfulp/apply.hpp>

#include "onnx/import/operators.hpp"

namespace halfulp::onnx {
namespace {

Value with_alpha(std::string_view name, const Site& n) {
  return apply(name, {n[0]}, {{"alpha", n.real("alpha", 1)}});
}

Value selu(const Site& n) {
  return apply(
      "selu", {n[0]},
      {{"alpha", n.real("alpha", 1.6732632423543772)}, {"gamma", n.real("gamma", 1.0507009873554805)}});
}

Value hard_sigmoid(const Site& n) {
  return apply("hard_sigmoid", {n[0]},
               {{"alpha", n.real("alpha", 0.2)}, {"beta", n.real("beta", 0.5)}, {"divisor", 1.0}});
}

Value swish(const Site& n) { return n.real("alpha", 1) == 1 ? silu(n[0]) : with_alpha("swish", n); }

Value shrink(const Site& n) {
  const Attributes attributes{{"bias", n.real("bias", 0)}, {"threshold", n.real("lambd", 0.5)}};
  if (is_floating(n[0].dtype())) return apply("shrink", {n[0]}, attributes);
  return cast(apply("shrink", {cast(n[0], f64)}, attributes), n[0].dtype());
}

Value prelu(const Site& n) {
  return is_floating(n[0].dtype()) ? apply("prelu", {n[0], n[1]}) : where(n[0] > 0.0, n[0], n[1] * n[0]);
}

Value hardmax(const Value& x, int64_t axis) {
  const Value positions = positions_along(x, x.extent(axis), axis, x.rank());
  return cast(equal(positions, argmax(x, axis, true)), x.dtype());
}

/// Before opset 13, these work on all the axes from `axis` on, taken as one.
template <Value (*function)(const Value&, int64_t)>
Value along_axis(const Site& n) {
  const Value& x = n[0];
  const int64_t axis = n.axis(x, n.opset() < 13 ? 1 : -1);
  if (n.opset() >= 13 || axis == x.rank() - 1) return function(x, axis);
  const Shape flat = joined(extents_of(x, 0, axis), {element_count(extents_of(x, axis, x.rank()))});
  return reshape(function(reshape(x, flat), axis), x.shape());
}

constexpr Operator activation_table[] = {
    {"Celu", 1, "alpha", +[](const Site& n) { return with_alpha("celu", n); }},
    {"Elu", 1, "alpha", +[](const Site& n) { return with_alpha("elu", n); }},
    {"Gelu", 1, "approximate",
     +[](const Site& n) {
       return n.choice("approximate", {"none", "tanh"}) == "none" ? gelu(n[0]) : gelu_tanh(n[0]);
     }},
    {"HardSigmoid", 1, "alpha beta", hard_sigmoid},
    {"HardSwish", 1, "", +[](const Site& n) { return apply("hard_swish", {n[0]}); }},
    {"Hardmax", 1, "axis", along_axis<hardmax>},
    {"LeakyRelu", 1, "alpha", +[](const Site& n) { return leaky_relu(n[0], n.real("alpha", 0.01)); }},
    {"LogSoftmax", 1, "axis", along_axis<log_softmax>},
    {"Mish", 1, "", +[](const Site& n) { return apply("mish", {n[0]}); }},
    {"PRelu", 2, "", prelu},
    {"Relu", 1, "",
     +[](const Site& n) { return is_floating(n[0].dtype()) ? relu(n[0]) : maximum(n[0], 0.0); }},
    {"Selu", 1, "alpha gamma", selu},
    {"Shrink", 1, "bias lambd", shrink},
    {"Softmax", 1, "axis", along_axis<softmax>},
    {"Softplus", 1, "", +[](const Site& n) { return softplus(n[0]); }},
    {"Softsign", 1, "", +[](const Site& n) { return apply("softsign", {n[0]}); }},
    {"Swish", 1, "alpha", swish},
    {"ThresholdedRelu", 1, "alpha", +[](const Site& n) { return with_alpha("thresholded_relu", n); }},
};

}  // namespace

Operators activation_operators() { return activation_table; }

}  // namespace halfulp::onnx
