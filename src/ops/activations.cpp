#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "graph/recorder.hpp"
#include "ops/exponentials.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;

Value on_floats(const Recipe& recipe, const Value& x, const Attributes& attributes = {}) {
  return atomically(x, [&] {
    require_domain(recipe.name(), x, Domain::floats);
    return recipe({x}, attributes);
  });
}

Value along_axis(const Recipe& recipe, const Value& x, std::int64_t axis) {
  return atomically(
      x, [&] { return on_floats(recipe, x, {{"axis", normal_axis(recipe.name(), axis, x.shape())}}); });
}

/// x times a gate that vanishes at -inf, where the product tends to -0.
Value gated(const Value& x, const Value& gate) { return maximum(x, -largest) * gate; }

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
      : x(minimum(maximum(unbounded, -0x1p100), 0x1p100)),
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

Value softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value powers = exp(below_top(call[0], axis));
  return powers / sum(powers, axis, true);
}

// y * (g - sum(g * y)) cancels where y is nearly 1. The weights add up to 1, so centring g a second time
// changes nothing in real arithmetic, and recovers what the first rounding lost.
Value softmax_rule(const Call& call, const Value& g) {
  const std::int64_t axis = call.integer("axis");
  const Value y = softmax(call[0], axis);
  const Value centred = g - sum(g * y, axis, true);
  return y * (centred - sum(centred * y, axis, true));
}

Value safe_softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value sees_nothing = equal(max(call[0], axis, true), -infinity);
  return where(sees_nothing, 0.0, softmax(where(sees_nothing, 0.0, call[0]), axis));
}

Value log_softmax_recipe(const Call& call) {
  const std::int64_t axis = call.integer("axis");
  const Value shifted = below_top(call[0], axis);
  return shifted - log1p(sum_less_one(exp(shifted), axis));
}

// g - y * sum(g). Where y is nearly 1 that cancels, and 1 - y is formed from the other terms instead.
Value log_softmax_rule(const Call& call, const Value& g) {
  const std::int64_t axis = call.integer("axis");
  const Value powers = exp(below_top(call[0], axis));
  const Value others = sum_less_one(powers, axis);
  const Value total = sum(g, axis, true);
  const Value share = total / (1.0 + others);
  const Value dominant = powers > 0.5 + 0.5 * others;
  const Value rest = sum(where(dominant, 0.0, g), axis, true);
  return where(dominant, share * sum(where(dominant, 0.0, powers), axis, true) - rest, g - share * powers);
}

}  // namespace

Value relu(const Value& x) {
  static const Recipe recipe("relu", [](const Call& call) { return where(call[0] <= 0.0, 0.0, call[0]); });
  return recipe({x});
}

Value leaky_relu(const Value& x, double slope) {
  static const Recipe recipe("leaky_relu", leaky_relu_recipe);
  return on_floats(recipe, x, {{"slope", slope}});
}

Value softplus(const Value& x) {
  static const Recipe recipe("softplus", softplus_recipe,
                             {[](const Call& call, const Value& g) { return g * sigmoid(call[0]); }});
  return on_floats(recipe, x);
}

Value silu(const Value& x) {
  static const Recipe recipe("silu", [](const Call& call) { return gated(call[0], sigmoid(call[0])); },
                             {silu_rule});
  return on_floats(recipe, x);
}

Value gelu(const Value& x) {
  static const Recipe recipe("gelu", [](const Call& call) { return gated(call[0], normal_cdf(call[0])); },
                             {gelu_rule});
  return on_floats(recipe, x);
}

Value gelu_tanh(const Value& x) {
  static const Recipe recipe(
      "gelu_tanh", [](const Call& call) { return gated(call[0], sigmoid(GeluArgument(call[0]).value())); },
      {gelu_tanh_rule});
  return on_floats(recipe, x);
}

Value swiglu(const Value& gate, const Value& up) {
  static const Recipe recipe("swiglu", [](const Call& call) { return silu(call[0]) * call[1]; });
  return recipe({gate, up});
}

Value swiglu(const Value& x) {
  return atomically(x, [&] {
    if (x.rank() == 0 || x.extent(-1) % 2 != 0) refuse_shapes("swiglu", {x}, "the last extent must be even");
    const Values halves = split(x, {x.extent(-1) / 2, x.extent(-1) / 2}, -1);
    return swiglu(halves[0], halves[1]);
  });
}

Value softmax(const Value& x, std::int64_t axis) {
  static const Recipe recipe("softmax", softmax_recipe, {softmax_rule});
  return along_axis(recipe, x, axis);
}

Value safe_softmax(const Value& x, std::int64_t axis) {
  static const Recipe recipe("safe_softmax", safe_softmax_recipe);
  return along_axis(recipe, x, axis);
}

Value log_softmax(const Value& x, std::int64_t axis) {
  static const Recipe recipe("log_softmax", log_softmax_recipe, {log_softmax_rule});
  return along_axis(recipe, x, axis);
}

}  // namespace halfulp
