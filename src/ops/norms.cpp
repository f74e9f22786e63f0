#include "ops/norms.hpp"

#include <fmt/core.h>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/builtin.hpp"
#include "ops/declarations.hpp"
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

Rescaled norm_terms_of(const Call& call) {
  return Rescaled::plain(call[0], call.integers("axes"), call.integer("rescale") != 0, call.real("eps"));
}

Rescaled norm_deviations_of(const Call& call) {
  return Rescaled::centred(call[0], call.integers("axes"), call.integer("rescale") != 0, call.real("eps"));
}

/// d = mean(x^2) + eps, times the square of the scale.
Value mean_square(const Rescaled& terms, const Call& call) {
  const Value eps = terms.times_scale(terms.times_scale(number(call[0], call.real("eps"))));
  return mean(terms.x() * terms.x(), call.integers("axes"), true) + eps;
}

Value rms_recipe(const Call& call) {
  const Rescaled terms = norm_terms_of(call);
  return terms.times(rsqrt(mean_square(terms, call)));
}

/// d^(-1/2) * (g - x * sum(g * x) / (n * d))
Value rms_rule(const Call& call, const Value& g) {
  const Rescaled terms = norm_terms_of(call);
  const Value& x = terms.x();
  const Value d = mean_square(terms, call);
  return terms.times_scale(rsqrt(d) * (g - x * (mean(g * x, call.integers("axes"), true) / d)));
}

Value standardised(const Value& x, const Attributes& attributes);

Value inverse_spread_rule(const Call& call, const Value& g) {
  const auto count = static_cast<double>(extent_over(call[0].shape(), call.integers("axes")));
  const Rescaled deviations = norm_deviations_of(call);
  return deviations.times_scale(-g / (count * mean_square(deviations, call)) *
                                standardised(call[0], call.attributes()));
}

/// 1 / sqrt(variance + eps), over the scale. Its closed form spares second derivatives the terms that cancel
/// in the recipe's.
Value inverse_spread(const Value& x, const Attributes& attributes) {
  static const Recipe recipe(
      "inverse_spread", [](const Call& call) { return rsqrt(mean_square(norm_deviations_of(call), call)); },
      {inverse_spread_rule});
  return recipe({x}, attributes);
}

Value standardise_recipe(const Call& call) {
  return norm_deviations_of(call).times(inverse_spread(call[0], call.attributes()));
}

