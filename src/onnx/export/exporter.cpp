#include <algorithm>

#include <fmt/core.h>

#include "engine/evaluator.hpp"
#include "onnx/export/expansions.hpp"
#include "onnx/export/spellings.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/views.hpp"

namespace halfulp::onnx {
namespace {

/// A tensor of the model that is being written.
struct Wire {
  std::string name;
  TensorType type;
};
using Wires = std::vector<Wire>;

std::vector<TensorType> types_of(const Wires& wires) {
  std::vector<TensorType> types;
  for (const Wire& wire : wires) types.push_back(wire.type);
  return types;
}

/// The primitive whose expansion is being written, and its operands' types.
struct Expanding {
  const Primitive& primitive;
  std::vector<TensorType> operands;
};

class Exporter {
 public:
  Exporter(const Network& network, const Parameters& parameters) : graph_(network.graph()) {
    std::vector<NodeId> named;
    for (const auto& [name, id] : graph_.names()) named.push_back(id);
    const std::vector<bool> needed = graph_.needed_for(named);
    std::vector<std::optional<Wire>> wires(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (needed[id]) wires[id] = write_node(id, wires, parameters);
    }
    for (const auto& [name, id] : graph_.names()) {
      if (name != wires[id]->name) append({"Identity", {wires[id]->name}, {name}});
    }
    for (const std::string& name : graph_.outputs()) {
      const TensorType& type = wires[graph_.named(name)]->type;
      model_.graph.outputs.push_back({name, type.dtype, type.shape});
    }
    for (NodeData& node : model_.graph.nodes) node.name = node.outputs.back();
  }

  const ModelData& model() const { return model_; }

 private:
  Wire write_node(NodeId id, const std::vector<std::optional<Wire>>& wires, const Parameters& parameters) {
    const Node& node = graph_.node(id);
    const std::string name(graph_.name_of(id));
    if (node.kind == Node::Kind::input)
      model_.graph.inputs.push_back({name, node.type.dtype, node.type.shape});
    if (node.kind == Node::Kind::input || node.kind == Node::Kind::parameter) {
      const bool is_input = node.kind == Node::Kind::input;
      if (!is_input || node.value) {
        model_.graph.initializers.push_back(
            {name, is_input ? *node.value : parameters.of(graph_.symbol(id))});
      }
      return {name, node.type};
    }
    stem_ = !name.empty() ? name : node.label ? node.label->name : "";
    std::vector<NodeData>& nodes = model_.graph.nodes;
    const std::size_t first = nodes.size();
    Wires operands;
    for (const NodeId operand : node.operands) operands.push_back(*wires[operand]);
    Wire wire = write(node, operands, nullptr);
    if (name.empty()) return wire;
    if (nodes.size() == first || nodes.back().outputs.back() != wire.name)
      append({"Identity", {wire.name}, {name}});
    nodes.back().outputs.back() = name;
    return {name, node.type};
  }

  /// A constant or an operation.
  Wire write(const Node& node, const Wires& operands, const Expanding* within) {
    if (node.value) return write_constant(*node.value);
    const auto is_empty = [](const TensorType& type) { return element_count(type.shape) == 0; };
    // Runtimes disagree about empty tensors.
    if (is_empty(node.type)) return literal(Tensor::filled(node.type, 0));
    const std::vector<TensorType> types = types_of(operands);
    if (std::all_of(types.begin(), types.end(), is_empty)) {
      std::vector<Tensor> nothing;
      nothing.reserve(types.size());
      for (const TensorType& type : types) nothing.push_back(Tensor::filled(type, 0));
      return write_constant(Evaluator()(*node.operation, nothing, node.type));
    }
    if (const Composite* composite = node.operation->composite())
      return write_composite(*composite, operands);
    const Primitive& primitive = *node.operation->primitive();
    if (within != nullptr && within->primitive == primitive && within->operands == types) {
      return write_spelling(spelling_of(primitive, types, node.type), operands, node.type);
    }
    return write_primitive(primitive, operands, node.type);
  }

