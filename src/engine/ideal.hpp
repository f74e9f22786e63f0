#pragma once

#include <span>

#include "engine/pass.hpp"

namespace halfulp {

/// The `wanted` nodes in real arithmetic, each rounded to its dtype. `leaves` holds every leaf that they
/// need. The slots of other nodes stay empty. Use it inside `with_threads`.
Results evaluate_ideal(const Graph& graph, const Slots& leaves, std::span<const NodeId> wanted,
                       const Ideal& ideal, const Execution& execution);

}  // namespace halfulp
