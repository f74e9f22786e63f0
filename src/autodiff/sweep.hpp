#pragma once

#include <optional>
#include <vector>

#include "graph/recorder.hpp"

namespace halfulp {

struct Seed {
  NodeId node;
  Value cotangent;
};

/// The nodes whose gradients are asked for; no list is all of them.
using Wrt = std::optional<std::vector<NodeId>>;

/// What a sweep tells its caller, and lets it take over.
class SweepListener {
 public:
  virtual ~SweepListener() = default;

  /// A node has terms, and is next.
  virtual void entering(NodeId /*id*/) {}
  /// It is then given their sum.
  virtual void reached(NodeId /*id*/, const Value& /*gradient*/) {}

  /// `id` has one more term, the last. Any but that one may be taken away, and added in `total`.
  virtual void arrived(NodeId /*id*/, Values& /*terms*/) {}
  /// The fan-in.
  virtual Value total(NodeId id, const Values& terms);

  /// The gradient of `view` is as large as the view and serves nothing else, since that of `read` goes
  /// straight to the view's source. Without a wrt list, returns whether the sweep may leave it out.
  virtual bool postpones(NodeId /*view*/, NodeId /*read*/) { return false; }
};

/// The one reverse scan. It goes from the seeds down to node 0, and runs the rule of each edge that passes a
/// cotangent on toward `wrt`, through the recorder of the seeds. Many small reads of one value are summed
/// without their rules, to the same bits.
void sweep(const std::vector<Seed>& seeds, const Wrt& wrt, SweepListener& listener);

/// Records a sweep on the tape of the seeds. The gradient of a node that it does not reach is a constant +0.
Values record_gradients(const std::vector<Seed>& seeds, const std::vector<NodeId>& wrt);

/// Refuses a symbol that is not of a floating-point value of `graph`.
NodeId differentiable_id(const Graph& graph, Symbol symbol);
std::vector<NodeId> differentiable_ids(const Graph& graph, const Symbols& symbols);
/// Refuses a target that needs an explicit seed.
void require_scalar_target(const Graph& graph, NodeId target);
/// Refuses a seed, tangent or vector of another type than the node's.
void require_seed(const Graph& graph, NodeId node, const TensorType& seed);

}  // namespace halfulp
