#include "onnx/import/importer.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <halfulp/graph.hpp>
#include <halfulp/limits.hpp>

#include "onnx/import/operators.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {

namespace {

Tensor replacement(const NamedTensor& stored, const Tensor& given) {
  if (given.shape() != stored.tensor.shape()) {
    throw ShapeError(fmt::format("{} is {}, but was given {}", in_quotes(stored.name),
                                 to_string(stored.tensor.type()), to_string(given.type())));
  }
  const DType dtype = stored.tensor.dtype();
  return given.dtype() == dtype ? given : Tensor::of(given.shape(), given.values(), dtype);
}

}  // namespace

Sequence Sequence::appended(const Value& tensor) const {
  Sequence longer = size_ == tensors_->size() ? *this : Sequence(tensors());
  longer.tensors_->push_back(tensor);
  ++longer.size_;
  return longer;
}

const Item& Scope::find(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto item = scope->items.find(name); item != scope->items.end()) return item->second;
  }
  throw FileError(fmt::format("nothing defines the tensor {}; export the model again", in_quotes(name)));
}

Importer::Importer(const ModelData& model, const std::map<std::string, TensorType>& types,
                   const NamedTensors& given, const std::set<std::string>& baked,
                   const Conventions& conventions, NamedTensors replaced)
    : model_(model), replaced_(std::move(replaced)), tape_(conventions), known_(tape_, given) {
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
  for (const Declaration& output : model.graph.outputs) output_names_.insert(output.name);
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
  if (!is_free(name, scope)) return constant(stored.tensor);
  const auto other = replaced_.find(name);
  const Tensor tensor = other == replaced_.end() ? stored.tensor : replacement(stored, other->second);
  const bool trainable = !scope.repeated && is_floating(tensor.dtype()) && !is_storage_only(tensor.dtype()) &&
                         !model_.settings.contains(stored.name);
  initializers_.emplace(name, trainable);
  if (trainable) return tape_.parameter(name, tensor);
  Value value = constant(tensor);
  tape_.name(value, name);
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
  const std::size_t earlier_tests = known_.test_count();
  const auto function = model_.functions->find(node.op_type);
  Items results = function != model_.functions->end() ? call_function(function->second, node, scope)
                                                      : lower(node.op_type, Site(*this, node, scope));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) {
      throw FileError(fmt::format("{} has no output number {} here; export the model again",
                                  printable(node.op_type), i + 1));
    }
    const std::string name = scope.prefix + node.outputs[i];
    Value* value = std::get_if<Value>(&results[i]);
    // A decision also reaches the outputs through shapes alone.
    const bool is_output = scope.depth == 0 && output_names_.contains(name);
    if (value != nullptr && (is_output || known_.test_count() > earlier_tests))
      *value = known_.guarded(*value);
    if (value != nullptr && is_free(name, scope)) {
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
  if (const std::optional<Value> own = call_own_function(site)) return {*own};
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

}  // namespace halfulp::onnx
