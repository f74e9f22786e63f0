#include "onnx/format/own_functions.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "onnx/import/operators.hpp"
#include "ops/composite.hpp"
#include "ops/mixed.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

/// Records the body of a function beside `arguments`.
Value inlined(const std::shared_ptr<Functions>& functions, const std::string& name, const Values& arguments) {
  const FunctionData& function = functions->at(name);
  if (function.body.inputs.size() != arguments.size() || function.body.outputs.size() != 1) {
    throw FileError(
        fmt::format("the function {} does not fit its operands; export the model again", in_quotes(name)));
  }
  const ModelData model{.graph = function.body, .opset = function.opset, .functions = functions};
  require_supported(model);
  std::map<std::string, TensorType> types;
  for (std::size_t i = 0; i < arguments.size(); ++i)
    types.emplace(model.graph.inputs[i].name, arguments[i].type());
  return Composite::replay(Importer(model, types, {}, {}, arguments[0].conventions()).seal(), arguments);
}

Rule stored_rule(const std::shared_ptr<Functions>& functions, const std::string& recipe,
                 std::size_t operand) {
  if (functions->contains(lost_rule_function(recipe, operand))) {
    return [recipe](const Call& /*call*/, const Value& /*cotangent*/) -> Value {
      throw UnsupportedError(fmt::format(
          "the exported rules end at {}; record this derivative before exporting", in_quotes(recipe)));
    };
  }
  const std::string name = rule_function(recipe, operand);
  if (!functions->contains(name)) return {};
  return [functions, name](const Call& call, const Value& cotangent) {
    Values arguments = call.operands();
    arguments.insert(arguments.begin(), cotangent);
    return inlined(functions, name, arguments);
  };
}

const std::string& recipe_called_by(const Functions& functions, const std::string& rounded) {
  for (const NodeData& node : functions.at(rounded).body.nodes) {
    if (tag_of(node.op_type).starts_with(recipe_tag) && functions.contains(node.op_type)) return node.op_type;
  }
  throw FileError(fmt::format("the function {} calls no recipe; export the model again", in_quotes(rounded)));
}

/// That of the last cast. The operands are cast to f64.
Attributes own_result_dtype(const FunctionData& rounded) {
  DType dtype = f64;
  for (const NodeData& node : rounded.body.nodes) {
    const auto to = node.attributes.find("to");
    const auto* code = to == node.attributes.end() ? nullptr : std::get_if<int64_t>(&to->second);
    if (code != nullptr) dtype = dtype_of_code(*code);
  }
  return {result_dtype(dtype)};
}

}  // namespace

std::optional<Value> Importer::call_own_function(const Site& site) {
  if (tag_of(site.op_type()).empty()) return std::nullopt;
  const bool is_mixed = tag_of(site.op_type()) == mixed_tag;
  const bool is_rounded = is_mixed || tag_of(site.op_type()) == rounded_tag;
  const std::string& name = is_rounded ? recipe_called_by(*model_.functions, site.op_type()) : site.op_type();
  const std::string_view tag = tag_of(name);
  const Values operands = site.tensors();
  if (!tag.starts_with(recipe_tag)) {
    const std::optional<Primitive> primitive = primitive_tagged(tag);
    return primitive ? std::optional(apply_primitive(*primitive, operands)) : std::nullopt;
  }
  const auto is_wide = [](const Value& x) { return x.type() == widened(x.type()); };
  site.require(is_rounded || std::ranges::all_of(operands, is_wide), "its floats must be f64");
  if (!recipes_.contains(name)) {
    std::vector<Rule> rules;
    rules.reserve(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) rules.push_back(stored_rule(model_.functions, name, i));
    const auto forward = [functions = model_.functions, name](const Call& call) {
      return inlined(functions, name, call.operands());
    };
    recipes_.emplace(name, Recipe(std::string(tag.substr(recipe_tag.size())), forward, std::move(rules)));
  }
  return recipes_.at(name)(operands,
                           is_mixed ? own_result_dtype(model_.functions->at(site.op_type())) : Attributes());
}

}  // namespace halfulp::onnx
