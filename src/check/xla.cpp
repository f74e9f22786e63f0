#include "check/xla.hpp"

#include <halfulp/ops.hpp>
#include <halfulp/recipe.hpp>
#include <halfulp/tape.hpp>

#include "ops/declarations.hpp"
#include "ops/idioms.hpp"
#include "ops/xla_sum.hpp"

namespace halfulp::checking {
namespace {

Value summed_in_blocks(const Call& call, const Value& g) {
  Shape own = call[0].shape();
  own.insert(own.begin(), g.shape().size() - own.size(), 1);
  Axes axes;
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] != g.shape()[axis]) axes.push_back(static_cast<std::int64_t>(axis));
  }
  return reshape(sum_as_xla(g, axes), call[0].shape());
}

}  // namespace

std::map<NodeId, std::shared_ptr<const Operation>> broadcasts_of_jax(const Graph& graph) {
  static const Recipe recipe("broadcast_of_jax",
                             [](const Call& call) { return broadcast(call[0], call.integers("shape")); },
                             {summed_in_blocks});
  std::map<NodeId, std::shared_ptr<const Operation>> found;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation || std::get_if<primitive::Broadcast>(node.operation->primitive()) == nullptr)
      continue;
    const Node& operand = graph.node(node.operands[0]);
    const bool repeats = element_count(operand.type.shape) < element_count(node.type.shape);
    const bool is_narrow = is_narrow_in_jax(graph.conventions(), node.type.dtype);
    if (!repeats || !is_narrow || operand.kind == Node::Kind::constant) continue;
    Tape tape(graph.conventions());
    const Value spread =
        recipe({tape.input("x", operand.type.shape, operand.type.dtype)}, {{"shape", node.type.shape}});
    found.emplace(id, tape.graph().node(tape.graph().id_of(spread)).operation);
  }
  return found;
}

std::shared_ptr<const Operation> sigmoid_of_jax(const Graph& graph, const Node& node) {
  static const Recipe recipe(
      "sigmoid_of_jax",
      // Bounded so that the power is finite in f32.
      [](const Call& call) {
        return computed_as(sigmoid(call[0]), 1.0 / (1.0 + exp(minimum(-call[0], 88.0))));
      },
      {[](const Call& call, const Value& g) { return g * idioms::sigmoid_slope(call[0]); }});
  const auto* map = node.operation ? std::get_if<primitive::Map>(node.operation->primitive()) : nullptr;
  if (map == nullptr || map->function != primitive::Unary::sigmoid) return nullptr;
  if (!is_narrow_in_jax(graph.conventions(), node.type.dtype)) return nullptr;
  Tape tape(graph.conventions());
  const Value y = recipe({tape.input("x", node.type.shape, node.type.dtype)});
  return tape.graph().node(tape.graph().id_of(y)).operation;
}

}  // namespace halfulp::checking
