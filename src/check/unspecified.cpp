#include "check/unspecified.hpp"

#include <map>

#include "check/budget/arrays.hpp"
#include "check/nodes.hpp"
#include "engine/evaluator.hpp"
#include "ops/builtin.hpp"
#include "ops/composite.hpp"
#include "tensor/views.hpp"

namespace halfulp::checking {
namespace {

/// An importer may copy a result, or let it through only if one flag is set.
NodeId origin_of(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (is<primitive::Reshape>(node) && graph.node(node.operands[0]).type == node.type)
    return origin_of(graph, node.operands[0]);
  if (!is<primitive::Select>(node)) return id;
  const Node& condition = graph.node(node.operands[0]);
  const bool is_guard =
      is<primitive::Broadcast>(condition) && graph.node(condition.operands[0]).type.shape.empty();
  return is_guard ? origin_of(graph, node.operands[1]) : id;
}

/// From the model's own inputs, so that no fault of the backend can widen it.
Tensor value_of(const Subject& subject, NodeId result) {
  const Graph& graph = subject.graph();
  const std::vector<bool> needed = graph.needed_for({&result, 1});
  const Evaluator evaluate;
  std::map<NodeId, Tensor> values;
  for (NodeId id = 0; id <= result; ++id) {
    if (!needed[id]) continue;
    const Node& node = graph.node(id);
    std::vector<Tensor> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(values.at(operand));
    values.emplace(id, node.operation ? evaluate(*node.operation, operands, node.type) : subject.leaf(id));
  }
  return values.at(result);
}

}  // namespace

TensorFile::Entry without_unspecified(const Subject& subject, const Claim& claim) {
  const Node& node = subject.graph().node(origin_of(subject.graph(), claim.node));
  const Composite* composite = node.operation ? node.operation->composite() : nullptr;
  TensorFile::Entry entry = claim.tensor;
  if (composite == nullptr || composite->name() != "unspecified" || !subject.has_shape(claim) ||
      !builtin_like(*composite)) {
    return entry;
  }
  const Tensor mask = Arrays(Kernels::best).converted(value_of(subject, node.operands[1]), boolean);
  entry.read = [read = claim.tensor.read, mask] {
    const Tensor got = read();
    const std::array operands{broadcasted(mask, got.shape()), Tensor::filled(got.type(), 0), got};
    return Arrays(Kernels::best).exactly(primitive::Select{}, operands, got.type());
  };
  return entry;
}

}  // namespace halfulp::checking
