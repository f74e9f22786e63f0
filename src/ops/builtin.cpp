#include "ops/builtin.hpp"

#include <algorithm>

#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "ops/extents.hpp"
#include "ops/idioms.hpp"
#include "tensor/shape.hpp"

namespace halfulp {
namespace {

using Form = Builtin::Form;

const Builtin* builtin_named(std::string_view name) {
  const auto found =
      std::ranges::find_if(builtins(), [&](const Builtin& each) { return each.recipe.name() == name; });
  return found == builtins().end() ? nullptr : &*found;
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
  static const std::vector<Builtin> all = [] {
    std::vector<Builtin> rows;
    for (const auto part : {elementwise_builtins,
                            activation_builtins,
                            softmax_builtins,
                            function_builtins,
                            gamma_builtins,
                            reduction_builtins,
                            scan_builtins,
                            product_builtins,
                            norm_builtins,
                            pool_builtins,
                            attention_builtins,
                            loss_builtins,
                            statistic_builtins,
                            lp_builtins,
                            sampling_builtins,
                            resize_builtins,
                            fourier_builtins,
                            recurrent_builtins,
                            linear_attention_builtins,
                            indexing_builtins}) {
      std::ranges::move(part(), std::back_inserter(rows));
    }
    return rows;
  }();
  return all;
}

Builtin layer(Recipe recipe, std::string_view summary, std::vector<Builtin::Input> operands,
              Signature signature) {
  return {.recipe = std::move(recipe),
          .summary = summary,
          .form = Form::layer,
          .operands = std::move(operands),
          .signature = std::move(signature)};
}

Builtin plain_layer(Recipe recipe, std::string_view summary, std::vector<Builtin::Input> operands,
                    const std::vector<Parameter>& attributes) {
  std::vector<Parameter> all;
  all.reserve(operands.size() + attributes.size());
  for (const Builtin::Input& input : operands) {
    const bool floats = input.domain == Domain::floats;
    all.push_back({input.name, floats ? Parameter::Kind::value : Parameter::Kind::indices, input.optional});
  }
  all.insert(all.end(), attributes.begin(), attributes.end());
  std::ranges::stable_partition(all, [](const Parameter& each) { return !each.optional; });
  auto record = [name = recipe.name(), attributes](const Arguments& arguments) {
    Attributes given = arguments.attributes();
    for (Attribute& each : given) {
      const auto parameter = std::ranges::find(attributes, each.name, &Parameter::name);
      if (parameter->kind == Parameter::Kind::integers) each.value = arguments.integers(each.name);
    }
    return record_builtin(name, arguments.values(), given);
  };
  return layer(std::move(recipe), summary, std::move(operands), {std::move(all), std::move(record)});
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
      if (input.optional == optional) all.push_back({input.name, Parameter::Kind::value, optional});
    }
  };
  add_operands(false);
  std::ranges::move(parameters_of(builtin.form), std::back_inserter(all));
  add_operands(true);
  for (const auto& [name, fallback] : builtin.defaults) {
    const bool is_real = std::holds_alternative<double>(fallback);
    all.push_back({name, is_real ? Parameter::Kind::real : Parameter::Kind::flag, true, fallback});
  }
  return {std::move(all), [&builtin](const Arguments& arguments) {
            return atomically(arguments[0], [&] {
              if (builtin.form == Form::over_axes) return reduce(builtin, arguments);
              return record_builtin(builtin.recipe.name(), arguments.values(), arguments.attributes());
            });
          }};
}

Value record_builtin(std::string_view name, const Values& operands, Attributes attributes) {
  const Builtin& builtin = *builtin_named(name);
  require_count(name, operands, std::ranges::count(builtin.operands, false, &Builtin::Input::optional),
                builtin.operands.size());
  for (const Value& operand : operands) Recorder::require_same(operands[0], operand);
  const bool elementwise = builtin.form == Form::elementwise;
  return atomically(operands[0], [&] {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      require_domain(name, operands[i], builtin.operands[i].domain);
      if (elementwise || is_floating(operands[i].dtype())) require_same_dtype(name, operands[0], operands[i]);
    }
    for (Attribute& attribute : attributes) normalise(name, attribute, operands[0].shape());
    const bool as_jax = builtin.jax_recipe && operands[0].conventions().kinks == Kinks::jax;
    const Recipe& recipe = as_jax ? *builtin.jax_recipe : builtin.recipe;
    return recipe(elementwise ? idioms::broadcast_together(name, operands) : operands, attributes);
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
    record_builtin(parts.name, operands, parts.attributes);
  } catch (const Error&) {
    return false;  // the built-in takes other operands or attributes
  }
  // The first node that it records is the composite, unless the operands had to be broadcast.
  const Composite* recorded = scratch.graph().node(operands.size()).operation->composite();
  return recorded != nullptr && has_same_steps(*recorded, composite);
}

}  // namespace halfulp
