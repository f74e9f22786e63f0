#include <fmt/core.h>

#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "graph/recorder.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// d = mean(x^2) + eps
Value mean_square(const Value& x, const Call& call) {
  return mean(x * x, call.integers("axes"), true) + call.real("eps");
}

Value rms_recipe(const Call& call) { return call[0] * rsqrt(mean_square(call[0], call)); }

/// d^(-1/2) * (g - x * sum(g * x) / (n * d))
Value rms_rule(const Call& call, const Value& g) {
  const Value& x = call[0];
  const Value d = mean_square(x, call);
  return rsqrt(d) * (g - x * (mean(g * x, call.integers("axes"), true) / d));
}

Value centred(const Value& x, const Call& call) { return x - mean(x, call.integers("axes"), true); }

Value standardised(const Value& x, const Attributes& attributes);

/// 1 / sqrt(variance + eps). Its closed form spares second derivatives the terms that cancel in the recipe's.
Value inverse_spread(const Value& x, const Attributes& attributes) {
  static const Recipe recipe(
      "inverse_spread", [](const Call& call) { return rsqrt(mean_square(centred(call[0], call), call)); },
      {[](const Call& call, const Value& g) {
        const auto count = static_cast<double>(extent_over(call[0].shape(), call.integers("axes")));
        return -g / (count * mean_square(centred(call[0], call), call)) *
               standardised(call[0], call.attributes());
      }});
  return recipe({x}, attributes);
}

Value standardise_recipe(const Call& call) {
  return centred(call[0], call) * inverse_spread(call[0], call.attributes());
}

Value standardise_rule(const Call& call, const Value& g) {
  const Value inverse = inverse_spread(call[0], call.attributes());
  // Centred first, so that a uniform cotangent gives exactly zero.
  const Value rest = centred(g, call);
  const Value along_y = mean(rest * centred(call[0], call), call.integers("axes"), true) * inverse;
  return inverse * (rest - standardised(call[0], call.attributes()) * along_y);
}

Attributes over(Axes axes, double eps) { return {{"axes", std::move(axes)}, {"eps", eps}}; }

Value rms_scaled(const Value& x, const Attributes& attributes) {
  static const Recipe recipe("unit_rms", rms_recipe, {rms_rule});
  return recipe({x}, attributes);
}

Value standardised(const Value& x, const Attributes& attributes) {
  static const Recipe recipe("standardise", standardise_recipe, {standardise_rule});
  return recipe({x}, attributes);
}

/// The operands from `first` on are the weight and then the bias, as far as there are any.
Value affine(Value x, const Call& call, std::size_t first, bool by_channel) {
  const auto spread = [&](std::size_t i) { return by_channel ? along(call[i], 1, x.rank()) : call[i]; };
  if (call.size() > first) x = x * spread(first);
  if (call.size() > first + 1) x = x + spread(first + 1);
  return x;
}

Value group_norm_recipe(const Call& call) {
  const Value& x = call[0];
  const std::int64_t groups = call.integer("groups");
  const Shape grouped{x.extent(0), groups, extent_over(x.shape(), axis_range(1, x.rank())) / groups};
  return affine(reshape(standardised(reshape(x, grouped), over({2}, call.real("eps"))), x.shape()), call, 1,
                true);
}

Value batch_norm_recipe(const Call& call) {
  Axes axes = axis_range(0, call[0].rank());
  axes.erase(axes.begin() + 1);
  return affine(standardised(call[0], over(axes, call.real("eps"))), call, 1, true);
}

Value batch_norm_inference_recipe(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const Value shifted = call[0] - along(call[1], 1, rank);
  return affine(shifted * along(rsqrt(call[2] + call.real("eps")), 1, rank), call, 3, true);
}

/// Applies a norm to (x, statistics..., weight, bias). A bias alone gets a weight of ones.
Value normalise(const Recipe& recipe, Values operands, const OptionalValue& weight, const OptionalValue& bias,
                bool by_channel, const Attributes& attributes) {
  const Value x = operands[0];
  const std::string& name = recipe.name();
  Recorder::require_same(x, bias.value_or(x));
  return atomically(x, [&] {
    require_domain(name, x, Domain::floats);
    if (by_channel && x.rank() < 2) refuse_shapes(name, {x}, "it needs a batch axis and a channel axis");
    if (weight || bias) operands.push_back(weight ? *weight : full_like(*bias, 1));
    if (bias) operands.push_back(*bias);
    for (const Value& operand : std::span(operands).subspan(1)) {
      require_same_dtype(name, x, operand);
      if (!by_channel) require_broadcasts(name, operand, x.shape());
      if (by_channel && operand.shape() != Shape{x.extent(1)}) {
        refuse_shapes(name, {x, operand}, "it needs one element for each channel");
      }
    }
    return recipe(operands, attributes);
  });
}

Value grouped(const Recipe& recipe, const Value& x, std::int64_t groups, const OptionalValue& weight,
              const OptionalValue& bias, double eps) {
  return atomically(x, [&] {
    if (x.rank() < 2 || groups < 1 || x.extent(1) % groups != 0) {
      refuse_shapes(recipe.name(), {x}, fmt::format("axis 1 does not divide into {} groups", groups));
    }
    return normalise(recipe, {x}, weight, bias, true, {{"groups", groups}, {"eps", eps}});
  });
}

}  // namespace

Value rms_norm(const Value& x, const OptionalValue& weight, double eps, const Over& axes) {
  static const Recipe recipe("rms_norm", [](const Call& call) {
    return affine(rms_scaled(call[0], call.attributes()), call, 1, false);
  });
  return atomically(x, [&] {
    return normalise(recipe, {x}, weight, {}, false, over(axes.resolve("rms_norm", x.shape()), eps));
  });
}

Value layer_norm(const Value& x, const OptionalValue& weight, const OptionalValue& bias, double eps,
                 const Over& axes) {
  static const Recipe recipe("layer_norm", [](const Call& call) {
    return affine(standardised(call[0], call.attributes()), call, 1, false);
  });
  return atomically(x, [&] {
    return normalise(recipe, {x}, weight, bias, false, over(axes.resolve("layer_norm", x.shape()), eps));
  });
}

Value group_norm(const Value& x, std::int64_t groups, const OptionalValue& weight, const OptionalValue& bias,
                 double eps) {
  static const Recipe recipe("group_norm", group_norm_recipe);
  return grouped(recipe, x, groups, weight, bias, eps);
}

Value group_norm_silu(const Value& x, std::int64_t groups, const OptionalValue& weight,
                      const OptionalValue& bias, double eps) {
  static const Recipe recipe("group_norm_silu",
                             [](const Call& call) { return silu(group_norm_recipe(call)); });
  return grouped(recipe, x, groups, weight, bias, eps);
}

Value batch_norm(const Value& x, const OptionalValue& weight, const OptionalValue& bias, double eps) {
  static const Recipe recipe("batch_norm", batch_norm_recipe);
  return normalise(recipe, {x}, weight, bias, true, {{"eps", eps}});
}

Value batch_norm_inference(const Value& x, const Value& mean, const Value& variance,
                           const OptionalValue& weight, const OptionalValue& bias, double eps) {
  static const Recipe recipe("batch_norm_inference", batch_norm_inference_recipe);
  return normalise(recipe, {x, mean, variance}, weight, bias, true, {{"eps", eps}});
}

Value rms_norm_matmul(const Value& x, const OptionalValue& weight, const Value& matrix, double eps) {
  return atomically(x, matrix, [&] { return matmul(rms_norm(x, weight, eps), matrix); });
}

}  // namespace halfulp
