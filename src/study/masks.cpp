// Size alone does not make a mask, since real values may be as low. A mask is also not the result of a sum,
// is added to or selected into scores that are, and goes nowhere but into an exponential.
#include "study/reference.hpp"

#include <algorithm>
#include <cmath>

#include "ops/composite.hpp"
#include "spec/structure.hpp"

namespace halfulp::study {
namespace {

namespace p = primitive;

/// Models use -1e4 or lower.
constexpr double highest_mask = -8192;
constexpr double no_mask = -HUGE_VAL;

template <class Test>
bool has_step(const Node& node, const Test& test) {
  if (const Primitive* primitive = node.operation->primitive()) return test(*primitive);
  const std::vector<Program::Step>& steps = node.operation->composite()->program().steps;
  return std::any_of(steps.begin(), steps.end(), [&](const Program::Step& step) {
    const auto* primitive = std::get_if<Primitive>(&step.source);
    return primitive != nullptr && test(*primitive);
  });
}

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

std::vector<double> mask_levels(const Graph& graph, const std::vector<NodeId>& order, const Slots& values) {
  // Whether something other than an exponential reads the node's values.
  std::vector<bool> is_seen(graph.size());
  for (const std::string& name : graph.outputs()) is_seen[graph.named(name)] = true;
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Node& node = graph.node(*id);
    if (!is_floating(node.type.dtype) || has_step(node, exponentiates)) continue;
    if (!is_seen[*id] && keeps_a_mask(node)) continue;
    for (const NodeId operand : node.operands) is_seen[operand] = true;
  }

  std::vector<double> levels(graph.size(), no_mask);
  std::vector<bool> follows_sum(graph.size());
  for (const NodeId id : order) {
    const Node& node = graph.node(id);
    if (!is_floating(node.type.dtype)) continue;
    follows_sum[id] =
        has_step(node, sums) || std::any_of(node.operands.begin(), node.operands.end(),
                                            [&](NodeId operand) { return follows_sum[operand]; });
    if (is_seen[id] || !keeps_a_mask(node)) continue;
    if (!follows_sum[id]) {
      // Two masks together may overflow to -inf, and still be a mask.
      const auto is_of_mask = [](double x) { return x == 0 || x <= highest_mask; };
      if (std::ranges::all_of(values[id]->values(), is_of_mask)) levels[id] = highest_mask;
      continue;
    }
    const Primitive* primitive = node.operation->primitive();
    const auto is = [&](const Primitive& other) { return primitive != nullptr && *primitive == other; };
    const bool subtracts = is(p::Zip{p::Binary::sub});
    const bool may_mask = subtracts || is(p::Zip{p::Binary::add}) || is(p::Select{}) || is(p::AddAll{});
    for (std::size_t k = 0; k < node.operands.size(); ++k) {
      const NodeId operand = node.operands[k];
      if (follows_sum[operand]) levels[id] = std::max(levels[id], levels[operand]);
      if (may_mask && !follows_sum[operand] && is_floating(graph.node(operand).type.dtype))
        levels[id] = std::max(levels[id], level_in(*values[operand], subtracts && k == 1 ? -1 : 1));
    }
  }
  return levels;
}

}  // namespace halfulp::study
