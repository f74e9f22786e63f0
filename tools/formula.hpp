#pragma once

#include <string>
#include <vector>

#include <halfulp/graph.hpp>

namespace halfulp::tools {

/// The operations and the constants of a formula, each in the order of recording.
struct Outline {
  std::vector<std::string> steps, constants;
};
Outline outline_of(const Graph& graph, NodeId result);

/// A node as a formula over the names of its graph's inputs. Shapes and axes are left out, a rule that is a
/// composite is written out, and a term that is used twice gets a name.
/// `symbols` stand for the constants of its `Outline`.
std::string formula(const Graph& graph, NodeId result, std::vector<std::string> symbols);

}  // namespace halfulp::tools
