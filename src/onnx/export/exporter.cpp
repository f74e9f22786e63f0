#include <algorithm>
#include <deque>

#include <fmt/format.h>

#include "engine/evaluator.hpp"
#include "onnx/export/expansions.hpp"
#include "onnx/export/spellings.hpp"
#include "onnx/format/own_functions.hpp"
#include "ops/mixed.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/views.hpp"

namespace halfulp::onnx {
namespace {

/// A tensor of the model that is being written.
struct Wire {
  std::string name;
  TensorType type;
  /// Of an empty one: the wires with elements to which it would pass a cotangent.
  std::map<std::string, TensorType> sources;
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

/// Where the nodes recorded under `no_grad` end: at those of them that are named, or that another node reads.
std::vector<bool> ends_of_no_grad(const Graph& graph) {
  std::vector<bool> ends(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    ends[id] = node.detached && node.operation && !graph.name_of(id).empty();
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const Node& operand = graph.node(node.operands[i]);
      if (operand.detached && operand.operation && graph.passes_cotangent(id, i))
        ends[node.operands[i]] = true;
    }
  }
  return ends;
}

/// A closed-form rule that is still to be written.
struct PendingRule {
  std::string recipe;  ///< its function
  std::size_t operand;
  std::optional<Network> body;  ///< empty if it is lost
  int order;
};

class Exporter {
 public:
  Exporter(const Network& network, const Parameters& parameters)
      : graph_(network.graph()), stops_(ends_of_no_grad(graph_)) {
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
    // Writing a rule may add the rules of the composites in it.
    for (std::size_t i = 0; i < rules_.size(); ++i) write_rule(rules_[i]);  // NOLINT(modernize-loop-convert)
    model_.conventions = graph_.conventions();
  }

  const ModelData& model() const { return model_; }

 private:
  /// Raises the opset to the first that has the dtype. The operators that are written mean the same there.
  void admit(DType dtype) {
    const std::int64_t first = dtype == f4e2m1              ? 23
                               : dtype == e8m0              ? 24
                               : dtype == i2 || dtype == u2 ? 25
                                                            : 0;
    model_.opset = std::max(model_.opset, first);
  }

  Wire write_node(NodeId id, const std::vector<std::optional<Wire>>& wires, const Parameters& parameters) {
    const Node& node = graph_.node(id);
    const std::string name(graph_.name_of(id));
    admit(node.type.dtype);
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
    Wire wire = write_connected(graph_, id, operands, nullptr);
    if (stops_[id]) wire = stopped(wire);
    if (name.empty()) return wire;
    if (nodes.size() == first || nodes.back().outputs.back() != wire.name)
      append({"Identity", {wire.name}, {name}});
    nodes.back().outputs.back() = name;
    return {name, node.type, wire.sources};
  }

  /// Empty tensors are written as constants. The zero cotangent that would pass through one still matters,
  /// since it makes a NaN of an infinite slope. So the next result that has elements gets a branch to its
  /// sources, which is never taken.
  Wire write_connected(const Graph& graph, NodeId id, const Wires& operands, const Expanding* within) {
    Wire wire = write(graph.node(id), operands, within);
    const TensorType type = wire.type;
    const bool is_empty = element_count(type.shape) == 0;
    std::map<std::string, TensorType> sources;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!graph.passes_cotangent(id, i)) continue;
      sources.insert(operands[i].sources.begin(), operands[i].sources.end());
      if (is_empty && element_count(operands[i].type.shape) > 0)
        sources.emplace(operands[i].name, operands[i].type);
    }
    if (is_empty) return {wire.name, type, sources};
    for (const auto& [name, source_type] : sources) {
      Tape scratch;
      const Value y = scratch.input("y", type.shape, type.dtype);
      const Value source = scratch.input("source", source_type.shape, source_type.dtype);
      const Value first = reshape(slice(reshape(source, {source.size()}), 0, 0, 1), {});
      const Value linked = where(scratch.constant(Tensor::scalar(0, boolean)), cast(first, type.dtype), y);
      wire = write_graph(scratch.graph(), linked, {wire, {name, source_type}}, nullptr);
    }
    return wire;
  }

