#include "engine/attention_form.hpp"

#include <algorithm>
#include <array>

#include <halfulp/recipe.hpp>

#include "ops/builtin.hpp"
#include "ops/composite.hpp"

namespace halfulp {
namespace {

using AttentionForm = kernels::attention::Form;
using kernels::attention::Output;

constexpr std::string_view operation = "attention";
constexpr std::array gradients{Output::query_gradient, Output::key_gradient, Output::value_gradient};

/// A user's recipe, or a file's, may have the name. So the built-in is recorded again, and the steps
/// compared.
std::optional<AttentionForm> recognise(const Composite& composite) {
  const Composite::Parts& parts = composite.parts();
  const std::optional<Composite::RuleOf>& rule = parts.rule_of;
  const std::vector<TensorType>& types = rule ? rule->operands : parts.operands;
  const Call call({}, rule ? rule->attributes : parts.attributes);
  const DType dtype = composite.type().dtype;
  const auto fits = [&](const TensorType& type) { return type.dtype == dtype || type.dtype == boolean; };
  if (!is_floating(dtype) || dtype == f64 || !std::ranges::all_of(types, fits) ||
      !std::ranges::all_of(parts.operands, fits) || (rule && rule->operand >= gradients.size()) ||
      call.real("softcap") > 0) {
    return std::nullopt;
  }

  Tape scratch(parts.recipe.graph().conventions());
  const Graph& graph = scratch.graph();
  Values operands;
  for (const TensorType& type : types)
    operands.push_back(scratch.input(std::to_string(operands.size()), type.shape, type.dtype));
  Value result = record_builtin(operation, operands, call.attributes());
  // The rule for v does not read it, so the kernel could not see that its batch broadcasts.
  const Shape &keys = types[1].shape, &values = types[2].shape;
  if (!std::equal(keys.begin(), keys.end() - 1, values.begin(), values.end() - 1)) return std::nullopt;
  const Value cotangent = scratch.input("cotangent", result.shape(), dtype);
  if (rule) result = pullback(result, rule->operand, cotangent);
  const Node& node = graph.node(graph.id_of(result));
  const Composite* builtin = node.operation->composite();
  if (builtin == nullptr || builtin->parts().operands != parts.operands ||
      !has_same_steps(*builtin, composite))
    return std::nullopt;

  const auto position_of = [&](const Value& operand) -> std::optional<std::size_t> {
    const auto found = std::ranges::find(node.operands, graph.id_of(operand));
    return found == node.operands.end() ? std::nullopt : std::optional(found - node.operands.begin());
  };
  const std::int64_t window = call.integer("window");
  return AttentionForm{.output = rule ? gradients[rule->operand] : Output::values,
                       .settings = {call.real("scale"), call.integer("inverse_root") != 0,
                                    call.integer("causal") != 0 || window > 0, window},
                       .q = position_of(operands[0]),
                       .k = position_of(operands[1]),
                       .v = position_of(operands[2]),
                       .mask = operands.size() > 3 ? position_of(operands[3]) : std::nullopt,
                       .cotangent = position_of(cotangent)};
}

}  // namespace

const AttentionForm* attention_form(const Composite& composite) {
  const Composite::Parts& parts = composite.parts();
  if ((parts.rule_of ? parts.rule_of->name : parts.name) != operation) return nullptr;
  std::call_once(composite.recognise_once, [&] {
    try {
      if (const std::optional<AttentionForm> form = recognise(composite))
        composite.recognised = std::make_shared<const AttentionForm>(*form);
    } catch (const Error&) {
      composite.recognised = nullptr;  // the built-in takes other operands or attributes
    }
  });
  return static_cast<const AttentionForm*>(composite.recognised.get());
}

}  // namespace halfulp
