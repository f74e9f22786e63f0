#include "fuzz/case.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include <halfulp/io.hpp>
#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "io/file.hpp"
#include "tensor/text.hpp"

namespace halfulp::fuzzing {
namespace {

Value new_input(Tape& tape, Tensor value) {
  return tape.input(fmt::format("x{}", tape.graph().inputs().size()), std::move(value));
}

/// The ancestors of `target`, once `edit` has given some nodes other values.
Case edited(const Case& original, NodeId target, const std::function<void(Tape&, Copier&)>& edit) {
  Tape tape(original.graph().conventions());
  Copier copier(original.graph(), tape);
  edit(tape, copier);
  tape.output(copier.copy_ancestry(target), "y");
  return {std::move(tape).seal(), original.seed};
}

/// A leaf with the value of a node: an input, or a constant if the node is computed from no input.
Value leaf_for(NodeId id, const Run& run, Tape& tape) {
  const Graph& graph = run.network().graph();
  const std::vector<bool> needed = graph.needed_for({&id, 1});
  const bool varies = std::ranges::any_of(graph.inputs(), [&](NodeId input) { return needed[input]; });
  const Tensor& value = run.of(graph.symbol(id));
  return varies ? new_input(tape, value) : tape.constant(value);
}

/// Each element to two significant bits, which reads better in a report.
Tensor coarse(const Tensor& tensor) {
  std::vector<double> values = tensor.values();
  for (double& value : values) {
    int exponent = 0;
    const double significand = std::frexp(value, &exponent);
    if (std::isfinite(value)) value = std::ldexp(std::trunc(4 * significand), exponent - 2);
  }
  return Tensor::of(tensor.shape(), values, tensor.dtype());
}

}  // namespace

Tensor Case::cotangent() const {
  const TensorType& type = graph().node(target()).type;
  return Random(seed, 0).weights({has_gradient(type.dtype) ? type.dtype : f32, type.shape});
}

std::vector<NodeId> Case::variables() const {
  std::vector<NodeId> ids = graph().inputs();
  std::erase_if(ids, [&](NodeId id) { return !has_gradient(graph().node(id).type.dtype); });
  return ids;
}

Run Case::forward(const Execution& execution) const {
  return network.forward(network.parameters(), {}, Exact{}, execution);
}

std::vector<std::string> Case::operations() const {
  std::vector<std::string> names;
  for (NodeId id = 0; id < graph().size(); ++id) {
    if (const auto& operation = graph().node(id).operation) names.emplace_back(operation->name());
  }
  return names;
}

std::string Case::listing() const {
  const auto name = [&](NodeId id) {
    return graph().name_of(id).empty() ? fmt::format("t{}", id) : std::string(graph().name_of(id));
  };
  std::string text;
  for (NodeId id = 0; id < graph().size(); ++id) {
    const Node& node = graph().node(id);
    if (!node.operation) {
      text += fmt::format("{} = {}\n", name(id), to_string(*node.value));
      continue;
    }
    std::string operands;
    for (const NodeId operand : node.operands) operands += (operands.empty() ? "" : ", ") + name(operand);
    text += fmt::format("{} = {}({}): {}\n", name(id), printable(node.operation->name()), operands,
                        to_string(node.type));
  }
  return text;
}

const Value& Copier::copy(NodeId id) {
  const Node& node = graph_.node(id);
  if (node.operation) return values_[id].emplace(Recorder::apply(node.operation, of(node.operands)));
  return values_[id].emplace(node.kind == Node::Kind::input ? new_input(tape_, *node.value)
                                                            : tape_.constant(*node.value));
}

const Value& Copier::copy_ancestry(NodeId id) {
  std::vector<bool> needed(id + 1);
  needed[id] = true;
  for (NodeId each = id + 1; each-- > 0;) {
    if (!needed[each] || values_[each]) continue;
    for (const NodeId operand : graph_.node(each).operands) needed[operand] = true;
  }
  for (NodeId each = 0; each <= id; ++each) {
    if (needed[each] && !values_[each]) copy(each);
  }
  return *values_[id];
}

Values Copier::of(const std::vector<NodeId>& ids) const {
  Values values;
  for (const NodeId id : ids) values.push_back((*this)[id]);
  return values;
}

Case isolated(const Case& whole, const Run& run, NodeId id) {
  return edited(whole, id, [&](Tape& tape, Copier& copier) {
    const Node& node = whole.graph().node(id);
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(leaf_for(operand, run, tape));
    copier.give(id, Recorder::apply(node.operation, operands));
  });
}

Case with_leaves(const Case& original, const std::map<NodeId, Tensor>& values) {
  return edited(original, original.target(), [&](Tape& tape, Copier& copier) {
    for (const auto& [id, value] : values) {
      const bool is_input = original.graph().node(id).kind == Node::Kind::input;
      copier.give(id, is_input ? new_input(tape, value) : tape.constant(value));
    }
  });
}

Case redrawn(const Case& original, Random& random, Flavour flavour) {
  std::map<NodeId, Tensor> values;
  for (const NodeId id : original.variables())
    values.emplace(id, random.tensor(original.graph().node(id).type, flavour));
  return with_leaves(original, values);
}

Case untied(const Case& original) {
  const Graph& graph = original.graph();
  return edited(original, original.target(), [&](Tape&, Copier& copier) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      const Value copy = copier.copy(id);
      const Primitive* primitive = node.operation ? node.operation->primitive() : nullptr;
      if (has_gradient(node.type.dtype) && std::get_if<primitive::StopGradient>(primitive) != nullptr)
        copier.give(id, 0.875 * copy);
    }
  });
}

