#pragma once

#include <map>
#include <memory>

#include <halfulp/graph.hpp>

// A backend may run a layer norm as one operator where the reference spells out its steps. What the operator
// declares of its gradients then holds for the steps too.
namespace halfulp::checking {

/// For each node that broadcasts the weight or the bias of such a layer norm: the operator's own step there.
std::map<NodeId, std::shared_ptr<const Operation>> rows_of_layer_norms(const Graph& graph);

}  // namespace halfulp::checking
