#include "engine/pass.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "ideal/program.hpp"
#include "ideal/rounding.hpp"
#include "ops/composite.hpp"
#include "spec/heartbeat.hpp"
#include "tensor/schedule.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using ideal::RealTensor;
using Roundings = std::map<NodeId, ideal::Rounded>;

void trap(const Operation& operation, std::span<const RealTensor> operands, const RealTensor& result) {
  const auto inherited = [&](bool (RealTensor::*has)() const) {
    return std::any_of(operands.begin(), operands.end(), [&](const RealTensor& x) { return (x.*has)(); });
  };
  const bool nan = result.has_nan() && !inherited(&RealTensor::has_nan);
  if (nan || (result.has_infinity() && !inherited(&RealTensor::has_infinity))) {
    throw TrapError(fmt::format("{} made {}, even in real arithmetic", printable(operation.name()),
                                nan ? "a NaN" : "an infinity"));
  }
}

RealTensor enclose(const Node& node, std::span<const RealTensor> operands, int bits, bool trapping) {
  const Operation& operation = *node.operation;
  RealTensor result = operation.primitive() != nullptr
                          ? ideal::evaluate(*operation.primitive(), operands, node.type, bits)
                          : ideal::evaluate(operation.composite()->program(), operands, bits);
  if (trapping) trap(operation, operands, result);
  return result;
}

/// One pass at one precision over what the `open` nodes need. They ascend.
void refine(Roundings& roundings, const Graph& graph, const Slots& leaves, std::span<const NodeId> open,
            int bits, bool last, const Execution& execution) {
  const auto steps = schedule(graph.needed_for(open), std::vector<bool>(graph.size()),
                              [&](NodeId id) -> auto& { return graph.node(id).operands; });

  std::map<NodeId, RealTensor> live;
  std::int64_t done = 0;
  const auto report = [&] {
    if (execution.progress) execution.progress(done, std::ssize(steps));
  };
  const spec::Heartbeat heartbeat(report, bits);
  for (const auto& [id, released] : steps) {
    const Node& node = graph.node(id);
    std::vector<RealTensor> operands;
    operands.reserve(node.operands.size());
    for (const NodeId operand : node.operands) operands.push_back(live.at(operand));
    try {
      RealTensor value =
          node.operation ? enclose(node, operands, bits, execution.trap) : RealTensor(*leaves[id]);
      if (std::binary_search(open.begin(), open.end(), id)) {
        const auto earlier = roundings.find(id);
        roundings.insert_or_assign(
            id, round(value, earlier == roundings.end() ? nullptr : &earlier->second, last));
      }
      live.emplace(id, std::move(value));
    } catch (Error& error) {
      error.name_node(graph.describe(id));
      throw;
    }
    for (const NodeId dead : released) live.erase(dead);
    ++done;
    report();
  }
}

}  // namespace

Results evaluate_ideal(const Graph& graph, const Slots& leaves, std::span<const NodeId> wanted,
                       const Ideal& ideal, const Execution& execution) {
  std::vector<NodeId> open(wanted.begin(), wanted.end());
  std::sort(open.begin(), open.end());
  Roundings roundings;
  for (const int bits : ideal::precisions(ideal.max_bits)) {
    if (open.empty()) break;
    refine(roundings, graph, leaves, open, bits, bits == ideal.max_bits, execution);
    std::erase_if(open, [&](NodeId id) { return !roundings.at(id).doubt; });
  }

  Results results{Slots(graph.size())};
  for (const auto& [id, rounded] : roundings) {
    results.slots[id] = rounded.values;
    if (const auto& doubt = rounded.doubt) {
      results.enclosures.emplace(id, Enclosure{doubt->undecided, doubt->lower, doubt->upper});
    }
  }
  return results;
}

}  // namespace halfulp