std::vector<Case> simplifications(const Case& failing) {
  const Graph& graph = failing.graph();
  const NodeId target = failing.target();
  const Run run = failing.forward({.kernels = Kernels::spec});
  const std::vector<bool> needed = graph.needed_for({&target, 1});
  std::vector<NodeId> inner;
  for (NodeId id = 0; id <= target; ++id) {
    if (needed[id] && graph.node(id).operation) inner.push_back(id);
  }

  std::vector<Case> simpler;
  const auto offer = [&](Case candidate) {
    const auto size_of = [](const Case& each) {
      return std::pair(each.operations().size(), each.graph().size());
    };
    if (!candidate.operations().empty() && size_of(candidate) < size_of(failing))
      simpler.push_back(std::move(candidate));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.node(id).operation && has_gradient(graph.node(id).type.dtype))
      offer(isolated(failing, run, id));
  }
  for (const NodeId id : inner) {
    if (has_gradient(graph.node(id).type.dtype)) offer(edited(failing, id, [](Tape&, Copier&) {}));
  }
  for (auto id = inner.rbegin(); id != inner.rend(); ++id) {
    offer(edited(failing, target,
                 [&](Tape& tape, Copier& copier) { copier.give(*id, leaf_for(*id, run, tape)); }));
  }
  for (const NodeId id : inner) {
    for (const NodeId operand : graph.node(id).operands) {
      if (graph.node(operand).type != graph.node(id).type) continue;
      offer(edited(failing, target,
                   [&](Tape&, Copier& copier) { copier.give(id, copier.copy_ancestry(operand)); }));
    }
  }
  for (const NodeId id : failing.variables()) {
    const Tensor rounder = coarse(*graph.node(id).value);
    if (!needed[id] || identical(rounder, *graph.node(id).value)) continue;
    simpler.push_back(with_leaves(failing, {{id, rounder}}));
  }
  return simpler;
}

FuzzCase portable(const Case& original, bool with_loss) {
  const Graph& graph = original.graph();
  const NodeId target = original.target();
  const std::vector<bool> needed = graph.needed_for({&target, 1});
  Tape tape(graph.conventions());
  Copier copier(graph, tape);
  NamedTensors inputs;
  bool has_variable = false;
  const auto fed = [&](const Tensor& value) {
    const std::string name = fmt::format("x{}", inputs.size());
    inputs.emplace(name, value);
    has_variable = has_variable || has_gradient(value.dtype());
    return tape.input(name, value.shape(), value.dtype());
  };
  for (const NodeId id : graph.inputs()) {
    if (needed[id]) copier.give(id, fed(*graph.node(id).value));
  }
  const Value y = copier.copy_ancestry(target);
  tape.output(y, "y");
  // Names let `check` judge each node from the backend's own operands. A named broadcast could not be a
  // convolution's bias.
  for (NodeId id = 0; id < target; ++id) {
    const auto& operation = graph.node(id).operation;
    if (needed[id] && operation && operation->name() != "reshape" && operation->name() != "broadcast")
      tape.name(copier[id], fmt::format("n{}", tape.graph().id_of(copier[id])));
  }
  const Tensor cotangent = original.cotangent();
  std::optional<std::string> grad;
  if (with_loss) {
    // A backend may always differentiate the loss by something.
    const Value weights = has_variable ? tape.constant(cotangent) : fed(cotangent);
    tape.output(sum((has_gradient(y.dtype()) ? y : cast(y, weights.dtype())) * weights),
                grad.emplace("loss"));
  } else if (has_variable && has_gradient(y.dtype())) {
    grad = "y";
  }
  return {std::move(tape).seal(), std::move(inputs), cotangent, grad};
}

Feeds feeds_of(const FuzzCase& portable) {
  Feeds feeds;
  for (const auto& [name, tensor] : portable.inputs) feeds.push_back({portable.network[name], tensor});
  return feeds;
}

bool write_case(const FuzzCase& portable, const std::string& folder) {
  io::make_folder(folder);
  save(folder + "/model.halfulp", portable.network);
  save_tensors(folder + "/inputs.safetensors", portable.inputs);
  try {
    save(folder + "/model.onnx", portable.network);
  } catch (const UnsupportedError&) {
    return false;
  }
  return true;
}

}  // namespace halfulp::fuzzing