Value standardise_rule(const Call& call, const Value& g) {
  const Axes& axes = call.integers("axes");
  const Rescaled deviations = norm_deviations_of(call);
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

/// As `affine` by channel, of a y whose channels each sum to zero. So the weight's gradient is the same for g
/// less any number. With one of g's own elements, that of a uniform cotangent is plainly zero, which
/// otherwise only the cap on precision would show.
Value affine_of_centred(const Value& y, const Call& call) {
  static const Recipe weighted(
      "weighted_channels", [](const Call& c) { return c[0] * along(c[1], 1, c[0].rank()); },
      {[](const Call& c, const Value& g) { return g * along(c[1], 1, g.rank()); },
       [](const Call& c, const Value& g) {
         Axes others = axis_range(0, g.rank());
         others.erase(others.begin() + 1);
         Value pivot = g;
         for (const std::int64_t axis : others) pivot = slice(pivot, axis, 0, 1);
         return computed_as(sum((g - stop_gradient(finite(pivot))) * c[0], others), sum(g * c[0], others));
       }});
  if (call.size() < 2 || call.dtype() == f64 || y.size() == 0) return affine(y, call, 1, true);
  const Value scaled = weighted({y, call[1]});
  return call.size() > 2 ? scaled + along(call[2], 1, y.rank()) : scaled;
}

void require_channels(std::string_view name, const Call& call) {
  const Value& x = call[0];
  if (x.rank() < 2) refuse_shapes(name, {x}, "it needs a batch axis and a channel axis");
  for (const Value& operand : std::span(call.operands()).subspan(1)) {
    if (operand.shape() != Shape{x.extent(1)})
      refuse_shapes(name, {x, operand}, "it needs one element for each channel");
  }
}

void require_spreading(std::string_view name, const Call& call) {
  for (const Value& operand : call.operands()) require_broadcasts(name, operand, call[0].shape());
}

Value rms_norm_recipe(const Call& call) {
  require_spreading("rms_norm", call);
  return affine(rms_scaled(call[0], over(call.integers("axes"), call)), call, 1, false);
}

Value spread_over(const Value& weight, const Shape& shape) {
  const bool is_row = weight.rank() < std::ssize(shape) && element_count(shape) > 0 &&
                      std::equal(weight.shape().rbegin(), weight.shape().rend(), shape.rbegin());
  return is_row ? on_each_row(weight, shape) : weight;
}

Value layer_norm_recipe(const Call& call) {
  require_spreading("layer_norm", call);
  Value y = standardised(call[0], over(call.integers("axes"), call));
  if (call.size() > 1) y = y * spread_over(call[1], y.shape());
  return call.size() > 2 ? y + spread_over(call[2], y.shape()) : y;
}

/// The call of a norm along the last axis of the first two operands' sum, and of the operand `addend` if
/// there is one.
Call on_sum(std::string_view name, const Call& call, std::size_t addend) {
  require_spreading(name, call);
  if (call[0].rank() == 0) refuse_shapes(name, {call[0]}, "a scalar has no last axis");
  Values operands{call.size() > addend ? call[0] + call[1] + call[addend] : call[0] + call[1]};
  for (std::size_t i = 2; i < addend; ++i) operands.push_back(call[i]);
  return {operands, {{"axes", Axes{call[0].rank() - 1}}, {"eps", call.real("eps")}}, call.dtype()};
}

Value group_norm_recipe(const Call& call) {
  const Value& x = call[0];
  require_channels("group_norm", call);
  const std::int64_t groups = call.integer("groups");
  if (groups < 1 || x.extent(1) % groups != 0) {
    refuse_shapes("group_norm", {x}, fmt::format("axis 1 does not divide into {} groups", groups));
  }
  const Shape grouped{x.extent(0), groups, extent_over(x.shape(), axis_range(1, x.rank())) / groups};
  const Value y = reshape(standardised(reshape(x, grouped), over({2}, call)), x.shape());
  return groups == x.extent(1) ? affine_of_centred(y, call) : affine(y, call, 1, true);
}

Value batch_norm_recipe(const Call& call) {
  require_channels("batch_norm", call);
  Axes axes = axis_range(0, call[0].rank());
  axes.erase(axes.begin() + 1);
  return affine_of_centred(standardised(call[0], over(axes, call)), call);
}

Value batch_norm_inference_recipe(const Call& call) {
  require_channels("batch_norm_inference", call);
  const std::int64_t rank = call[0].rank();
  const Value &x = call[0], centre = along(call[1], 1, rank);
  const Value inverse = along(rsqrt(call[2] + call.real("eps")), 1, rank);
  if (call.dtype() != f64) return affine((x - centre) * inverse, call, 3, true);
  const Value room = room_for_difference(maximum(abs(x), abs(centre)));
  return affine((x * room - centre * room) * inverse / room, call, 3, true);
}

/// Applies a norm to (x, statistics..., weight, bias). A bias alone gets a weight of ones.
Value normalise(std::string_view name, Values operands, const OptionalValue& weight,
                const OptionalValue& bias, const Attributes& attributes) {
  const Value x = operands[0];
  return atomically(x, bias.value_or(x), [&] {
    if (weight || bias) operands.push_back(weight ? *weight : full_like(*bias, 1));
    if (bias) operands.push_back(*bias);
    return record_builtin(name, operands, attributes);
  });
}

Value over_axes(std::string_view name, const Value& x, const OptionalValue& weight, const OptionalValue& bias,
                double eps, const Over& axes) {
  return atomically(x, [&] {
    return normalise(name, {x}, weight, bias, {{"axes", axes.resolve(name, x.shape())}, {"eps", eps}});
  });
}

}  // namespace

Value on_each_row(const Value& weight, const Shape& shape) {
  static const Recipe recipe(
      "on_each_row", [](const Call& c) { return broadcast(c[0], c.integers("shape")); },
      {[](const Call& c, const Value& g) {
        const Value rows = reshape(g, {g.size() / c[0].size(), c[0].size()});
        const Value total = sum(rows, 0, true), first = g.constant(Tensor::filled({i64, rows.shape()}, 0));
        return reshape(computed_as(total, scatter_add(full_like(total, 0), first, rows, 0)), c[0].shape());
      }});
  return recipe({weight}, {{"shape", shape}});
}

