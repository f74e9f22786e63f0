#include "ops/builtin.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "ops/idioms.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using Form = Builtin::Form;

const Builtin* builtin_named(std::string_view name) {
  const auto found =
      std::ranges::find_if(builtins(), [&](const Builtin& each) { return each.recipe.name() == name; });
  return found == builtins().end() ? nullptr : &*found;
}

/// A whole number also serves as a real one, and as a list of one.
void assign(std::string_view operation, Attribute& attribute, const Attribute& given) {
  const auto* whole = std::get_if<std::int64_t>(&given.value);
  if (given.value.index() == attribute.value.index()) {
    attribute.value = given.value;
  } else if (whole != nullptr && std::holds_alternative<double>(attribute.value)) {
    attribute.value = static_cast<double>(*whole);
  } else if (whole != nullptr) {
    attribute.value = Axes{*whole};
  } else {
    constexpr const char* kinds[] = {"an integer", "a number", "a list of integers"};
    throw DTypeError(fmt::format("{}: {} must be {}", operation, given.name, kinds[attribute.value.index()]));
  }
}

/// Axes count from zero, so that one operation has one spelling.
void normalise(std::string_view operation, Attribute& attribute, const Shape& shape) {
  if (attribute.name == "axis")
    attribute.value = normal_axis(operation, std::get<std::int64_t>(attribute.value), shape);
  if (attribute.name == "axes")
    attribute.value = normal_axes(operation, std::get<Axes>(attribute.value), shape);
  if (attribute.name != "reduction") return;
  if (const auto kind = std::get<std::int64_t>(attribute.value);
      kind < 0 || kind > static_cast<std::int64_t>(LossReduction::sum)) {
    throw UsageError(
        fmt::format("{}: the reduction is 0 for none, 1 for the mean or 2 for the sum", operation));
  }
}

Attributes completed(const Builtin& builtin, const Value& first, const Attributes& given) {
  Attributes all = defaults_of(builtin);
  if (builtin.form == Form::over_axes) all.push_back({"axes", axis_range(0, first.rank())});
  for (const Attribute& attribute : given) {
    const auto known = std::ranges::find(all, attribute.name, &Attribute::name);
    if (known == all.end()) {
      std::vector<std::string> names;
      for (const Attribute& each : all) names.push_back(each.name);
      throw UsageError(fmt::format("{}: there is no attribute {}; it has [{}]", builtin.recipe.name(),
                                   in_quotes(attribute.name), fmt::join(names, ", ")));
    }
    assign(builtin.recipe.name(), *known, attribute);
  }
  for (Attribute& attribute : all) normalise(builtin.recipe.name(), attribute, first.shape());
  return all;
}

Values broadcast_together(std::string_view operation, Values operands) {
  Shape shape;
  for (const Value& operand : operands) {
    require_same_dtype(operation, operands[0], operand);
    shape = broadcast_shapes(operation, shape, operand.shape());
  }
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return operands;
}

Value record(const Builtin& builtin, const Values& operands, Attributes attributes) {
  const bool as_jax = builtin.jax_recipe && operands[0].conventions().kinks == Kinks::jax;
  const Recipe& recipe = as_jax ? *builtin.jax_recipe : builtin.recipe;
  if (builtin.form == Form::elementwise)
    return recipe(broadcast_together(recipe.name(), operands), attributes);
  if (builtin.form != Form::over_axes) return recipe(operands, attributes);
  // The recipe always keeps the axes.
  const Call call({}, attributes);
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "keep"; });
  return reshape(
      recipe(operands, attributes),
      idioms::reduced_shape(operands[0].shape(), call.integers("axes"), call.integer("keep") != 0));
}

}  // namespace

const std::vector<Builtin>& builtins() {
  static const std::vector<Builtin> all = [] {
    std::vector<Builtin> rows;
    for (const auto part : {elementwise_builtins, activation_builtins, softmax_builtins, function_builtins,
                            gamma_builtins, reduction_builtins, scan_builtins, product_builtins,
                            norm_builtins, pool_builtins, attention_builtins, loss_builtins}) {
      std::ranges::move(part(), std::back_inserter(rows));
    }
    return rows;
  }();
  return all;
}

Attributes defaults_of(const Builtin& builtin) {
  Attributes all = builtin.defaults;
  switch (builtin.form) {
    case Form::along_axis: all.push_back({"axis", std::int64_t{-1}}); break;
    case Form::over_axes: all.push_back({"keep", std::int64_t{0}}); break;
    case Form::loss: all.push_back({"reduction", static_cast<std::int64_t>(LossReduction::mean)}); break;
    case Form::elementwise:
    case Form::product:
    case Form::layer: break;
  }
  return all;
}

Value apply(std::string_view name, const Values& operands, const Attributes& attributes) {
  const Builtin* builtin = builtin_named(name);
  if (builtin == nullptr) {
    throw UsageError(
        fmt::format("apply: there is no composite {}; docs/operations.md lists them", in_quotes(name)));
  }
  require_count(name, operands, std::ranges::count(builtin->operands, false, &Builtin::Input::optional),
                builtin->operands.size());
  for (const Value& operand : operands) Recorder::require_same(operands[0], operand);
  return atomically(operands[0], [&] {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      require_domain(name, operands[i], builtin->operands[i].domain);
      if (is_floating(operands[i].dtype())) require_same_dtype(name, operands[0], operands[i]);
    }
    return record(*builtin, operands, completed(*builtin, operands[0], attributes));
  });
}

bool is_builtin(const Composite& composite) {
  const Composite::Parts& parts = composite.parts();
  if (builtin_named(parts.name) == nullptr) return false;
  Tape scratch(parts.recipe.graph().conventions());
  Values operands;
  for (const TensorType& type : parts.operands) {
    operands.push_back(scratch.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  try {
    apply(parts.name, operands, parts.attributes);
  } catch (const Error&) {
    return false;  // the built-in takes other operands or attributes
  }
  // The first node that it records is the composite, unless the operands had to be broadcast.
  const Composite* recorded = scratch.graph().node(operands.size()).operation->composite();
  return recorded != nullptr && has_same_steps(*recorded, composite);
}

}  // namespace halfulp
