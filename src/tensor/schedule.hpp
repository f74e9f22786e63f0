#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace halfulp {

struct ScheduledStep {
  std::uint32_t node;
  std::vector<std::uint32_t> released;  ///< once it is computed
};

/// The nodes that `roots` are computed from, in order, each with the values whose last use it is. Those that
/// are `kept` are never released, and a root that nothing reads releases itself. `operands_of(node)` lists
/// earlier nodes. This is the planner of proofs/Model/Plan.v.
template <class Step = ScheduledStep, class OperandsOf>
std::vector<Step> schedule(std::vector<bool> roots, std::vector<bool> kept, const OperandsOf& operands_of) {
  std::vector<Step> steps;
  // Backwards, so that the first use that is met is the last.
  for (auto node = static_cast<std::uint32_t>(roots.size()); node-- > 0;) {
    if (!roots[node]) continue;
    Step& step = steps.emplace_back(Step{node});
    if (!kept[node]) step.released.push_back(node);
    for (const std::uint32_t operand : operands_of(node)) {
      if (!kept[operand]) step.released.push_back(operand);
      roots[operand] = kept[operand] = true;
    }
  }
  std::reverse(steps.begin(), steps.end());
  return steps;
}

}  // namespace halfulp
