#include "kernels/fused/region.hpp"

#include "spec/binary.hpp"
#include "spec/unary.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/schedule.hpp"

namespace halfulp::kernels::fused {
namespace {

/// The slower functions read their operands again after they have written.
bool runs_in_place(const Node& node) {
  const auto is_basic = [](const auto& of) {
    return spec::record_of(of.function).speed == spec::Speed::basic;
  };
  return std::visit(Overloaded{[&](const primitive::Map& map) { return is_basic(map); },
                               [&](const primitive::Zip& zip) { return is_basic(zip); },
                               [](const primitive::Select&) { return true; },
                               [](const Estimated&) { return true; }, [](const Bounding&) { return true; },
                               [](const Compare&) { return true; }, [](const auto&) { return false; }},
                    node.action);
}

}  // namespace

Code::Code(const std::vector<Node>& all, NodeId wanted, const std::vector<NodeId>& also_wanted, bool compact)
    : is_compact(compact) {
  std::vector<bool> results(all.size());
  results[wanted] = true;
  for (const NodeId id : also_wanted) results[id] = true;
  const auto operands_of = [&](NodeId id) -> auto& { return all[id].operands; };

  std::vector<NodeId> renumbered(all.size());
  std::vector<std::uint32_t> free_slots, free_row_slots;
  const auto is_small = [&](const Node& node) { return compact && node.per_row; };
  const auto release = [&](const std::vector<NodeId>& ids) {
    for (const NodeId dead : ids) {
      if (std::holds_alternative<Constant>(all[dead].action)) continue;
      (is_small(all[dead]) ? free_row_slots : free_slots).push_back(places[renumbered[dead]]);
    }
  };
  for (const auto& [id, released] : schedule(results, results, operands_of)) {
    renumbered[id] = nodes.size();
    Node& node = nodes.emplace_back(all[id]);
    const bool in_place = compact && runs_in_place(node);
    if (in_place) release(released);
    std::vector<std::uint32_t>& free = is_small(node) ? free_row_slots : free_slots;
    if (const auto* constant = std::get_if<Constant>(&node.action)) {
      places.push_back(constants.size());
      constants.emplace_back().fill(constant->value);
    } else if (free.empty()) {
      places.push_back(is_small(node) ? row_slot_count++ : slot_count++);
    } else {
      places.push_back(free.back());
      free.pop_back();
    }
    for (NodeId& operand : node.operands) operand = renumbered[operand];
    if (!in_place) release(released);
  }
  result = renumbered[wanted];
  for (const NodeId id : also_wanted) others.push_back(renumbered[id]);
}

}  // namespace halfulp::kernels::fused
