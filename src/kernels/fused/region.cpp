#include "kernels/fused/region.hpp"

#include <algorithm>

namespace halfulp::kernels::fused {

Code::Code(const std::vector<Node>& all, NodeId wanted, double fixed_bound,
           std::optional<NodeId> wanted_bounds)
    : bound(fixed_bound) {
  // Zero marks a dead node, since the first one reads nothing.
  std::vector<std::size_t> last_reader(all.size(), 0);
  last_reader[wanted] = all.size();
  if (wanted_bounds) last_reader[*wanted_bounds] = all.size();
  for (std::size_t id = all.size(); id-- > 0;) {
    if (last_reader[id] == 0) continue;
    for (const NodeId operand : all[id].operands) last_reader[operand] = std::max(last_reader[operand], id);
  }

  std::vector<NodeId> renumbered(all.size());
  std::vector<std::uint32_t> free_slots;
  for (std::size_t id = 0; id < all.size(); ++id) {
    if (last_reader[id] == 0) continue;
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
    for (NodeId& operand : node.operands) {
      if (last_reader[operand] == id && !std::holds_alternative<Constant>(all[operand].action)) {
        free_slots.push_back(places[renumbered[operand]]);
        last_reader[operand] = 0;
      }
      operand = renumbered[operand];
    }
  }
  result = renumbered[wanted];
  if (wanted_bounds) more_bounds = renumbered[*wanted_bounds];
}

}  // namespace halfulp::kernels::fused
