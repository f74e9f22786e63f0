#include <fmt/core.h>

#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>

#include "graph/recorder.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "ops/squares.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using namespace idioms;

/// The attributes of the helpers below. Only operands that were f64 are rescaled.
Attributes over(Axes axes, const Call& call) {
  return {
      {"axes", std::move(axes)}, {"eps", call.real("eps")}, {"rescale", std::int64_t{call.dtype() == f64}}};
}

Rescaled terms_of(const Call& call) {
  return Rescaled::plain(call[0], call.integers("axes"), call.integer("rescale") != 0, call.real("eps"));
}

Rescaled deviations_of(const Call& call) {
  return Rescaled::centred(call[0], call.integers("axes"), call.integer("rescale") != 0, call.real("eps"));
}

/// d = mean(x^2) + eps, times the square of the scale.
Value mean_square(const Rescaled& terms, const Call& call) {
  const Value eps = terms.times_scale(terms.times_scale(number(call[0], call.real("eps"))));
  return mean(terms.x() * terms.x(), call.integers("axes"), true) + eps;
}

Value rms_recipe(const Call& call) {
  const Rescaled terms = terms_of(call);
  return terms.times(rsqrt(mean_square(terms, call)));
}

/// d^(-1/2) * (g - x * sum(g * x) / (n * d))
Value rms_rule(const Call& call, const Value& g) {
  const Rescaled terms = terms_of(call);
  const Value& x = terms.x();
  const Value d = mean_square(terms, call);
  return terms.times_scale(rsqrt(d) * (g - x * (mean(g * x, call.integers("axes"), true) / d)));
}

Value standardised(const Value& x, const Attributes& attributes);

Value inverse_spread_rule(const Call& call, const Value& g) {
  const auto count = static_cast<double>(extent_over(call[0].shape(), call.integers("axes")));
  const Rescaled deviations = deviations_of(call);
  return deviations.times_scale(-g / (count * mean_square(deviations, call)) *
                                standardised(call[0], call.attributes()));
}

/// 1 / sqrt(variance + eps), over the scale. Its closed form spares second derivatives the terms that cancel
/// in the recipe's.
Value inverse_spread(const Value& x, const Attributes& attributes) {
  static const Recipe recipe("inverse_spread",
                             [](const Call& call) { return rsqrt(mean_square(deviations_of(call), call)); },
                             {inverse_spread_rule});
  return recipe({x}, attributes);
}

Value standardise_recipe(const Call& call) {
  return deviations_of(call).times(inverse_spread(call[0], call.attributes()));
}

Value standardise_rule(const Call& call, const Value& g) {
  const Axes& axes = call.integers("axes");
  const Rescaled deviations = deviations_of(call);
  const Value inverse = inverse_spread(call[0], call.attributes());
  // Centred first, so that a uniform cotangent gives exactly zero.
  const Value rest = g - mean(g, axes, true);
  const Value along_y = mean(rest * deviations.x(), axes, true) * inverse;
  return deviations.times_scale(inverse * (rest - standardised(call[0], call.attributes()) * along_y));
}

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
  return affine(reshape(standardised(reshape(x, grouped), over({2}, call)), x.shape()), call, 1, true);
}

Value batch_norm_recipe(const Call& call) {
  Axes axes = axis_range(0, call[0].rank());
  axes.erase(axes.begin() + 1);
  return affine(standardised(call[0], over(axes, call)), call, 1, true);
}

Value batch_norm_inference_recipe(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const Value &x = call[0], centre = along(call[1], 1, rank);
  const Value inverse = along(rsqrt(call[2] + call.real("eps")), 1, rank);
  if (call.dtype() != f64) return affine((x - centre) * inverse, call, 3, true);
  const Value room = room_for_difference(maximum(abs(x), abs(centre)));
  return affine((x * room - centre * room) * inverse / room, call, 3, true);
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
    return affine(rms_scaled(call[0], over(call.integers("axes"), call)), call, 1, false);
  });
  return atomically(x, [&] {
    return normalise(recipe, {x}, weight, {}, false,
                     {{"axes", axes.resolve("rms_norm", x.shape())}, {"eps", eps}});
  });
}

Value layer_norm(const Value& x, const OptionalValue& weight, const OptionalValue& bias, double eps,
                 const Over& axes) {
  static const Recipe recipe("layer_norm", [](const Call& call) {
    return affine(standardised(call[0], over(call.integers("axes"), call)), call, 1, false);
  });
  return atomically(x, [&] {
    return normalise(recipe, {x}, weight, bias, false,
                     {{"axes", axes.resolve("layer_norm", x.shape())}, {"eps", eps}});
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
