#pragma once

#include <string>

#include <halfulp/graph.hpp>

namespace halfulp::tools {

/// A node as a formula over the names of its graph's inputs. Shapes and axes are left out, a rule that is a
/// composite is written out, and a term that is used twice gets a name.
std::string formula(const Graph& graph, NodeId result);

}  // namespace halfulp::tools
