#include <numbers>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// x times a gate that vanishes at -inf, where the product tends to -0.
Value gated(const Value& x, const Value& gate) { return computed_as(maximum(x, -largest), x) * gate; }

Value leaky_relu_recipe(const Call& call) {
  const Value& x = call[0];
  const double slope = call.real("slope");
  const Value leak = slope * (slope == 0 ? finite(x) : x);
  return where(x.conventions().kinks == Kinks::jax ? x >= 0.0 : x > 0.0, x, leak);
}

Value softplus_recipe(const Call& call) {
  const Value& x = call[0];
  return where(x < 0.0, 0.0, x) + log1p(exp(-unsigned_part(x)));
}

Value softplus_rule(const Call& call, const Value& g) {
  const Value &x = call[0], slope = sigmoid(x);
  if (x.conventions().kinks != Kinks::jax) return g * slope;
  // JAX takes the rounded result from x. Far from 0 that result is x or negligible, and nothing is lost.
  const double reach = format_of(call.dtype()).precision * std::numbers::ln2;
  return g * where(abs(x) < reach, computed_as(slope, exp(x - stored(softplus_recipe(call)))), slope);
}

Value silu_rule(const Call& call, const Value& g) {
  const Value& x = call[0];
  return g * (sigmoid(x) + finite(x) * sigmoid_slope(x));
}

Value normal_cdf(const Value& x) { return 0.5 * erfc(x * -rsqrt(number(x, 2))); }

Value gelu_rule(const Call& call, const Value& g) {
  const Value& x = call[0];
  return g * (normal_cdf(x) + finite(x) * gaussian(x, 0.5) * rsqrt(2.0 * pi(x)));
}

/// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. This is 2u and its slope.
struct GeluArgument {
  explicit GeluArgument(const Value& unbounded)
      : x(computed_as(minimum(maximum(unbounded, -0x1p100), 0x1p100), unbounded)),
        scale(sqrt(8.0 / pi(x))),
        cubic(number(x, 44715) / 1e6 * (x * x)) {}
  Value value() const { return scale * x * (1.0 + cubic); }
  Value slope() const { return scale * (1.0 + 3.0 * cubic); }

  Value x;  // bounded, so that its cube is finite
  Value scale;
  Value cubic;
};

Value gelu_tanh_rule(const Call& call, const Value& g) {
  const GeluArgument argument(call[0]);
  const Value u = argument.value();
  return g * (sigmoid(u) + argument.x * argument.slope() * sigmoid_slope(u));
}

// A branch that is not selected is given a harmless argument: its zero cotangent times an infinite slope
// would be NaN.
Value nonpositive_part(const Value& x) { return where(x > 0.0, 0.0, x); }

Value times(double factor, const Value& x) { return factor == 1 ? x : factor * x; }

Value exponential_unit(const Value& x, double alpha, double input_scale) {
  return where(x > 0.0, x, times(alpha, expm1(times(input_scale, nonpositive_part(x)))));
}

Value elu_recipe(const Call& call) {
  return times(call.real("scale"), exponential_unit(call[0], call.real("alpha"), call.real("input_scale")));
}

Value selu_recipe(const Call& call) {
  return call.real("gamma") * exponential_unit(call[0], call.real("alpha"), 1);
}

Value celu_recipe(const Call& call) {
  const double alpha = call.real("alpha");
  return where(call[0] > 0.0, call[0], alpha * expm1(nonpositive_part(call[0]) / alpha));
}

Value hard_sigmoid_recipe(const Call& call) {
  const Value line = (times(call.real("alpha"), call[0]) + call.real("beta")) / call.real("divisor");
  return where(line <= 0.0, 0.0, where(line >= 1.0, 1.0, line));
}

/// The three pieces of hard_swish or of its rule. `between` gets a harmless argument outside its piece.
template <class Between>
Value hard_swish_pieces(const Value& x, double below, const Between& between, const Value& above) {
  // JAX compares the rounded x + 3 with 6.
  const Value level = x.conventions().kinks == Kinks::jax ? computed_as(x, stored(x + 3.0) - 3.0) : x;
  return where(x <= -3.0, below, where(level >= 3.0, above, between(where(abs(x) >= 3.0, 0.0, x))));
}

Value hard_swish_recipe(const Call& call) {
  return hard_swish_pieces(call[0], -0.0, [](const Value& x) { return x * (x + 3.0) / 6.0; }, call[0]);
}

