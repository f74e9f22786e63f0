#include "ops/builtin.hpp"

#include <algorithm>

#include <fmt/format.h>

#include <halfulp/nn.hpp>

#include "graph/recorder.hpp"
#include "ops/idioms.hpp"
#include "ops/require.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using Form = Builtin::Form;

const Builtin& builtin_named(std::string_view name) {
  const auto found =
      std::ranges::find_if(builtins(), [&](const Builtin& each) { return each.recipe.name() == name; });
  if (found != builtins().end()) return *found;
  throw UsageError(
      fmt::format("apply: there is no composite {}; docs/operations.md lists them", in_quotes(name)));
}

Attributes defaults_of(const Builtin& builtin, const Value& first) {
  Attributes all = builtin.defaults;
  switch (builtin.form) {
    case Form::along_axis: all.push_back({"axis", std::int64_t{-1}}); break;
    case Form::over_axes:
      all.push_back({"axes", axis_range(0, first.rank())});
      all.push_back({"keep", std::int64_t{0}});
      break;
    case Form::loss: all.push_back({"reduction", static_cast<std::int64_t>(LossReduction::mean)}); break;
    case Form::elementwise:
    case Form::product: break;
  }
  return all;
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

Attributes completed(const Builtin& builtin, const Value& first, const Attributes& given) {
  Attributes all = defaults_of(builtin, first);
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
  return all;
}

template <class Kind>
Kind& attribute_in(Attributes& attributes, std::string_view name) {
  return std::get<Kind>(std::ranges::find(attributes, name, &Attribute::name)->value);
}

Values broadcast_together(std::string_view operation, Values operands) {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(operation, shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return operands;
}

Value record(const Builtin& builtin, Values operands, Attributes attributes) {
  const Recipe& recipe = builtin.recipe;
  const std::string& name = recipe.name();
  const Shape shape = operands[0].shape();
  switch (builtin.form) {
    case Form::elementwise: operands = broadcast_together(name, operands); break;
    case Form::along_axis: {
      auto& axis = attribute_in<std::int64_t>(attributes, "axis");
      axis = normal_axis(name, axis, shape);
      break;
    }
    case Form::over_axes: {
      const bool keep = attribute_in<std::int64_t>(attributes, "keep") != 0;
      std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "keep"; });
      auto& axes = attribute_in<Axes>(attributes, "axes");
      axes = normal_axes(name, axes, shape);
      return reshape(recipe(operands, attributes), idioms::reduced_shape(shape, axes, keep));
    }
    case Form::loss:
      if (const std::int64_t reduction = attribute_in<std::int64_t>(attributes, "reduction");
          reduction < 0 || reduction > static_cast<std::int64_t>(LossReduction::sum)) {
        throw UsageError(name + ": the reduction is 0 for none, 1 for the mean or 2 for the sum");
      }
      break;
    case Form::product: break;
  }
  return recipe(operands, attributes);
}

}  // namespace

const std::vector<Builtin>& builtins() {
  static const std::vector<Builtin> all = [] {
    std::vector<Builtin> rows;
    for (const auto part : {activation_builtins, softmax_builtins, function_builtins, gamma_builtins,
                            reduction_builtins, scan_builtins, product_builtins, loss_builtins}) {
      std::ranges::move(part(), std::back_inserter(rows));
    }
    return rows;
  }();
  return all;
}

Value apply(std::string_view name, const Values& operands, const Attributes& attributes) {
  const Builtin& builtin = builtin_named(name);
  require_count(name, operands, std::ranges::count(builtin.operands, false, &Builtin::Input::optional),
                builtin.operands.size());
  for (const Value& operand : operands) Recorder::require_same(operands[0], operand);
  return atomically(operands[0], [&] {
    require_domain(name, operands[0], Domain::floats);
    for (const Value& operand : operands) require_same_dtype(name, operands[0], operand);
    return record(builtin, operands, completed(builtin, operands[0], attributes));
  });
}

}  // namespace halfulp
