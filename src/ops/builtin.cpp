#include "ops/builtin.hpp"

#include <algorithm>
#include <unordered_map>

#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "ops/idioms.hpp"
#include "ops/mixed.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

const Builtin* builtin_named(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Builtin*> index;
    for (const Builtin& builtin : builtins()) index.emplace(builtin.recipe.name(), &builtin);
    return index;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

/// Axes count from zero, so that one operation has one spelling.
void normalise(std::string_view operation, Attribute& attribute, const Shape& shape) {
  const Call call({}, {attribute});
  if (attribute.name == "axis") attribute.value = normal_axis(operation, call.integer("axis"), shape);
  if (attribute.name == "axes") attribute.value = normal_axes(operation, call.integers("axes"), shape);
}

/// The recipe always keeps the axes.
Value reduce(const Builtin& builtin, const Arguments& arguments) {
  const std::string& name = builtin.recipe.name();
  const Shape& shape = arguments[0].shape();
  const Axes axes = arguments.over("axes").resolve(name, shape);
  Attributes attributes = arguments.attributes();
  std::erase_if(attributes, [](const Attribute& each) { return each.name == "keep" || each.name == "axes"; });
  attributes.push_back({"axes", axes});
  return reshape(record_builtin(name, {arguments[0]}, attributes),
                 idioms::reduced_shape(shape, axes, arguments.flag("keep")));
}

Value record(const Builtin& builtin, const Arguments& arguments) {
  if (builtin.form == Form::over_axes) return reduce(builtin, arguments);
  Attributes attributes = arguments.attributes();
  for (const Parameter& parameter : builtin.attributes) {
    if (parameter.kind != Parameter::Kind::integers) continue;
    const auto given = std::ranges::find(attributes, parameter.name, &Attribute::name);
    if (given != attributes.end()) given->value = arguments.integers(parameter.name);
  }
  return record_builtin(builtin.recipe.name(), arguments.values(), attributes);
}

std::vector<Parameter> parameters_of(Form form) {
  using namespace parameters;
  switch (form) {
    case Form::along_axis: return {integer("axis", -1)};
    case Form::over_axes: return {integers("axes").or_absent(), flag("keep")};
    case Form::loss: return {reduction()};
    case Form::elementwise:
    case Form::product:
    case Form::layer: break;
  }
  return {};
}

}  // namespace

const std::vector<Builtin>& builtins() {
  static const auto all = []<std::size_t... Each>(std::index_sequence<Each...>) {
    std::vector<Builtin> rows;
    (std::ranges::move(builtins_of<Family{Each}>(), std::back_inserter(rows)), ...);
    return rows;
  }(std::make_index_sequence<static_cast<std::size_t>(Family::count)>());
  return all;
}

Builtin of_one(Recipe recipe, std::string_view summary, std::vector<Parameter> attributes,
               std::vector<Attributes> variants) {
  return {std::move(recipe), summary, Form::elementwise, {{"x"}}, std::move(attributes), std::move(variants)};
}

Builtin layer(Recipe recipe, std::string_view summary, std::vector<Builtin::Input> operands,
              Signature signature) {
  return {.recipe = std::move(recipe),
          .summary = summary,
          .form = Form::layer,
          .operands = std::move(operands),
          .signature = std::move(signature)};
}

Attributes with_attributes_of(const Window& window, const Attributes& others) {
  Attributes all{{"size", window.size},
                 {"stride", window.stride},
                 {"dilation", window.dilation},
                 {"pad_before", window.pad_before},
                 {"pad_after", window.pad_after}};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

Window window_in(const Call& call, std::size_t rank) {
  return idioms::completed({call.integers("size"), call.integers("stride"), call.integers("dilation"),
                            call.integers("pad_before"), call.integers("pad_after")},
                           rank);
}

Signature signature_of(const Builtin& builtin) {
  if (builtin.signature) return *builtin.signature;
  std::vector<Parameter> all;
  const auto add_operands = [&](bool optional) {
    for (const Builtin::Input& input : builtin.operands) {
      const auto kind = input.domain == Domain::integers ? Parameter::Kind::indices : Parameter::Kind::value;
      if (input.optional == optional) all.emplace_back(input.name, kind, optional);
    }
  };
  add_operands(false);
  std::ranges::move(parameters_of(builtin.form), std::back_inserter(all));
  add_operands(true);
  all.insert(all.end(), builtin.attributes.begin(), builtin.attributes.end());
  std::ranges::stable_partition(all, [](const Parameter& each) { return !each.optional; });
  return {std::move(all), [&builtin](const Arguments& arguments) {
            return atomically(arguments[0], [&] { return record(builtin, arguments); });
          }};
}

Value record_builtin(std::string_view name, const Values& operands, Attributes attributes) {
  const Builtin& builtin = *builtin_named(name);
  require_count(name, operands, std::ranges::count(builtin.operands, false, &Builtin::Input::optional),
                builtin.operands.size());
  for (const Value& operand : operands) Recorder::require_same(operands[0], operand);
  const bool elementwise = builtin.form == Form::elementwise;
  const bool is_mixed = result_dtype_in(attributes).has_value();
  return atomically(operands[0], [&] {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      require_domain(name, operands[i], builtin.operands[i].domain);
      if (!is_mixed && (elementwise || is_floating(operands[i].dtype())))
        require_same_dtype(name, operands[0], operands[i]);
    }
    for (Attribute& attribute : attributes) normalise(name, attribute, operands[0].shape());
    const bool as_jax = builtin.jax_recipe && operands[0].conventions().kinks == Kinks::jax;
    const Recipe& recipe = as_jax ? *builtin.jax_recipe : builtin.recipe;
    return recipe(elementwise ? idioms::broadcast_together(name, operands) : operands, attributes);
  });
}

std::shared_ptr<const Operation> builtin_like(const Composite& composite) {
  const Composite::Parts& parts = composite.parts();
  if (builtin_named(parts.name) == nullptr) return nullptr;
  Tape scratch(parts.recipe.graph().conventions());
  Values operands;
  for (const TensorType& type : parts.operands) {
    operands.push_back(scratch.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  try {
    record_builtin(parts.name, operands, parts.attributes);
  } catch (const Error&) {
    return nullptr;  // the built-in takes other operands or attributes
  }
  // The first node that it records is the composite, unless the operands had to be broadcast.
  std::shared_ptr<const Operation> recorded = scratch.graph().node(operands.size()).operation;
  return recorded->composite() != nullptr && has_same_steps(*recorded->composite(), composite) ? recorded
                                                                                               : nullptr;
}

}  // namespace halfulp