/// Divided last, since a sum of sixths is often an exact tie.
Value hard_swish_rule(const Call& call, const Value& g) {
  const auto between = [&](const Value& x) {
    return computed_as(g * (2.0 * x + 3.0) / 6.0, g / 6.0 * (x + 3.0) + g / 6.0 * x);
  };
  return hard_swish_pieces(call[0], 0.0, between, g);
}

Value mish_recipe(const Call& call) {
  // Past these bounds, f64 cannot tell the function or its derivatives from their limits.
  const Value& x = call[0];
  const Value bounded = where(x > 400.0, 400.0, where(x < -800.0, -800.0, x));
  return where(x > 400.0, x, bounded * tanh(softplus(bounded)));
}

Value softsign_recipe(const Call& call) {
  return where(isinf(call[0]), sign(call[0]), call[0] / (1.0 + abs(call[0])));
}

Value softsign_rule(const Call& call, const Value& g) {
  const Value divisor = 1.0 + abs(call[0]);
  return computed_as(g / divisor / divisor, g / divisor - g * abs(call[0]) / divisor / divisor);
}

Value scaled_softplus_recipe(const Call& call) {
  const Value scaled = call[0] * call.real("beta");
  return where((scaled > call.real("threshold")) | (scaled > largest), call[0],
               softplus(scaled) / call.real("beta"));
}

Value scaled_softplus_rule(const Call& call, const Value& g) {
  const Value scaled = call[0] * call.real("beta");
  return where(scaled > call.real("threshold"), g, g * sigmoid(scaled));
}

Value swish_recipe(const Call& call) {
  const double alpha = call.real("alpha");
  if (alpha == 0) return call[0] / 2.0;
  const Value gate = sigmoid(call[0] * alpha);
  return alpha > 0 ? gated(call[0], gate) : -gated(-call[0], gate);
}

Value swish_rule(const Call& call, const Value& g) {
  return call.real("alpha") == 0 ? g / 2.0 : silu_rule({{call[0] * call.real("alpha")}, {}}, g);
}

Value shrink_recipe(const Call& call) {
  const Value& x = call[0];
  const double bias = call.real("bias"), threshold = call.real("threshold");
  return where(x < -threshold, x + bias, where(x > threshold, x - bias, 0.0));
}

Value prelu_recipe(const Call& call) {
  return where(call[0] > 0.0, call[0], call[1] * nonpositive_part(call[0]));
}

Value prelu_by_x(const Call& call, const Value& g) { return where(call[0] > 0.0, g, g * call[1]); }
Value prelu_by_slope(const Call& call, const Value& g) { return where(call[0] > 0.0, 0.0, g * call[0]); }

}  // namespace

