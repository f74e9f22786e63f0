#include "check/regions/groups.hpp"

#include <algorithm>

namespace halfulp::checking {
namespace {

/// A node may be computed this often for nothing. A layer's attention is needed forward, and by four
/// gradients.
constexpr int free_uses = 6;

class Grouping {
 public:
  explicit Grouping(const Regions& regions)
      : graph_(regions.graph()), uses_(graph_.size()), last_claim_(graph_.size()) {
    for (NodeId id = 0; id < graph_.size(); ++id) work_.push_back(work_of(graph_, id));
  }

  void add(std::size_t claim, NodeId node) {
    const std::size_t current = firsts_.empty() ? 0 : firsts_.back();
    double fresh = 0;
    std::vector<NodeId> open{node}, known;
    walk(claim, open, [&](NodeId id) {
      if (uses_[id] > 0) known.push_back(id);
      if (uses_[id] == 0) fresh += work_[id];
      return uses_[id] == 0;
    });

    // The earliest claim that has computed what would be costly to compute again.
    std::size_t first = claim;
    double repeated = 0, copied = 0;
    walk(claim, known, [&](NodeId id) {
      if (2 * repeated > fresh) return false;
      copied += work_[id];
      if (uses_[id] < free_uses && last_claim_[id] < current) return true;
      repeated += work_[id];
      first = std::min(first, last_claim_[id]);
      return true;
    });
    if (2 * repeated <= fresh) {
      firsts_.push_back(claim);
      works_.push_back(copied);
    }
    while (2 * repeated > fresh && firsts_.back() > first) {
      firsts_.pop_back();
      works_[works_.size() - 2] += works_.back();
      works_.pop_back();
    }
    works_.back() += fresh + 1;
  }

  std::vector<Group> finish(std::size_t claims) const {
    std::vector<Group> groups;
    for (std::size_t claim = 0; claim < claims; ++claim) {
      if (groups.size() < firsts_.size() && firsts_[groups.size()] == claim)
        groups.push_back({{}, works_[groups.size()]});
      groups.back().claims.push_back(claim);
    }
    return groups;
  }

 private:
  /// Goes from the `open` operations to their operands, through those that `enters` and the claim has not
  /// used.
  template <class Enters>
  void walk(std::size_t claim, std::vector<NodeId> open, const Enters& enters) {
    while (!open.empty()) {
      const NodeId id = open.back();
      open.pop_back();
      const Node& node = graph_.node(id);
      if (!node.operation || (uses_[id] > 0 && last_claim_[id] == claim) || !enters(id)) continue;
      ++uses_[id];
      last_claim_[id] = claim;
      open.insert(open.end(), node.operands.begin(), node.operands.end());
    }
  }

  const Graph& graph_;
  std::vector<double> work_;
  std::vector<int> uses_;
  std::vector<std::size_t> last_claim_;
  /// By group.
  std::vector<std::size_t> firsts_;
  std::vector<double> works_;
};

}  // namespace

std::vector<Group> groups_of(const Regions& regions) {
  Grouping grouping(regions);
  for (std::size_t claim = 0; claim < regions.claims.size(); ++claim)
    grouping.add(claim, regions.claims[claim].node);
  return grouping.finish(regions.claims.size());
}

}  // namespace halfulp::checking