  Wire write_primitive(const Primitive& primitive, const Wires& operands, const TensorType& result) {
    Tape scratch;
    Values inputs;
    for (const Wire& operand : operands) {
      inputs.push_back(scratch.input(std::to_string(inputs.size()), operand.type.shape, operand.type.dtype));
    }
    const Expanding expanding{primitive, types_of(operands)};
    if (const std::optional<Value> expanded = expansion(primitive, inputs)) {
      return write_graph(scratch.graph(), *expanded, operands, &expanding);
    }
    return write_spelling(spelling_of(primitive, expanding.operands, result), operands, result);
  }

  Wire write_composite(const Composite& composite, Wires operands) {
    auto native = natives_.find(&composite);
    if (native == natives_.end()) native = natives_.emplace(&composite, spelling_of(composite)).first;
    if (native->second) return write_spelling(*native->second, operands, composite.type());
    for (Wire& operand : operands) operand = converted(operand, widened(operand.type).dtype);
    const Network& recipe = composite.parts().recipe;
    return converted(write_graph(recipe.graph(), recipe.outputs()[0], operands, nullptr),
                     composite.type().dtype);
  }

  /// What `result` needs of a recipe or an expansion.
  Wire write_graph(const Graph& graph, Symbol result, const Wires& inputs, const Expanding* within) {
    const NodeId root = graph.id_of(result);
    const std::vector<bool> needed = graph.needed_for({&root, 1});
    std::vector<std::optional<Wire>> wires(graph.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) wires[graph.inputs()[i]] = inputs[i];
    for (NodeId id = 0; id <= root; ++id) {
      if (!needed[id] || wires[id]) continue;
      Wires operands;
      for (const NodeId operand : graph.node(id).operands) operands.push_back(*wires[operand]);
      wires[id] = write(graph.node(id), operands, within);
    }
    return *wires[root];
  }

  Wire converted(const Wire& wire, DType dtype) {
    return write_primitive(primitive::Cast{dtype}, {wire}, {dtype, wire.type.shape});
  }

  Wire write_constant(const Tensor& tensor) {
    const Tensor core = tensor.size() == 0 ? tensor : unrepeated(tensor);
    if (core.shape() == tensor.shape()) return literal(tensor);
    return write_primitive(primitive::Broadcast{tensor.shape()}, {literal(core)}, tensor.type());
  }

  /// A Constant node, since a floating-point initializer would be read back as a parameter.
  Wire literal(const Tensor& tensor) {
    return {append({"Constant", {}, {fresh_name()}, {{"value", tensor}}}), tensor.type()};
  }

  Wire write_spelling(const Spelling& spelling, const Wires& operands, const TensorType& result) {
    NodeData node{spelling.op_type, {}, {}, spelling.attributes};
    for (const auto& input : spelling.inputs) {
      const auto* constant = std::get_if<Tensor>(&input);
      node.inputs.push_back(constant != nullptr ? literal(*constant).name
                                                : operands[std::get<std::size_t>(input)].name);
    }
    while (node.outputs.size() <= spelling.output) node.outputs.push_back(fresh_name());
    return {append(std::move(node)), result};
  }

  const std::string& append(NodeData node) {
    return model_.graph.nodes.emplace_back(std::move(node)).outputs.back();
  }

  std::string fresh_name() {
    std::string name;
    do {
      name = fmt::format("{}/{}", stem_, count_++);
    } while (graph_.names().contains(name));
    return name;
  }

  const Graph& graph_;
  ModelData model_{.opset = export_opset};
  std::map<const Composite*, std::optional<Spelling>> natives_;
  std::string stem_;  ///< of the names of helper tensors
  std::int64_t count_ = 0;
};

}  // namespace

std::string export_model(const Network& network, const std::optional<Parameters>& parameters) {
  const DefaultFloatEnvironment environment;
  if (network.graph().outputs().empty()) {
    throw UsageError("an ONNX model needs an output; list one with Tape::output before sealing");
  }
  if (parameters) parameters->require_covering(network.graph());
  return write_model(Exporter(network, parameters ? *parameters : network.parameters()).model());
}

}  // namespace halfulp::onnx
