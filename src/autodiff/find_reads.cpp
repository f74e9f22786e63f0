#include <limits>

#include "autodiff/reads.hpp"
#include "tensor/reshape.hpp"
#include "tensor/strided.hpp"

namespace halfulp {
namespace {

using namespace primitive;

/// An element costs about this many times more as a scattered update than as part of a whole term.
constexpr double scatter_cost = 8;
/// Fewer reads that cover their source cannot repay that.
constexpr std::size_t fewest_terms = 16;
/// Bounds the recursion. A longer chain of views ends at its last slice within this many.
constexpr int longest_path = 16;

constexpr NodeId seed = std::numeric_limits<NodeId>::max();

/// For each node, the nodes that will give it a term, found without running a rule.
class Consumers {
 public:
  Consumers(const Graph& graph, std::span<const NodeId> seeds, const std::vector<bool>& leads)
      : lists_(leads.size()) {
    links_.reserve(2 * leads.size());
    for (const NodeId id : seeds) add(id, seed);
    for (NodeId id = leads.size(); id-- > 0;) {
      if (count(id) == 0) continue;
      const std::vector<NodeId>& operands = graph.node(id).operands;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        if (leads[operands[i]] && graph.passes_cotangent(id, i)) add(operands[i], id);
      }
    }
  }

  std::size_t count(NodeId id) const { return lists_[id].count; }

  /// In the order of their terms.
  std::vector<NodeId> of(NodeId id) const {
    std::vector<NodeId> consumers(count(id));
    std::size_t link = lists_[id].last;
    for (std::size_t i = consumers.size(); i-- > 0; link = links_[link].previous)
      consumers[i] = links_[link].consumer;
    return consumers;
  }

 private:
  // Linked through one array, since graphs of scalars would feel an allocation for each node.
  struct List {
    std::size_t count = 0, last = 0;
  };
  struct Link {
    NodeId consumer;
    std::size_t previous;
  };

  void add(NodeId id, NodeId consumer) {
    links_.push_back({consumer, lists_[id].last});
    lists_[id] = {count(id) + 1, links_.size() - 1};
  }

  std::vector<List> lists_;
  std::vector<Link> links_;
};

/// Empty if the primitive is no view, or if strides cannot describe it.
std::optional<Part> viewed(const Primitive& primitive, Part part) {
  if (const auto* slice = std::get_if<Slice>(&primitive)) {
    for (std::size_t axis = 0; axis < part.shape.size(); ++axis) {
      part.offset += slice->start[axis] * part.strides[axis];
      if (slice->shape[axis] > 1) part.strides[axis] *= slice->step[axis];
    }
    part.shape = slice->shape;
    return part;
  }
  if (const auto* permute = std::get_if<Permute>(&primitive)) {
    Part permuted{part.offset};
    for (const std::int64_t axis : permute->order) {
      permuted.shape.push_back(part.shape[axis]);
      permuted.strides.push_back(part.strides[axis]);
    }
    return permuted;
  }
  if (const auto* reshape = std::get_if<Reshape>(&primitive)) {
    if (std::optional<Strides> strides = reshaped_strides(part.shape, part.strides, reshape->shape))
      return Part{part.offset, reshape->shape, std::move(*strides)};
  }
  return std::nullopt;
}

class Finder {
 public:
  Finder(const Graph& graph, const Consumers& consumers) : graph_(graph), consumers_(consumers) {}

  /// Empty unless the reads are worth it.
  std::vector<Term> terms_of(NodeId source) const {
    const Shape& shape = graph_.node(source).type.shape;
    const double whole = size_of(source);
    if (whole == 0) return {};
    std::vector<Term> terms;
    double scattered = whole;
    for (const NodeId consumer : consumers_.of(source)) {
      terms.push_back(follow(consumer, {0, shape, row_major_strides(shape)}, true, longest_path));
      scattered += terms.back().empty() ? whole : size_of(terms.back());
    }
    if (scattered * scatter_cost > whole * static_cast<double>(terms.size())) return {};
    return terms;
  }

 private:
  double size_of(NodeId id) const { return static_cast<double>(element_count(graph_.node(id).type.shape)); }
  double size_of(const Term& term) const {
    double size = 0;
    for (const Read& read : term) size += size_of(read.node());
    return size;
  }

  /// The reads that make up the term of `id`, whose operand is `part`. `sum_of_reads` rounds a term once, so
  /// only one node on a path may add cotangents: a view with several consumers, or a gather of several
  /// places.
  Term follow(NodeId id, const Part& part, bool may_add, int room) const {
    if (id == seed || room == 0) return {};
    const Node& node = graph_.node(id);
    const Primitive* primitive = node.operation->primitive();
    if (primitive == nullptr) return {};
    if (const auto* gather = std::get_if<Gather>(primitive))
      return may_add || node.type.shape[gather->axis] <= 1 ? Term{{{id}, part}} : Term();

    const std::optional<Part> view = viewed(*primitive, part);
    if (!view) return {};
    Term reads = size_of(id) > 0 ? follow_consumers(id, *view, may_add, room - 1) : Term();
    for (Read& read : reads) read.path.push_back(id);
    if (reads.empty() && std::holds_alternative<Slice>(*primitive)) return {{{id}, *view}};
    return reads;
  }

  /// Empty unless all of them are reads.
  Term follow_consumers(NodeId id, const Part& part, bool may_add, int room) const {
    const std::size_t count = consumers_.count(id);
    if (count >= fewest_terms || (count > 1 && !may_add)) return {};
    Term all;
    for (const NodeId consumer : consumers_.of(id)) {
      const Term reads = follow(consumer, part, may_add && count == 1, room);
      if (reads.empty()) return {};
      all.insert(all.end(), reads.begin(), reads.end());
    }
    return size_of(all) * (count > 1 ? scatter_cost : 1) <= size_of(id) ? all : Term();
  }

  const Graph& graph_;
  const Consumers& consumers_;
};

}  // namespace

ReadSources find_read_sources(const Graph& graph, std::span<const NodeId> seeds,
                              const std::vector<bool>& leads) {
  const Consumers consumers(graph, seeds, leads);
  ReadSources sources;
  for (NodeId id = 0; id < leads.size(); ++id) {
    if (consumers.count(id) < fewest_terms) continue;
    if (std::vector<Term> terms = Finder(graph, consumers).terms_of(id); !terms.empty())
      sources.emplace(id, std::move(terms));
  }
  return sources;
}

}  // namespace halfulp
