#include "kernels/fused/listing.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "tensor/overloaded.hpp"

namespace halfulp::kernels::fused {
namespace {

using namespace primitive;
using Memory = Listing::Memory;
using Unit = Listing::Unit;

std::optional<Operation> operation_of(Unary function) {
  switch (function) {
    case Unary::neg: return Operation::neg;
    case Unary::abs: return Operation::abs;
    case Unary::sqrt: return Operation::sqrt;
    case Unary::invert: return Operation::invert;
    default: return std::nullopt;
  }
}

std::optional<Operation> operation_of(Binary function, const Node& second) {
  const auto* limit = std::get_if<Constant>(&second.action);
  const bool clamps = limit != nullptr && std::abs(limit->value) > 0;
  switch (function) {
    case Binary::add: return Operation::add;
    case Binary::sub: return Operation::sub;
    case Binary::mul: return Operation::mul;
    case Binary::div: return Operation::div;
    case Binary::minimum: return clamps ? std::optional(Operation::not_above) : std::nullopt;
    case Binary::maximum: return clamps ? std::optional(Operation::not_below) : std::nullopt;
    case Binary::equal: return Operation::equal;
    case Binary::bit_xor:
    case Binary::not_equal: return Operation::not_equal;
    case Binary::less: return Operation::less;
    case Binary::less_equal: return Operation::less_equal;
    case Binary::greater: return Operation::greater;
    case Binary::greater_equal: return Operation::greater_equal;
    case Binary::bit_and: return Operation::bit_and;
    case Binary::bit_or: return Operation::bit_or;
    default: return std::nullopt;
  }
}

/// The same of its two operands in the other order.
std::optional<Operation> mirrored(Operation operation) {
  using enum Operation;
  constexpr std::pair<Operation, Operation> pairs[] = {{add, add},
                                                       {mul, mul},
                                                       {sub, sub_from},
                                                       {div, div_into},
                                                       {equal, equal},
                                                       {not_equal, not_equal},
                                                       {less, greater},
                                                       {less_equal, greater_equal},
                                                       {bit_and, bit_and},
                                                       {bit_or, bit_or},
                                                       {certain, certain_by},
                                                       {lost, lost}};
  for (const auto& [one, other] : pairs) {
    if (operation == one || operation == other) return operation == one ? other : one;
  }
  return std::nullopt;
}

/// Puts off each step on elements until something that cannot be in a chain needs it.
class Ordering {
 public:
  explicit Ordering(const std::vector<Node>& nodes)
      : nodes_(nodes), is_done_(nodes.size()), is_alone_(nodes.size()) {
    for (NodeId id = nodes.size(); id-- > 0;) {
      const auto* zip = std::get_if<Zip>(&nodes[id].action);
      // The kernel of pow is far quicker if its exponent repeats, which only a node by itself can show.
      if (zip != nullptr && zip->function == Binary::pow) is_alone_[nodes[id].operands[1]] = true;
      for (const NodeId operand : nodes[id].operands)
        is_alone_[operand] = is_alone_[operand] || is_alone_[id];
      is_done_[id] = std::holds_alternative<Constant>(nodes[id].action);
    }
    for (const Node& node : nodes) {
      using Result = std::optional<Operation>;
      operations_.push_back(std::visit<Result>(
          Overloaded{[](const Map& map) { return operation_of(map.function); },
                     [&](const Zip& zip) { return operation_of(zip.function, nodes[node.operands[1]]); },
                     [](const Select&) { return Operation::select; },
                     [](Operation operation) { return operation; }, [](const auto&) { return Result(); }},
          node.action));
    }
  }

  std::vector<Unit> units_for(const std::vector<NodeId>& results) && {
    for (std::vector<NodeId> ready = next_ready(); !ready.empty(); ready = next_ready()) {
      compute(operands_of(ready));
      for (const NodeId id : ready) append(id);
    }
    compute(results);
    return std::move(units_);
  }

 private:
  bool is_lazy(NodeId id) const {
    const Node& node = nodes_[id];
    return !node.per_row && ((operations_[id] && !is_alone_[id]) || node.operands.empty() ||
                             std::holds_alternative<Spread>(node.action));
  }

  std::vector<NodeId> operands_of(const std::vector<NodeId>& ids) const {
    std::vector<NodeId> all;
    for (const NodeId id : ids) all.insert(all.end(), nodes_[id].operands.begin(), nodes_[id].operands.end());
    return all;
  }

  /// First runs all the chain steps on rows that can run.
  std::vector<NodeId> next_ready() {
    std::vector<bool> is_available = is_done_;
    std::vector<NodeId> ready;
    for (NodeId id = 0; id < nodes_.size(); ++id) {
      if (is_done_[id] ||
          !std::ranges::all_of(nodes_[id].operands, [&](NodeId each) -> bool { return is_available[each]; }))
        continue;
      if (nodes_[id].per_row && operations_[id]) append(id);
      is_available[id] = is_done_[id] || is_lazy(id);
      if (!is_available[id]) ready.push_back(id);
    }
    // A function of rows may let more join the next chain.
    const auto of_elements = [&](NodeId id) {
      return !nodes_[id].per_row || (!nodes_[id].operands.empty() && !nodes_[nodes_[id].operands[0]].per_row);
    };
    if (!std::ranges::all_of(ready, of_elements)) std::erase_if(ready, of_elements);
    return ready;
  }

