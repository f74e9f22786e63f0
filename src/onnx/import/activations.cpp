#include "onnx/import/operators.hpp"

namespace halfulp::onnx {
namespace {

// A branch that is not selected is given a harmless argument: its zero cotangent times an infinite slope
// would be NaN.
Value nonpositive_part(const Value& x) { return where(x > 0.0, 0.0, x); }

Value elu_of(const Value& x, double alpha) { return where(x > 0.0, x, alpha * expm1(nonpositive_part(x))); }

Value elu(const Site& n) {
  return composite("elu", {n[0]}, {{"alpha", n.real("alpha", 1)}},
                   [](const Call& c) { return elu_of(c[0], c.real("alpha")); });
}

Value selu(const Site& n) {
  return composite(
      "selu", {n[0]},
      {{"alpha", n.real("alpha", 1.6732632423543772)}, {"gamma", n.real("gamma", 1.0507009873554805)}},
      [](const Call& c) { return c.real("gamma") * elu_of(c[0], c.real("alpha")); });
}

Value celu(const Site& n) {
  return composite("celu", {n[0]}, {{"alpha", n.real("alpha", 1)}}, [](const Call& c) {
    const double alpha = c.real("alpha");
    return where(c[0] > 0.0, c[0], alpha * expm1(nonpositive_part(c[0]) / alpha));
  });
}

Value hard_sigmoid(const Site& n) {
  return composite("hard_sigmoid", {n[0]}, {{"alpha", n.real("alpha", 0.2)}, {"beta", n.real("beta", 0.5)}},
                   [](const Call& c) { return clip(c.real("alpha") * c[0] + c.real("beta"), 0.0, 1.0); });
}

Value hard_swish(const Site& n) {
  return composite("hard_swish", {n[0]}, {}, [](const Call& c) {
    const Value& x = c[0];
    const Value middle = where(abs(x) >= 3.0, 0.0, x);
    return where(x <= -3.0, -0.0, where(x >= 3.0, x, middle * (middle + 3.0) / 6.0));
  });
}

Value mish(const Site& n) {
  return composite("mish", {n[0]}, {}, [](const Call& c) {
    // Past these bounds, f64 cannot tell the function or its derivatives from their limits.
    const Value& x = c[0];
    const Value bounded = where(x > 400.0, 400.0, where(x < -800.0, -800.0, x));
    return where(x > 400.0, x, bounded * tanh(softplus(bounded)));
  });
}

Value softsign(const Site& n) {
  static const Recipe recipe(
      "softsign", [](const Call& c) { return where(isinf(c[0]), sign(c[0]), c[0] / (1.0 + abs(c[0]))); },
      {[](const Call& c, const Value& cotangent) {
        const Value divisor = 1.0 + abs(c[0]);
        return cotangent / divisor / divisor;
      }});
  return recipe({n[0]});
}

Value swish(const Site& n) {
  const double alpha = n.real("alpha", 1);
  if (alpha == 1) return silu(n[0]);
  if (alpha == 0) return n[0] / 2.0;
  return composite("swish", {n[0]}, {{"alpha", alpha}},
                   [](const Call& c) { return silu(c[0] * c.real("alpha")) / c.real("alpha"); });
}

Value thresholded_relu(const Site& n) {
  return composite("thresholded_relu", {n[0]}, {{"alpha", n.real("alpha", 1)}},
                   [](const Call& c) { return where(c[0] > c.real("alpha"), c[0], 0.0); });
}

Value shrink(const Site& n) {
  return composite("shrink", {n[0]}, {{"bias", n.real("bias", 0)}, {"lambda", n.real("lambd", 0.5)}},
                   [](const Call& c) {
                     const double bias = c.real("bias"), lambda = c.real("lambda");
                     return where(c[0] < -lambda, c[0] + bias, where(c[0] > lambda, c[0] - bias, 0.0));
                   });
}

Value prelu(const Site& n) {
  const auto forward = [](const Call& c) { return where(c[0] > 0.0, c[0], c[1] * nonpositive_part(c[0])); };
  if (!is_floating(n[0].dtype())) return forward(Call({n[0], n[1]}, {}));
  return composite("prelu", {n[0], n[1]}, {}, forward);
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

constexpr Operator table[] = {
    {"Celu", 1, "alpha", celu},
    {"Elu", 1, "alpha", elu},
    {"Gelu", 1, "approximate",
     +[](const Site& n) {
       return n.choice("approximate", {"none", "tanh"}) == "none" ? gelu(n[0]) : gelu_tanh(n[0]);
     }},
    {"HardSigmoid", 1, "alpha beta", hard_sigmoid},
    {"HardSwish", 1, "", hard_swish},
    {"Hardmax", 1, "axis", along_axis<hardmax>},
    {"LeakyRelu", 1, "alpha", +[](const Site& n) { return leaky_relu(n[0], n.real("alpha", 0.01)); }},
    {"LogSoftmax", 1, "axis", along_axis<log_softmax>},
    {"Mish", 1, "", mish},
    {"PRelu", 2, "", prelu},
    {"Relu", 1, "",
     +[](const Site& n) { return is_floating(n[0].dtype()) ? relu(n[0]) : maximum(n[0], 0.0); }},
    {"Selu", 1, "alpha gamma", selu},
    {"Shrink", 1, "bias lambd", shrink},
    {"Softmax", 1, "axis", along_axis<softmax>},
    {"Softplus", 1, "", +[](const Site& n) { return softplus(n[0]); }},
    {"Softsign", 1, "", softsign},
    {"Swish", 1, "alpha", swish},
    {"ThresholdedRelu", 1, "alpha", thresholded_relu},
};

}  // namespace

Operators activation_operators() { return table; }

}  // namespace halfulp::onnx
