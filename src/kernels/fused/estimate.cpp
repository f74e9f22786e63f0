#include "kernels/fused/estimate.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tensor/overloaded.hpp"

namespace halfulp::kernels::fused {
namespace {

/// Up to this relative error, the terms of second order stay within `margin`.
constexpr double most_uncertain = 0x1p-12;

std::vector<std::uint64_t> key_of(const Node::Action& action, const std::vector<NodeId>& operands) {
  using Key = std::uint64_t;
  const Key detail = std::visit(
      Overloaded{[](const Load& load) { return Key{load.input}; },
                 [](const Constant& constant) { return std::bit_cast<Key>(constant.value); },
                 [](const Round& round) { return static_cast<Key>(round.dtype); },
                 [](const ReduceRows& reduce) { return static_cast<Key>(reduce.kind); },
                 [](const PlainSum& sum) { return static_cast<Key>(sum.of); },
                 [](Operation operation) { return static_cast<Key>(operation); },
                 [](const Spread&) { return Key{0}; }, [](const primitive::Select&) { return Key{0}; },
                 [](const auto& of) { return static_cast<Key>(of.function); }},
      action);
  std::vector<Key> key{action.index(), detail};
  key.insert(key.end(), operands.begin(), operands.end());
  return key;
}

}  // namespace

NodeId NodeWriter::constant(double value) { return emit(Constant{value}, {}); }

NodeId NodeWriter::load(std::uint32_t input, bool per_row) {
  const NodeId id = emit(Load{input}, {});
  nodes_[id].per_row = per_row;
  return id;
}

NodeId NodeWriter::emit(const Node::Action& action, std::vector<NodeId> operands) {
  const bool reduces = std::holds_alternative<ReduceRows>(action) || std::holds_alternative<PlainSum>(action);
  const bool spreads = std::holds_alternative<Spread>(action);
  const bool of_rows = columns_ > 1 && !reduces && !spreads && !operands.empty() &&
                       std::ranges::all_of(operands, [&](NodeId id) { return is_per_row(id); });
  if (!of_rows && !spreads)
    std::ranges::transform(operands, operands.begin(), [&](NodeId id) { return spread(id); });
  const auto [found, is_new] = known_.try_emplace(key_of(action, operands), nodes_.size());
  if (is_new) nodes_.push_back({action, std::move(operands), of_rows || reduces});
  return found->second;
}

NodeId NodeWriter::spread(NodeId id) { return nodes_[id].per_row ? emit(Spread{}, {id}) : id; }

std::optional<double> NodeWriter::constant_of(NodeId id) const {
  const auto* constant = std::get_if<Constant>(&nodes_[id].action);
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

std::vector<NodeId> NodeWriter::error_terms(const Estimate& x, bool with_relative) {
  std::vector<ErrorTerm> terms = x.terms;
  if (x.row_relative) terms.push_back({1, x.row_relative, x.node});
  if (with_relative && x.relative > 0) terms.push_back({x.relative, {}, x.node});
  const NodeId one = constant(1);
  std::map<NodeId, std::map<NodeId, double>> by_size;
  for (const ErrorTerm& term : terms) by_size[term.size.value_or(one)][term.row.value_or(one)] += term.factor;
  std::vector<NodeId> pairs;
  for (const auto& [size, by_row] : by_size) {
    std::vector<NodeId> parts;
    for (const auto& [row, factor] : by_row) parts.insert(parts.end(), {constant(factor), row});
    pairs.insert(pairs.end(), {sum_of_terms(parts), size});
  }
  return pairs;
}

NodeId NodeWriter::sum_of_terms(const std::vector<NodeId>& pairs) {
  if (pairs.empty()) return constant(0);
  // A term whose size is 1 is its coefficient.
  std::optional<NodeId> sum;
  for (std::size_t k = 0; k < pairs.size(); k += 2) {
    if (constant_of(pairs[k + 1]) == 1) sum = sum ? emit(primitive::Binary::add, *sum, pairs[k]) : pairs[k];
  }
  for (std::size_t k = 0; k < pairs.size(); k += 2) {
    if (constant_of(pairs[k + 1]) == 1) continue;
    sum = sum ? emit(Operation::plus_term, {*sum, pairs[k + 1], pairs[k]})
              : emit(Operation::term, {pairs[k + 1], pairs[k]});
  }
  return *sum;
}

std::vector<ErrorTerm> NodeWriter::absolute_terms(const Estimate& x, bool per_row) {
  if (x.relative == 0 && !x.row_relative && x.terms.empty()) return {};
  if (const std::optional<double> value = constant_of(x.node); value && x.terms.empty() && !x.row_relative)
    return {{x.relative * std::abs(*value) * margin}};
  if (!per_row && is_per_row(x.node)) return {{margin, error(x)}};
  std::vector<ErrorTerm> terms = x.terms;
  if (x.relative > 0) terms.push_back({x.relative, {}, x.node});
  if (x.row_relative) terms.push_back({1, x.row_relative, x.node});
  // Each term keeps a value alive, and would be summed again for each reader.
  if (terms.size() > 8) terms = {{1, {}, error(x)}};
  for (ErrorTerm& term : terms) term.factor *= margin;
  return terms;
}

Estimate NodeWriter::certain(Estimate x) {
  if (x.certain_to && *x.certain_to <= most_uncertain) return x;
  NodeId bound = error(x, x.relative > certain_error);
  if (x.floor > 0 && !x.certain_to) {
    bound = x.addends
                ? emit(Operation::plus_floor, {bound, x.addends->first, x.addends->second, constant(x.floor)})
                : emit(primitive::Binary::add, bound, constant(x.floor));
  }
  x.node = emit(Operation::certain_by, {bound, x.node});
  x.relative = std::min(x.relative, certain_error);
  x.certain_to = x.relative + certain_error;
  x.addends.reset();
  x.may_be_unknown = true;
  return x;
}

Estimate NodeWriter::in_range(Estimate x, int low, int high) {
  if (x.low < low || x.high > high) {
    const NodeId highest = constant(std::ldexp(1, std::min({x.high, high, 1023})));
    x.node = x.low < low ? emit(Operation::in_range, {x.node, constant(std::ldexp(1, low)), highest})
                         : emit(Operation::not_huge, {x.node, highest});
    x.low = std::max(x.low, low);
    x.high = std::min(x.high, high);
    x.may_be_unknown = true;
  }
  if (x.certain_to && x.floor > 0 && x.floor <= std::ldexp(1, x.low - 70)) {
    x.floor = 0;
    x.relative += 0x1p-70;
  }
  return x;
}

Estimate NodeWriter::without_floor(const Estimate& x) {
  return x.floor > 0 ? in_range(certain(x), std::ilogb(x.floor) + 71, x.high) : certain(x);
}

}  // namespace halfulp::kernels::fused
