#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/recorder.hpp"

namespace halfulp {

struct Seed {
  NodeId node;
  Value cotangent;
};

/// The nodes whose gradients are asked for; no list is all of them.
using Wrt = std::optional<std::vector<NodeId>>;

/// The one reverse scan. It goes from the seeds down to node 0, and runs the rule of each edge that passes a
/// cotangent on toward `wrt`, through the recorder of the seeds. `entering` is told of each node that has
/// terms, and `reached` is then given their sum.
void sweep(const std::vector<Seed>& seeds, const Wrt& wrt, const std::function<void(NodeId)>& entering,
           const std::function<void(NodeId, const Value&)>& reached);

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
