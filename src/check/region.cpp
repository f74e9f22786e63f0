#include "check/region.hpp"

#include "graph/recorder.hpp"

namespace halfulp::checking {

Recorded replay(const Graph& graph, const RegionNodes& region, Tape& tape, const Recorded& start) {
  Recorded computed;
  for (const NodeId id : region.inside) {
    const Node& node = graph.node(id);
    Values operands;
    for (const NodeId operand : node.operands) {
      operands.push_back(start.contains(operand) ? start.at(operand) : computed.at(operand));
    }
    const Label label = node.label ? *node.label : Label();
    const Tape::Scope scope = tape.label(label.name, label.kind);
    computed.emplace(id, Recorder::apply(node.operation, operands));
  }
  return computed;
}

std::shared_ptr<const Report::Region> extract_region(const Subject& subject, const Claim& claim) {
  const Graph& graph = subject.graph();
  const RegionNodes region = subject.region_of({claim.node});
  Tape tape(graph.conventions());
  Recorded start;
  NamedTensors inputs;
  for (const NodeId id : region.boundary) {
    const Node::Kind kind = graph.node(id).kind;
    const bool is_cut = subject.cut_at(id) != nullptr && id != claim.node;
    const Tensor value = is_cut ? subject.boundary_value(id) : subject.leaf(id);
    const std::string name(subject.cut_at(id) != nullptr ? subject.cut_at(id)->name : graph.name_of(id));
    if (id == claim.node || kind == Node::Kind::constant) {
      start.emplace(id, tape.constant(value));
    } else if (kind == Node::Kind::parameter) {
      start.emplace(id, tape.parameter(name, value));
    } else {
      start.emplace(id, tape.input(name, value.shape(), value.dtype()));
      inputs.emplace(name, value);
    }
  }
  const Recorded computed = replay(graph, region, tape, start);
  for (const auto& [id, value] : computed) {
    if (id != claim.node && !graph.name_of(id).empty()) tape.name(value, std::string(graph.name_of(id)));
  }
  tape.output((computed.empty() ? start : computed).at(claim.node), claim.name);
  return std::make_shared<const Report::Region>(
      Report::Region{std::move(tape).seal(), std::move(inputs), claim.name, claim.tensor.read()});
}

}  // namespace halfulp::checking
