#pragma once

#include <map>
#include <memory>

#include <halfulp/graph.hpp>

// JAX sums the gradient of a broadcast, as that of a bias, in the data's own dtype. On the CPU, XLA then
// rounds each partial sum.
namespace halfulp::checking {

/// In a graph with JAX's conventions, for each broadcast of a narrow float: one whose rule declares that.
std::map<NodeId, std::shared_ptr<const Operation>> broadcasts_of_jax(const Graph& graph);

}  // namespace halfulp::checking