template <>
std::vector<Builtin> builtins_of<Family::activation>() {
  using C = const Call&;
  constexpr auto elementwise = Form::elementwise;
  return {
      {{"relu", [](C c) { return where(c[0] <= 0.0, 0.0, c[0]); }},
       "x, or 0 below 0; also of integers",
       elementwise,
       {{"x", false, Domain::any}}},
      of_one({"leaky_relu", leaky_relu_recipe}, "x, or slope * x below 0", {{"slope", 0.01}},
             {{{"slope", 0.25}}, {{"slope", 2.0}}}),
      of_one({"softplus", softplus_recipe, {softplus_rule}}, "log(1 + exp(x))"),
      of_one({"scaled_softplus", scaled_softplus_recipe, {scaled_softplus_rule}},
             "softplus(beta * x) / beta, or x where beta * x is above the threshold",
             {{"beta", 1.0}, {"threshold", infinity}}, {{{"beta", 2.0}, {"threshold", 20.0}}}),
      of_one({"log_sigmoid", [](C c) { return -softplus(-c[0]); }}, "log(sigmoid(x))"),
      of_one({"silu", [](C c) { return gated(c[0], sigmoid(c[0])); }, {silu_rule}}, "x * sigmoid(x)"),
      of_one({"swish", swish_recipe, {swish_rule}}, "x * sigmoid(alpha * x)", {{"alpha", 1.0}},
             {{{"alpha", 1.75}}, {{"alpha", -0.5}}}),
      of_one({"gelu", [](C c) { return gated(c[0], normal_cdf(c[0])); }, {gelu_rule}},
             "x times the normal distribution function"),
      of_one({"gelu_tanh",
              [](C c) { return gated(c[0], sigmoid(GeluArgument(c[0]).value())); },
              {gelu_tanh_rule}},
             "GELU's usual approximation by tanh"),
      of_one({"elu", elu_recipe}, "scale * x, or scale * alpha * expm1(input_scale * x) from 0 down",
             {{"alpha", 1.0}, {"scale", 1.0}, {"input_scale", 1.0}},
             {{{"alpha", 0.5}, {"scale", 1.5}, {"input_scale", 2.0}}}),
      of_one({"selu", selu_recipe}, "gamma * elu(x, alpha)",
             {{"alpha", 1.6732632423543772}, {"gamma", 1.0507009873554805}}),
      of_one({"celu", celu_recipe}, "x, or alpha * expm1(x / alpha) from 0 down", {{"alpha", 1.0}},
             {{{"alpha", 0.75}}}),
      of_one({"hard_sigmoid", hard_sigmoid_recipe}, "(alpha * x + beta) / divisor, held between 0 and 1",
             {{"alpha", 1.0}, {"beta", 3.0}, {"divisor", 6.0}},
             {{{"alpha", 0.25}, {"beta", 0.5}, {"divisor", 1.0}}}),
      of_one({"hard_swish", hard_swish_recipe, {hard_swish_rule}}, "x * hard_sigmoid(x)"),
      of_one({"mish", mish_recipe}, "x * tanh(softplus(x))"),
      of_one({"softsign", softsign_recipe, {softsign_rule}}, "x / (1 + abs(x))"),
      of_one({"thresholded_relu", [](C c) { return where(c[0] > c.real("alpha"), c[0], 0.0); }},
             "x above alpha, else 0", {{"alpha", 1.0}}),
      of_one({"shrink", shrink_recipe}, "0 within the threshold, else x moved towards 0 by the bias",
             {{"bias", 0.0}, {"threshold", 0.5}}, {{{"bias", 0.5}}}),
      {{"prelu", prelu_recipe, {prelu_by_x, prelu_by_slope}},
       "x, or slope * x from 0 down",
       elementwise,
       {{"x"}, {"slope"}}},
      {.recipe = {"swiglu", [](C c) { return silu(c[0]) * c[1]; }},
       .summary = "silu(gate) * up; of one value, the first half of the last axis is the gate",
       .form = elementwise,
       .operands = {{"gate"}, {"up"}},
       .signature = {{{parameters::value("gate"), parameters::value("up").or_absent()},
                      [](const Arguments& a) { return a.optional(1) ? swiglu(a[0], a[1]) : swiglu(a[0]); }}}},
      {{"scaled_swiglu", [](C c) { return halfulp::apply("swish", {c[0]}, c.attributes()) * c[1]; }},
       "swish(gate, alpha) * up",
       elementwise,
       {{"gate"}, {"up"}},
       {{"alpha", 1.0}},
       {{{"alpha", 1.75}}}},
      {{"geglu", [](C c) { return gelu(c[0]) * c[1]; }}, "gelu(gate) * up", elementwise, {{"gate"}, {"up"}}},
      {{"geglu_tanh", [](C c) { return gelu_tanh(c[0]) * c[1]; }},
       "gelu_tanh(gate) * up",
       elementwise,
       {{"gate"}, {"up"}}},
  };
}

Value relu(const Value& x) { return apply("relu", {x}); }
Value leaky_relu(const Value& x, double slope) { return apply("leaky_relu", {x}, {{"slope", slope}}); }
Value softplus(const Value& x) { return apply("softplus", {x}); }
Value silu(const Value& x) { return apply("silu", {x}); }
Value gelu(const Value& x) { return apply("gelu", {x}); }
Value gelu_tanh(const Value& x) { return apply("gelu_tanh", {x}); }
Value swiglu(const Value& gate, const Value& up) { return record_builtin("swiglu", {gate, up}); }

Value swiglu(const Value& x) {
  return atomically(x, [&] {
    if (x.rank() == 0 || x.extent(-1) % 2 != 0) refuse_shapes("swiglu", {x}, "the last extent must be even");
    const Values halves = split(x, {x.extent(-1) / 2, x.extent(-1) / 2}, -1);
    return swiglu(halves[0], halves[1]);
  });
}

}  // namespace halfulp
