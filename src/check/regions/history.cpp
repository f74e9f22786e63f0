#include "check/regions/history.hpp"

#include <algorithm>

#include "engine/widened.hpp"

namespace halfulp::checking {
namespace {

/// Empty if they do not meet.
std::optional<Box> common_part(const Box& a, const Box& b) {
  Box both = a;
  for (std::size_t axis = 0; axis < a.shape.size() && a != b; ++axis) {
    both.start[axis] = std::max(a.start[axis], b.start[axis]);
    both.shape[axis] =
        std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]) - both.start[axis];
    if (both.shape[axis] <= 0) return {};
  }
  return both;
}

}  // namespace

History::History(const TiledSubject& subject, const Execution& execution)
    : subject_(subject),
      arrays_(execution.kernels),
      follows_cut_(subject.regions.graph().size()),
      values_(follows_cut_.size()) {
  const Regions& regions = subject.regions;
  for (NodeId id = 0; id < values_.size(); ++id) {
    follows_cut_[id] =
        regions.facts[id].cut ||
        std::ranges::any_of(regions.sources_of(id), [&](NodeId operand) { return follows_cut_[operand]; });
  }
  std::vector<bool> roots(values_.size());
  for (std::size_t i = 0; i < subject.claims.size(); ++i) {
    parts_[subject.claims[i].claim].push_back(i);
    roots[regions.claims[i].node] = follows_cut_[regions.claims[i].node];
  }
  order_ = schedule(roots, std::vector<bool>(roots.size()), [&](NodeId id) {
    std::vector<NodeId> operands(regions.sources_of(id).begin(), regions.sources_of(id).end());
    if (!regions.facts[id].cut) return operands;
    const TiledSubject::Place& cut = subject.cuts.at(id);
    for (const std::size_t part : parts_.at(cut.claim)) {
      if (common_part(cut.box, subject.claims[part].box)) operands.push_back(regions.claims[part].node);
    }
    return operands;
  });
}

std::optional<Tensor> History::at(std::size_t claim) {
  const NodeId node = subject_.regions.claims[claim].node;
  if (!follows_cut_[node]) return {};
  for (; done_ < order_.size() && order_[done_].node <= node; ++done_) {
    // One step late, so that a claim's value is there until the next is asked for.
    for (const NodeId id : done_ > 0 ? order_[done_ - 1].released : std::vector<NodeId>())
      values_[id].reset();
    const NodeId id = order_[done_].node;
    try {
      values_[id] = compute(id);
    } catch (Error& error) {
      error.name_node(subject_.regions.describe(id));
      throw;
    }
  }
  return values_[node];
}

Tensor History::compute(NodeId id) const {
  const Regions& regions = subject_.regions;
  const Node& node = regions.graph().node(id);
  if (!node.operation) return regions.facts[id].cut ? at_cut(subject_.cuts.at(id)) : regions.leaves[id]();
  std::vector<Tensor> operands;
  for (const NodeId operand : regions.sources_of(id)) operands.push_back(*values_[operand]);
  if (operands.size() < node.operands.size()) return operands[0];
  // The quick kernels are no better than an f64 backend.
  const bool is_f64 =
      regions.facts[id].role ? regions.facts[id].storage.dtype == f64 : node.type.dtype == f64;
  return evaluate_widened(node, operands, arrays_.context(!is_f64));
}

Tensor History::at_cut(const TiledSubject::Place& cut) const {
  std::vector<Tensor> tensors;
  std::vector<Box> boxes;
  for (const std::size_t part : parts_.at(cut.claim)) {
    const Box& held = subject_.claims[part].box;
    std::optional<Box> box = common_part(cut.box, held);
    if (!box) continue;
    boxes.push_back(*box);
    for (std::size_t axis = 0; axis < held.start.size(); ++axis) box->start[axis] -= held.start[axis];
    tensors.push_back(part_of(*values_[subject_.regions.claims[part].node], *box));
  }
  return joined(tensors, boxes, [&](std::int64_t axis, const std::vector<Tensor>& parts, const Shape& shape) {
    return evaluate_widened(primitive::Concat{axis}, parts, {parts[0].dtype(), shape}, arrays_.context(true));
  });
}

}  // namespace halfulp::checking
