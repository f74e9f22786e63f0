#include "check/broadcasts.hpp"

#include <halfulp/ops.hpp>
#include <halfulp/recipe.hpp>
#include <halfulp/tape.hpp>

#include "ops/declarations.hpp"

namespace halfulp::checking {
namespace {

/// XLA adds the terms of a block in turn, and then likewise the blocks. This is a block's extent on each
/// axis.
constexpr std::int64_t block = 32;

/// `rows` has one for each element of `extents`, which become those of the blocks.
Value sums_of_blocks(const Value& rows, Shape& extents) {
  std::vector<std::int64_t> places{0};
  for (std::int64_t& extent : extents) {
    const std::int64_t count = (extent + block - 1) / block;
    std::vector<std::int64_t> finer;
    finer.reserve(places.size() * static_cast<std::size_t>(extent));
    for (const std::int64_t place : places) {
      for (std::int64_t i = 0; i < extent; ++i) finer.push_back(place * count + i / block);
    }
    places = std::move(finer);
    extent = count;
  }
  const Value indices = rows.constant(Tensor::of_integers({std::ssize(places), 1}, places));
  const Value zeros = broadcast(full_like(sum(rows, 0, true), 0), {element_count(extents), rows.shape()[1]});
  return scatter_add(zeros, broadcast(indices, rows.shape()), rows, 0);
}

Value summed_in_blocks(const Call& call, const Value& g) {
  Shape own = call[0].shape(), extents;
  own.insert(own.begin(), g.shape().size() - own.size(), 1);
  Axes order, kept;
  for (std::size_t axis = 0; axis < own.size(); ++axis) {
    const bool is_summed = own[axis] != g.shape()[axis];
    (is_summed ? order : kept).push_back(static_cast<std::int64_t>(axis));
    if (is_summed) extents.push_back(g.shape()[axis]);
  }
  order.insert(order.end(), kept.begin(), kept.end());
  const Value rows = reshape(permute(g, order), {element_count(extents), call[0].size()});
  Value partial = rows;
  while (element_count(extents) > 1) partial = sums_of_blocks(partial, extents);
  return reshape(computed_as(sum(rows, 0, true), partial), call[0].shape());
}

}  // namespace

std::map<NodeId, std::shared_ptr<const Operation>> broadcasts_of_jax(const Graph& graph) {
  static const Recipe recipe("broadcast_of_jax",
                             [](const Call& call) { return broadcast(call[0], call.integers("shape")); },
                             {summed_in_blocks});
  std::map<NodeId, std::shared_ptr<const Operation>> found;
  if (graph.conventions().kinks != Kinks::jax) return found;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (!node.operation || std::get_if<primitive::Broadcast>(node.operation->primitive()) == nullptr)
      continue;
    const Node& operand = graph.node(node.operands[0]);
    const bool repeats = element_count(operand.type.shape) < element_count(node.type.shape);
    const bool is_narrow = node.type.dtype == bf16 || node.type.dtype == f16;
    if (!repeats || !is_narrow || operand.kind == Node::Kind::constant) continue;
    Tape tape(graph.conventions());
    const Value spread =
        recipe({tape.input("x", operand.type.shape, operand.type.dtype)}, {{"shape", node.type.shape}});
    found.emplace(id, tape.graph().node(tape.graph().id_of(spread)).operation);
  }
  return found;
}

}  // namespace halfulp::checking
