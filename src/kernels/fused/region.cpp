#include "kernels/fused/region.hpp"

#include "tensor/schedule.hpp"

namespace halfulp::kernels::fused {

Code::Code(const std::vector<Node>& all, NodeId wanted, double fixed_bound,
           std::optional<NodeId> wanted_bounds)
    : bound(fixed_bound) {
  std::vector<bool> results(all.size());
  results[wanted] = results[wanted_bounds.value_or(wanted)] = true;
  const auto operands_of = [&](NodeId id) -> auto& { return all[id].operands; };

  std::vector<NodeId> renumbered(all.size());
  std::vector<std::uint32_t> free_slots;
  for (const auto& [id, released] : schedule(results, results, operands_of)) {
    renumbered[id] = nodes.size();
    Node& node = nodes.emplace_back(all[id]);
    if (const auto* constant = std::get_if<Constant>(&node.action)) {
      places.push_back(constants.size());
      constants.emplace_back().fill(constant->value);
    } else if (free_slots.empty()) {
      places.push_back(slot_count++);
    } else {
      places.push_back(free_slots.back());
      free_slots.pop_back();
    }
    for (NodeId& operand : node.operands) operand = renumbered[operand];
    for (const NodeId dead : released) {
      if (!std::holds_alternative<Constant>(all[dead].action)) free_slots.push_back(places[renumbered[dead]]);
    }
  }
  result = renumbered[wanted];
  if (wanted_bounds) more_bounds = renumbered[*wanted_bounds];
}

}  // namespace halfulp::kernels::fused
