#include "check/regions/regions.hpp"

#include <cmath>
#include <unordered_map>

#include <fmt/core.h>

#include "check/budget/arrays.hpp"
#include "graph/recorder.hpp"

namespace halfulp::checking {

Tensor Regions::leaf_value(NodeId id) const {
  return Arrays(Kernels::best).converted(leaves[id](), graph().node(id).type.dtype);
}

std::span<const NodeId> Regions::sources_of(NodeId id) const {
  const Node& node = graph().node(id);
  const bool declares = facts[id].role && node.operation && node.operation->composite() != nullptr;
  return std::span(node.operands).first(declares ? 1 : node.operands.size());
}

std::string Regions::describe(NodeId id) const {
  const Node& node = graph().node(id);
  if (node.label && !node.label->name.empty()) return node.label->name;
  if (!facts[id].name.empty()) return facts[id].name;
  return fmt::format("{} #{}", node.operation ? node.operation->name() : "constant", facts[id].origin);
}

Regions Regions::of_claims(const std::vector<std::size_t>& positions) const {
  std::vector<NodeId> nodes;
  nodes.reserve(positions.size());
  for (const std::size_t position : positions) nodes.push_back(claims[position].node);
  std::vector<NodeId> order = region_of(graph(), nodes).inside;
  order.insert(order.end(), nodes.begin(), nodes.end());
  std::ranges::sort(order);

  Tape tape(graph().conventions());
  std::vector<NodeId> origins;
  std::unordered_map<NodeId, Value> values;
  // A leaf comes just before its first reader, since its noise is held from then on.
  const std::function<Value(NodeId)> value_of = [&](NodeId id) {
    if (const auto known = values.find(id); known != values.end()) return known->second;
    const Node& node = graph().node(id);
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(value_of(operand));
    TapeRecorder::of(tape).current_label = node.label;
    origins.push_back(id);
    const Value value = node.operation ? Recorder::apply(node.operation, operands)
                                       : tape.input(std::to_string(id), node.type.shape, node.type.dtype);
    return values.emplace(id, value).first->second;
  };
  for (const NodeId id : order) value_of(id);

  Regions part{.network = std::move(tape).seal(), .is_small = is_small, .affords_ideal = affords_ideal};
  for (const NodeId id : origins) {
    part.facts.push_back(facts[id]);
    part.leaves.push_back(leaves[id]);
  }
  for (const std::size_t position : positions) {
    part.claims.emplace_back(claims[position]).node = part.graph().id_of(values.at(claims[position].node));
    part.supplied.push_back(supplied[position]);
  }
  return part;
}

double work_of(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!node.operation) return 0;
  const auto size = [&](NodeId of) { return static_cast<double>(element_count(graph.node(of).type.shape)); };
  double work = 200;
  for (const Primitive* primitive : primitives_of(*node.operation)) {
    work += size(id);
    if (contracts(*primitive) && node.operands.size() > 1)
      work += std::sqrt(size(id) * size(node.operands[0]) * size(node.operands[1])) / 40;
  }
  return work;
}

}  // namespace halfulp::checking