  /// The loads and spreads come first, so that the rest is one chain.
  void compute(const std::vector<NodeId>& wanted) {
    std::vector<NodeId> order;
    std::vector<bool> seen = is_done_;
    for (const NodeId id : wanted) visit(id, seen, order);
    std::ranges::stable_partition(order, [&](NodeId id) { return !operations_[id]; });
    for (const NodeId id : order) append(id);
  }

  /// The first operand comes last, and is then in the registers.
  void visit(NodeId id, std::vector<bool>& seen, std::vector<NodeId>& order) const {
    if (seen[id]) return;
    seen[id] = true;
    const std::vector<NodeId>& operands = nodes_[id].operands;
    std::for_each(operands.rbegin(), operands.rend(), [&](NodeId operand) { visit(operand, seen, order); });
    order.push_back(id);
  }

  void append(NodeId id) {
    const Node& node = nodes_[id];
    is_done_[id] = true;
    if (!operations_[id]) {
      units_.push_back({{}, node.operands, {id}, node.per_row});
      return;
    }
    const bool continues = !units_.empty() && !units_.back().chain.empty() &&
                           units_.back().per_row == node.per_row && !is_alone_[id] &&
                           !is_alone_[units_.back().chain.back().result];
    if (!continues) units_.push_back({{}, {}, {}, node.per_row});
    std::vector<Instruction>& chain = units_.back().chain;
    const auto is_held = [&](NodeId operand) { return !chain.empty() && chain.back().result == operand; };
    Instruction step{*operations_[id], false, id};
    std::vector<NodeId> operands = node.operands;
    if (const std::optional<Operation> other = mirrored(step.operation); other && is_held(operands[1])) {
      step.operation = *other;
      std::swap(operands[0], operands[1]);
    }
    if (!is_held(operands[0])) chain.push_back({Operation::copy, false, operands[0], {operands[0]}});
    // The spare places repeat an operand or the result, which `reads_of` skips.
    step.operands.fill(id);
    std::copy(operands.begin() + 1, operands.end(), step.operands.begin());
    chain.push_back(step);
  }

  const std::vector<Node>& nodes_;
  std::vector<std::optional<Operation>> operations_;
  std::vector<bool> is_done_, is_alone_;
  std::vector<Unit> units_;
};

/// What an instruction reads from memory.
std::vector<NodeId> reads_of(const Instruction& step) {
  if (step.operation == Operation::copy) return {step.operands[0]};
  std::vector<NodeId> reads(step.operands.begin(), step.operands.end());
  std::erase(reads, step.result);
  return reads;
}

}  // namespace

Listing::Listing(const std::vector<Node>& nodes, const std::vector<NodeId>& results)
    : units(Ordering(nodes).units_for(results)), homes(nodes.size()) {
  // Each node, in order, with its unit and what it reads from memory.
  struct Event {
    Unit* unit;
    Instruction* step;
    std::vector<NodeId> reads;
  };
  std::vector<Event> events;
  for (Unit& unit : units) {
    if (unit.chain.empty()) events.push_back({&unit, nullptr, unit.reads});
    for (Instruction& step : unit.chain) events.push_back({&unit, &step, reads_of(step)});
  }
  std::vector<const Event*> last_read(nodes.size());
  std::vector<bool> is_result(nodes.size());
  for (const NodeId id : results) is_result[id] = true;
  for (const Event& event : events) {
    for (const NodeId id : event.reads) last_read[id] = &event;
  }

  std::array<std::vector<std::uint32_t>, 4> free;
  std::vector<const Unit*> maker(nodes.size());
  for (const Event& event : events) {
    const auto release = [&] {
      for (const NodeId id : event.reads) {
        if (std::exchange(last_read[id], last_read[id] == &event ? nullptr : last_read[id]) != &event)
          continue;
        if (!is_result[id] && homes[id].memory != Memory::none)
          free[static_cast<int>(homes[id].memory)].push_back(homes[id].slot);
      }
    };
    Unit& unit = *event.unit;
    for (const NodeId id : event.reads) {
      if (maker[id] != &unit && std::ranges::count(unit.reads, id) == 0) unit.reads.push_back(id);
    }
    const NodeId id = event.step != nullptr ? event.step->result : unit.writes[0];
    // The slower functions read their operands again after they have written.
    const bool in_place = event.step != nullptr || std::holds_alternative<Estimated>(nodes[id].action);
    if (in_place) release();
    const bool is_copy = event.step != nullptr && event.step->operation == Operation::copy;
    if (!is_copy) maker[id] = &unit;
    if (!is_copy && (event.step == nullptr || is_result[id] || last_read[id] != nullptr)) {
      const bool leaves = event.step == nullptr || is_result[id] || last_read[id]->unit != &unit;
      const Memory memory = !leaves ? Memory::strip : unit.per_row ? Memory::rows : Memory::tile;
      std::vector<std::uint32_t>& spare = free[static_cast<int>(memory)];
      homes[id] = {memory, spare.empty() ? slot_counts[static_cast<int>(memory)]++ : spare.back()};
      if (!spare.empty()) spare.pop_back();
      if (event.step != nullptr) event.step->stores = true;
      if (event.step != nullptr && leaves) unit.writes.push_back(id);
    }
    if (!in_place) release();
  }
}

}  // namespace halfulp::kernels::fused
