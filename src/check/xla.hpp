#pragma once

#include <map>
#include <memory>

#include <halfulp/graph.hpp>

// The primitives that XLA takes in several steps on the CPU, and in bf16 or f16 rounds after each.
namespace halfulp::checking {

/// In a graph with JAX's conventions, for each broadcast of a narrow float: one whose rule declares that.
std::map<NodeId, std::shared_ptr<const Operation>> broadcasts_of_jax(const Graph& graph);

/// Likewise, if the node is a sigmoid of a narrow float: one that is declared to be 1 / (1 + exp(-x)).
std::shared_ptr<const Operation> sigmoid_of_jax(const Graph& graph, const Node& node);

}  // namespace halfulp::checking
