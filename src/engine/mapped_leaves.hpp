#pragma once

#include <halfulp/graph.hpp>
#include <halfulp/network.hpp>

namespace halfulp {

/// Throws `FileError` if a weight, a constant or an input lies in a mapped file that has changed. Work on
/// them ends with this, and `bind_leaves` starts with it.
void require_leaves_unchanged(const Graph& graph, const Parameters& parameters, const Feeds& feeds = {});

}  // namespace halfulp
