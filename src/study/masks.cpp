// Size alone does not make a mask, since real values may be as low. A mask is also not the result of a sum,
// is added to or selected into scores that are, and goes nowhere but into an exponential.
#include "study/masks.hpp"

#include <algorithm>
#include <cmath>

#include "spec/structure.hpp"
#include "study/steps.hpp"

namespace halfulp::study {
namespace {

namespace p = primitive;

/// Models use -1e4 or lower.
constexpr double highest_mask = -8192;
constexpr double no_mask = -HUGE_VAL;

bool sums(const Primitive& primitive) {
  const auto* reduce = std::get_if<p::Reduce>(&primitive);
  return spec::is_any_of<p::MatMul, p::Conv, p::CumSum>(primitive) ||
         (reduce != nullptr && is_sum(reduce->kind));
}

bool exponentiates(const Primitive& primitive) { return primitive == Primitive(p::Map{p::Unary::exp}); }

/// The steps that lie between a mask and its softmax: scaling, clamping, moving, and taking off the largest.
bool keeps_a_mask(const Node& node) {
  return !has_step(node, sums) && !has_step(node, spec::is_any_of<p::Map>);
}

/// The level of the masks that `x` holds, with room for the scores that are added to them. `sign` is -1 if it
/// is subtracted.
double level_in(const Tensor& x, double sign) {
  double highest = no_mask;
  for (const double element : x.values()) {
    if (sign * element <= highest_mask) highest = std::max(highest, sign * element);
  }
  return std::min(highest_mask, highest / 2);
}

}  // namespace

Masks::Masks(const Graph& graph, const std::vector<NodeId>& order)
    : graph_(graph), is_seen_(graph.size()), follows_sum_(graph.size()), levels_(graph.size(), no_mask) {
  for (const std::string& name : graph.outputs()) is_seen_[graph.named(name)] = true;
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Node& node = graph.node(*id);
    if (!is_floating(node.type.dtype) || has_step(node, exponentiates)) continue;
    if (!is_seen_[*id] && keeps_a_mask(node)) continue;
    for (const NodeId operand : node.operands) is_seen_[operand] = true;
  }
}

void Masks::note(NodeId id, const Slots& values) {
  const Node& node = graph_.node(id);
  if (!is_floating(node.type.dtype)) return;
  follows_sum_[id] =
      has_step(node, sums) || std::any_of(node.operands.begin(), node.operands.end(),
                                          [&](NodeId operand) { return follows_sum_[operand]; });
  if (is_seen_[id] || !keeps_a_mask(node)) return;
  if (!follows_sum_[id]) {
    // Two masks together may overflow to -inf, and still be a mask.
    const auto is_of_mask = [](double x) { return x == 0 || x <= highest_mask; };
    if (std::ranges::all_of(values[id]->values(), is_of_mask)) levels_[id] = highest_mask;
    return;
  }
  const Primitive* primitive = node.operation->primitive();
  const auto is = [&](const Primitive& other) { return primitive != nullptr && *primitive == other; };
  const bool subtracts = is(p::Zip{p::Binary::sub});
  const bool may_mask = subtracts || is(p::Zip{p::Binary::add}) || is(p::Select{}) || is(p::AddAll{});
  for (std::size_t k = 0; k < node.operands.size(); ++k) {
    const NodeId operand = node.operands[k];
    if (follows_sum_[operand]) levels_[id] = std::max(levels_[id], levels_[operand]);
    if (may_mask && !follows_sum_[operand] && is_floating(graph_.node(operand).type.dtype))
      levels_[id] = std::max(levels_[id], level_in(*values[operand], subtracts && k == 1 ? -1 : 1));
  }
}

}  // namespace halfulp::study