  /// A constant or an operation.
  Wire write(const Node& node, const Wires& operands, const Expanding* within) {
    admit(node.type.dtype);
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
    if (node.operation->composite() != nullptr) return write_composite(node.operation, operands);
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
      const auto body = [&](const Wires& wires) {
        return write_graph(scratch.graph(), *expanded, wires, &expanding);
      };
      const DType dtype = operands[0].type.dtype;
      // A convolution with a bias is first split, so that a runtime sees its own operator.
      const std::string tag = operands.size() < 3 ? tag_of(primitive) : "";
      if (tag.empty() || !is_floating(dtype) || runs_wider(primitive, dtype)) return body(operands);
      std::string& function = functions_[tag + to_string(operands[0].type) + to_string(operands.back().type)];
      if (function.empty()) {
        function = own_function(tag, functions_.size());
        define(function, expanding.operands, body);
      }
      return write_spelling(plain_spelling(function, operands.size()), operands, result);
    }
    return write_spelling(spelling_of(primitive, expanding.operands, result), operands, result);
  }

  Wire write_composite(const std::shared_ptr<const Operation>& operation, Wires operands) {
    const Composite& composite = *operation->composite();
    auto native = natives_.find(&composite);
    if (native == natives_.end()) native = natives_.emplace(&composite, spelling_of(operation)).first;
    if (native->second) return write_spelling(*native->second, operands, composite.type());
    const std::vector<bool> reached = Composite::reached_inputs(composite.parts().recipe);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (reached[i] && !composite.has_cotangent(i)) operands[i] = stopped(operands[i]);
    }
    const auto in_f64 = [&, function = function_of(composite)](Wires wires) {
      for (Wire& wire : wires) wire = converted(wire, widened(wire.type).dtype);
      const Wire wide =
          write_spelling(plain_spelling(function, wires.size()), wires, widened(composite.type()));
      return converted(wide, composite.type().dtype);
    };
    const std::vector<TensorType> types = types_of(operands);
    const auto is_wide = [](const TensorType& type) { return type == widened(type); };
    if (std::ranges::all_of(types, is_wide) && is_wide(composite.type())) return in_f64(operands);
    std::string& rounded = functions_[std::string(rounded_tag) + identity_of(composite)];
    if (rounded.empty()) {
      const bool is_mixed = result_dtype_in(composite.parts().attributes).has_value();
      rounded = own_function(is_mixed ? mixed_tag : rounded_tag, functions_.size());
      define(rounded, types, in_f64);
    }
    return write_spelling(plain_spelling(rounded, operands.size()), operands, composite.type());
  }

  /// The function that a composite's recipe is written as. Its rules follow later.
  const std::string& function_of(const Composite& composite) {
    // Some rules make new operations at every order.
    constexpr int highest_order = 4;
    const Composite::Parts& parts = composite.parts();
    const auto [place, is_new] = functions_.try_emplace(identity_of(composite));
    std::string& function = place->second;
    if (!is_new) return function;
    function = own_function(std::string(recipe_tag) + parts.name, functions_.size());
    for (std::size_t i = 0; parts.rule && is_floating(composite.type().dtype) && i < parts.operands.size();
         ++i) {
      if (!composite.has_cotangent(i) || !is_floating(parts.operands[i].dtype)) continue;
      std::optional<Network> rule;
      try {
        rule = parts.rule(i);
        if (!rule) continue;
      } catch (const LimitError&) {
        throw;
      } catch (const Error&) {
        rule.reset();  // it fails again when a gradient needs it
      }
      rules_.push_back({function, i, order_ < highest_order ? rule : std::nullopt, order_ + 1});
    }
    define(function, parts.recipe);
    return function;
  }

  void write_rule(const PendingRule& rule) {
    order_ = rule.order;
    if (rule.body) return define(rule_function(rule.recipe, rule.operand), *rule.body);
    define(lost_rule_function(rule.recipe, rule.operand), {{f64, {}}},
           [](const Wires& wires) { return wires[0]; });
  }

  void define(const std::string& function, const Network& body) {
    std::vector<TensorType> types;
    for (const NodeId input : body.graph().inputs()) types.push_back(body.graph().node(input).type);
    define(function, types, [&](const Wires& wires) { return write_body(body, wires); });
  }

  void define(const std::string& function, const std::vector<TensorType>& types,
              const std::function<Wire(const Wires&)>& write_nodes) {
    std::vector<NodeData> outer_nodes = std::exchange(model_.graph.nodes, {});
    std::string outer_stem = std::exchange(stem_, "t");
    GraphData body;
    Wires inputs;
    for (const TensorType& type : types) {
      inputs.push_back({fmt::format("x{}", inputs.size()), type});
      body.inputs.push_back({inputs.back().name});
    }
    const Wire result = write_nodes(inputs);
    body.outputs.push_back({append({"Identity", {result.name}, {"y"}})});
    body.nodes = std::exchange(model_.graph.nodes, std::move(outer_nodes));
    stem_ = std::move(outer_stem);
    model_.functions->emplace(function, FunctionData{std::move(body)});
  }

  Wire write_body(const Network& body, const Wires& inputs) {
    return write_graph(body.graph(), body.outputs()[0], inputs, nullptr);
  }

  Wire stopped(const Wire& wire) {
    const bool has_gradient = is_floating(wire.type.dtype) && element_count(wire.type.shape) > 0;
    return has_gradient ? write_primitive(primitive::StopGradient{}, {wire}, wire.type)
                        : Wire{wire.name, wire.type};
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
      wires[id] = write_connected(graph, id, operands, within);
      if (graph.node(id).detached) wires[id] = stopped(*wires[id]);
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
  std::vector<bool> stops_;
  ModelData model_{.opset = export_opset};
  std::map<const Composite*, std::optional<Spelling>> natives_;
  std::map<std::string, std::string> functions_;  ///< by the identity of an operation
  std::deque<PendingRule> rules_;  ///< also keeps their composites, and so those identities, alive
  int order_ = 0;                  ///< of the derivative that is being written
  std::string stem_;               ///< of the names of helper tensors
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
