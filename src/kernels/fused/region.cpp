#include "kernels/fused/region.hpp"

#include "tensor/schedule.hpp"

namespace halfulp::kernels::fused {

Code::Code(const std::vector<Node>& all, NodeId wanted, const std::vector<NodeId>& also_wanted) {
  std::vector<bool> results(all.size());
  results[wanted] = true;
  for (const NodeId id : also_wanted) results[id] = true;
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
  for (const NodeId id : also_wanted) others.push_back(renumbered[id]);
  std::vector<NodeId> kept = others;
  kept.push_back(result);
  listing.emplace(nodes, kept);
}

}  // namespace halfulp::kernels::fused
