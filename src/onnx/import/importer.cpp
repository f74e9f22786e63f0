#include "onnx/import/importer.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <halfulp/graph.hpp>
#include <halfulp/limits.hpp>

#include "engine/evaluator.hpp"
#include "onnx/import/operators.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {

const Item& Scope::find(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto item = scope->items.find(name); item != scope->items.end()) return item->second;
  }
  throw FileError(fmt::format("nothing defines the tensor {}; export the model again", in_quotes(name)));
}

Importer::Importer(const ModelData& model, const std::map<std::string, TensorType>& types,
                   const NamedTensors& given, const std::set<std::string>& baked,
                   const Conventions& conventions)
    : model_(model), given_(given), tape_(conventions) {
  Scope scope{model.opset};
  for (const Declaration& input : model.graph.inputs) {
    const auto type = types.find(input.name);
    if (type == types.end()) continue;
    const auto& [dtype, shape] = type->second;
    if (!baked.contains(input.name)) {
      scope.items[input.name] = tape_.input(input.name, shape, dtype);
    } else if (is_floating(dtype)) {
      scope.items[input.name] = tape_.input(input.name, given.at(input.name));
    } else {
      const Value value = constant(given.at(input.name));
      tape_.name(value, input.name);
      scope.items[input.name] = value;
    }
  }
  for (const NodeData& node : model.graph.nodes) main_names_.insert(node.outputs.begin(), node.outputs.end());
  record_nodes(model.graph, scope);

  std::set<std::string_view> listed;
  for (const Declaration& output : model.graph.outputs) {
    const Value* value = std::get_if<Value>(&scope.find(output.name));
    if (value == nullptr) {
      throw UnsupportedError(fmt::format(
          "the output {} is not a tensor; export a model whose outputs all are", in_quotes(output.name)));
    }
    if (listed.insert(output.name).second) tape_.output(*value, output.name);
  }
}

bool Importer::is_free(const std::string& name, const Scope& scope) const {
  return scope.depth == 0 || (!main_names_.contains(name) && !tape_.graph().names().contains(name));
}

Value Importer::initializer(const NamedTensor& stored, const Scope& scope) {
  const std::string name = scope.prefix + stored.name;
  const bool named = is_free(name, scope);
  if (named && !scope.repeated && is_floating(stored.tensor.dtype()))
    return tape_.parameter(name, stored.tensor);
  Value value = constant(stored.tensor);
  if (named) tape_.name(value, name);
  return value;
}

void Importer::record_nodes(const GraphData& graph, Scope& scope) {
  for (const NamedTensor& stored : graph.initializers) {
    if (!scope.items.contains(stored.name)) scope.items[stored.name] = initializer(stored, scope);
  }
  for (const NodeData& node : graph.nodes) {
    const std::string label = scope.prefix + (node.label().empty() ? node.op_type : node.label());
    const Tape::Scope labelled = tape_.label(label, node.op_type);
    try {
      record_node(node, scope);
    } catch (Error& error) {
      error.name_node(label);
      throw;
    }
  }
}

void Importer::record_node(const NodeData& node, Scope& scope) {
  const Graph& graph = tape_.graph();
  const NodeId first = graph.size();
  const auto function = model_.functions.find(node.op_type);
  Items results = function != model_.functions.end() ? call_function(function->second, node, scope)
                                                     : lower(Site(*this, node, scope));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) {
      throw FileError(fmt::format("{} has no output number {} here; export the model again",
                                  printable(node.op_type), i + 1));
    }
    const std::string name = scope.prefix + node.outputs[i];
    if (Value* value = std::get_if<Value>(&results[i]); value != nullptr && is_free(name, scope)) {
      // Each tensor gets a node of its own, so that a wrong one can be blamed on the node that made it.
      const NodeId id = graph.id_of(*value);
      if (id < first || !graph.name_of(id).empty()) {
        *value = apply_primitive(primitive::Reshape{value->shape()}, {*value});
      }
      tape_.name(*value, name);
    }
    scope.items[node.outputs[i]] = std::move(results[i]);
  }
}

Items Importer::call_function(const FunctionData& function, const NodeData& node, const Scope& caller) {
  const Site site(*this, node, caller);
  AttributeMap attributes = function.defaults;
  for (const auto& [name, unresolved] : node.attributes) {
    if (const AttributeValue* value = site.attribute(name)) attributes[name] = *value;
  }
  Items arguments = site.items();
  if (arguments.size() < function.body.inputs.size()) arguments.resize(function.body.inputs.size());
  const std::string prefix = caller.prefix + node.label() + "/";
  return call(function.body,
              {function.opset, nullptr, &attributes, prefix, caller.depth + 1, caller.repeated}, arguments);
}

Items Importer::call(const GraphData& graph, Scope scope, const Items& arguments) {
  if (scope.depth > limits().nesting) {
    throw LimitError(fmt::format("functions and subgraphs nest past the limit of {}", limits().nesting));
  }
  if (scope.repeated) unrolled_ += 1 + std::ssize(graph.nodes);
  if (const int64_t most = std::min(unroll_limit, limits().nodes); unrolled_ > most) {
    throw LimitError(fmt::format("the loops unroll to more than {} nodes; run fewer iterations", most));
  }
  if (arguments.size() != graph.inputs.size()) {
    throw FileError(fmt::format("a body of {} inputs is given {}; export the model again",
                                graph.inputs.size(), arguments.size()));
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) scope.items[graph.inputs[i].name] = arguments[i];
  record_nodes(graph, scope);
  Items results;
  for (const Declaration& output : graph.outputs) results.push_back(scope.find(output.name));
  return results;
}

Tensor Importer::leaf_value(NodeId id) {
  const Node& node = tape_.graph().node(id);
  if (node.value) return *node.value;
  const std::string name(tape_.graph().name_of(id));
  const auto given = given_.find(name);
  if (given == given_.end()) {
    throw UsageError(
        fmt::format("the values of input {} decide a shape or a branch; give that input", in_quotes(name)));
  }
  consulted_.insert(name);
  return given->second;
}

Tensor Importer::value_of(const Value& value) {
  const Graph& graph = tape_.graph();
  const Evaluator evaluate;
  std::vector<NodeId> pending{graph.id_of(value)};
  while (!pending.empty()) {
    const NodeId id = pending.back();
    const Node& node = graph.node(id);
    if (computed_.contains(id)) {
      pending.pop_back();
    } else if (element_count(node.type.shape) == 0) {
      computed_.emplace(id, Tensor::filled(node.type, 0));
    } else if (node.kind != Node::Kind::operation) {
      computed_.emplace(id, leaf_value(id));
    } else {
      std::vector<Tensor> operands;
      for (const NodeId operand : node.operands) {
        const auto found = computed_.find(operand);
        found == computed_.end() ? pending.push_back(operand) : operands.push_back(found->second);
      }
      if (operands.size() < node.operands.size()) continue;
      try {
        computed_.emplace(id, evaluate(*node.operation, operands, node.type));
      } catch (Error& error) {
        error.name_node(graph.describe(id));
        throw;
      }
    }
  }
  return computed_.at(graph.id_of(value));
}

}  // namespace halfulp::onnx