template <>
std::vector<Builtin> builtins_of<Family::norm>() {
  using A = const Arguments&;
  using parameters::value;
  constexpr Builtin::Input x{"x"}, weight{"weight", true}, bias{"bias", true};
  const Parameter input = value("x"), scale = value("weight").or_absent(), shift = value("bias").or_absent();
  const Parameter eps = parameters::real("eps").or_else(1e-5),
                  axes = parameters::integers("axes").or_else(std::int64_t{-1});
  const auto grouped = [&](decltype(&group_norm) norm) {
    return Signature{{input, parameters::integer("groups"), scale, shift, eps}, [=](A a) {
                       return norm(a[0], a.integer("groups"), a.optional(1), a.optional(2), a.real("eps"));
                     }};
  };
  return {
      layer({"rms_norm", rms_norm_recipe}, "x / sqrt(mean(x^2) + eps) * weight", {x, weight},
            {{input, scale, eps.or_else(1e-6), axes},
             [](A a) { return rms_norm(a[0], a.optional(1), a.real("eps"), a.over("axes")); }}),
      layer({"layer_norm", layer_norm_recipe}, "(x - mean) / sqrt(variance + eps) * weight + bias",
            {x, weight, bias},
            {{input, scale, shift, eps, axes},
             [](A a) {
               return layer_norm(a[0], a.optional(1), a.optional(2), a.real("eps"), a.over("axes"));
             }}),
      {.recipe = {"add_rms_norm",
                  [](const Call& c) { return rms_norm_recipe(on_sum("add_rms_norm", c, 3)); }},
       .summary = "rms_norm(x + skip + addend, weight) along the last axis",
       .form = Form::layer,
       .operands = {x, {"skip"}, {"weight"}, {"addend", true}},
       .attributes = {eps.or_else(1e-6)},
       .examples = {{{2, 5}, {2, 5}, {5}}, {{2, 3, 4}, {3, 4}, {4}, {4}}}},
      {.recipe = {"add_layer_norm",
                  [](const Call& c) { return layer_norm_recipe(on_sum("add_layer_norm", c, 4)); }},
       .summary = "layer_norm(x + skip + addend, weight, bias) along the last axis",
       .form = Form::layer,
       .operands = {x, {"skip"}, {"weight"}, {"bias"}, {"addend", true}},
       .attributes = {eps},
       .examples = {{{2, 5}, {2, 5}, {5}, {5}}, {{2, 3, 4}, {3, 4}, {4}, {4}, {4}}}},
      layer({"group_norm", group_norm_recipe},
            "as layer_norm, over each group of the channels of x[n, channels, ...]", {x, weight, bias},
            grouped(group_norm)),
      layer({"group_norm_silu", [](const Call& call) { return silu(group_norm_recipe(call)); }},
            "silu(group_norm(x))", {x, weight, bias}, grouped(group_norm_silu)),
      layer({"batch_norm", batch_norm_recipe}, "as layer_norm, over all axes but the channels",
            {x, weight, bias},
            {{input, scale, shift, eps},
             [](A a) { return batch_norm(a[0], a.optional(1), a.optional(2), a.real("eps")); }}),
      layer({"batch_norm_inference", batch_norm_inference_recipe}, "batch_norm from given statistics",
            {x, {"mean"}, {"variance"}, weight, bias},
            {{input, value("mean"), value("variance"), scale, shift, eps},
             [](A a) {
               return batch_norm_inference(a[0], a[1], a[2], a.optional(3), a.optional(4), a.real("eps"));
             }}),
  };
}

Value rms_norm(const Value& x, const OptionalValue& weight, double eps, const Over& axes) {
  return over_axes("rms_norm", x, weight, {}, eps, axes);
}

Value layer_norm(const Value& x, const OptionalValue& weight, const OptionalValue& bias, double eps,
                 const Over& axes) {
  return over_axes("layer_norm", x, weight, bias, eps, axes);
}

Value group_norm(const Value& x, std::int64_t groups, const OptionalValue& weight, const OptionalValue& bias,
                 double eps) {
  return normalise("group_norm", {x}, weight, bias, {{"groups", groups}, {"eps", eps}});
}

Value group_norm_silu(const Value& x, std::int64_t groups, const OptionalValue& weight,
                      const OptionalValue& bias, double eps) {
  return normalise("group_norm_silu", {x}, weight, bias, {{"groups", groups}, {"eps", eps}});
}

Value batch_norm(const Value& x, const OptionalValue& weight, const OptionalValue& bias, double eps) {
  return normalise("batch_norm", {x}, weight, bias, {{"eps", eps}});
}

Value batch_norm_inference(const Value& x, const Value& mean, const Value& variance,
                           const OptionalValue& weight, const OptionalValue& bias, double eps) {
  return normalise("batch_norm_inference", {x, mean, variance}, weight, bias, {{"eps", eps}});
}

Value rms_norm_matmul(const Value& x, const OptionalValue& weight, const Value& matrix, double eps) {
  return atomically(x, matrix, [&] { return matmul(rms_norm(x, weight, eps), matrix); });
}

}  // namespace halfulp
