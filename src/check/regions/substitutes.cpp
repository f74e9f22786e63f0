#include "check/regions/substitutes.hpp"

#include <algorithm>
#include <map>

#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "ops/declarations.hpp"

namespace halfulp::checking {
namespace {

bool substitutes(const Node& node) {
  return node.operation && declaration_of(*node.operation) == Declaration::or_as;
}

class Rewriter {
 public:
  bool changes(const Graph& graph) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph.node(id);
      if (substitutes(node) || rewritten(node.operation) != node.operation) return true;
    }
    return false;
  }

  /// Records exactly one node.
  Value record(const Node& node, const Values& operands) {
    if (substitutes(node)) return apply_primitive(primitive::Reshape{node.type.shape}, {operands[1]});
    return Recorder::apply(rewritten(node.operation), operands);
  }

 private:
  using Shared = std::shared_ptr<const Operation>;

  Shared rewritten(const Shared& operation) {
    const Composite* composite = operation ? operation->composite() : nullptr;
    if (composite == nullptr) return operation;
    if (const auto known = made_.find(composite); known != made_.end()) return known->second;
    const Composite::Parts& parts = composite->parts();
    const Graph& graph = parts.recipe.graph();
    if (!changes(graph)) return made_[composite] = operation;
    Composite::Parts copy{parts.name, parts.attributes, parts.operands,
                          Composite::record(parts.operands, graph.conventions(),
                                            [&](const Values& inputs) { return result_of(graph, inputs); })};
    return made_[composite] = std::make_shared<const Composite>(std::move(copy));
  }

  Value result_of(const Graph& recipe, const Values& inputs) {
    Values values;
    auto input = inputs.begin();
    for (NodeId id = 0; id < recipe.size(); ++id) {
      const Node& node = recipe.node(id);
      Values operands;
      for (const NodeId operand : node.operands) operands.push_back(values[operand]);
      values.push_back(node.operation                   ? record(node, operands)
                       : node.kind == Node::Kind::input ? *input++
                                                        : inputs[0].constant(*node.value));
    }
    return values[recipe.named(recipe.outputs()[0])];
  }

  std::map<const Composite*, Shared> made_;
};

/// Where a large composite is its own steps, those of a substitute were only there for their values.
void carry_errors_through_substitutes(const Graph& graph, std::vector<NodeFacts>& facts) {
  std::vector<bool> is_substitute(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph.node(id);
    if (substitutes(node)) is_substitute[node.operands[1]] = true;
    if (!is_substitute[id]) continue;
    if (facts[id].role) facts[id].role->carries_errors = true;
    for (const NodeId operand : node.operands)
      is_substitute[operand] = is_substitute[operand] || facts[operand].origin == facts[id].origin;
  }
}

}  // namespace

std::optional<Regions> with_substitutes(const Regions& regions) {
  const Graph& graph = regions.graph();
  Rewriter rewriter;
  if (!rewriter.changes(graph)) return {};
  Tape tape(graph.conventions());
  Values values;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(values[operand]);
    TapeRecorder::of(tape).current_label = node.label;
    values.push_back(node.operation ? rewriter.record(node, operands)
                                    : tape.input(std::to_string(id), node.type.shape, node.type.dtype));
  }
  Regions other = regions;
  other.network = std::move(tape).seal();
  carry_errors_through_substitutes(graph, other.facts);
  return other;
}

}  // namespace halfulp::checking
