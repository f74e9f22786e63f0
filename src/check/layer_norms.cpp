#include "check/layer_norms.hpp"

#include <algorithm>

#include <halfulp/tape.hpp>

#include "ops/norms.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

/// How far a value is on the way through (x - mean) / spread * weight + bias.
enum class Stage : std::uint8_t { none, centred, standardised, weighted };

template <class Kind>
const Kind* as(const Node& node) {
  return node.operation ? std::get_if<Kind>(node.operation->primitive()) : nullptr;
}

/// The shape that the node broadcasts, if it is a broadcast that repeats anything.
const Shape* repeated_shape(const Graph& graph, const Node& node) {
  if (as<p::Broadcast>(node) == nullptr) return nullptr;
  const Shape& own = graph.node(node.operands[0]).type.shape;
  return element_count(own) < element_count(node.type.shape) ? &own : nullptr;
}

/// One number for each row, as a mean is.
bool is_statistic(const Graph& graph, const Node& node) {
  const Shape* own = repeated_shape(graph, node);
  return own != nullptr && own->size() == node.type.shape.size() && own->back() == 1 &&
         element_count(*own) > 1;
}

/// The same row throughout, as a weight is.
bool is_row(const Graph& graph, const Node& node) {
  const Shape* own = repeated_shape(graph, node);
  if (own == nullptr || element_count(*own) == 1) return false;
  const auto first = std::ranges::find_if(*own, [](std::int64_t extent) { return extent != 1; });
  return std::equal(first, own->end(), node.type.shape.end() - (own->end() - first));
}

std::shared_ptr<const Operation> as_in_layer_norm(const Graph& graph, const Node& broadcast) {
  const TensorType& weight = graph.node(broadcast.operands[0]).type;
  Tape tape(graph.conventions());
  const Value rows = on_each_row(tape.input("weight", weight.shape, weight.dtype), broadcast.type.shape);
  return tape.graph().node(tape.graph().id_of(rows)).operation;
}

}  // namespace

std::map<NodeId, std::shared_ptr<const Operation>> rows_of_layer_norms(const Graph& graph) {
  std::map<NodeId, std::shared_ptr<const Operation>> rows;
  std::vector<Stage> stages(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    if (as<p::Cast>(node) != nullptr) stages[id] = stages[node.operands[0]];
    const auto* zip = as<p::Zip>(node);
    if (zip == nullptr || !is_floating(node.type.dtype)) continue;
    const bool multiplies = zip->function == p::Binary::mul, adds = zip->function == p::Binary::add;
    for (std::size_t side = 0; side < (multiplies || adds ? 2U : 1U); ++side) {
      const Stage before = stages[node.operands[side]];
      const NodeId other = node.operands[1 - side];
      if (is_statistic(graph, graph.node(other))) {
        if (zip->function == p::Binary::sub) stages[id] = Stage::centred;
        if (before == Stage::centred && (multiplies || zip->function == p::Binary::div))
          stages[id] = Stage::standardised;
      } else if (before >= Stage::standardised && (adds || (multiplies && before != Stage::weighted)) &&
                 is_row(graph, graph.node(other))) {
        if (multiplies) stages[id] = Stage::weighted;
        rows.emplace(other, as_in_layer_norm(graph, graph.node(other)));
      }
    }
  }
  return rows;
}

}  // namespace halfulp::checking
