#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include <halfulp/graph.hpp>
#include <halfulp/run.hpp>

namespace halfulp {

/// One place for each node of a graph. An empty one is masked.
using Slots = std::vector<std::optional<Tensor>>;

/// What a pass or a scan leaves.
struct Results {
  Slots slots;
  std::map<NodeId, Enclosure> enclosures;  ///< under `ideal`, for results with uncertified elements

  std::optional<Enclosure> enclosure(NodeId id) const;
};

/// Refuses a tensor for a leaf that has another shape or dtype.
void require_recorded_type(const Graph& graph, NodeId id, const Tensor& tensor);

/// The values of the leaves that are `needed`. Refuses parameters and feeds that do not fit the graph.
Slots bind_leaves(const Graph& graph, const std::vector<bool>& needed, const Parameters& parameters,
                  const Feeds& feeds);

/// The `wanted` nodes in real arithmetic, each rounded to its dtype. `leaves` holds every leaf that they
/// need. The slots of other nodes stay empty. Use it inside `with_threads`.
Results evaluate_ideal(const Graph& graph, const Slots& leaves, std::span<const NodeId> wanted,
                       const Ideal& ideal, const Execution& execution);

}  // namespace halfulp
