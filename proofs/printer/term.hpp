#pragma once

#include <string>

#include <halfulp/graph.hpp>

#include "spelling.hpp"

// How `result` is computed from the inputs of its graph. Composites are replaced by the programs that run for
// them. An input's name is the Coq term that it stands for.
namespace halfulp::proofs {

/// One element, as a term of Calculus/Primitives.v. No step may move elements.
std::string element_term(const Graph& graph, const Value& result);
/// The whole tensor, as a term of Calculus/TensorPrimitives.v.
std::string tensor_term(const Graph& graph, const Value& result, const Spelling& spelling);

}  // namespace halfulp::proofs
