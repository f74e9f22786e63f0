#pragma once

#include <cstdint>
#include <string>

#include <halfulp/graph.hpp>

namespace halfulp::proofs {

/// A constant of this value is printed as the variable `k`, so that an attribute can have any value.
inline constexpr double any_attribute = 0.123456789;

/// How `result` is computed from the inputs of its graph, as a term of Calculus/Primitives.v. Composites are
/// replaced by the programs that run for them. Each value must have one element, or be a row of `length`,
/// which is printed as `n`. An input stands for the Coq variable of its name.
std::string term_for(const Graph& graph, const Value& result, std::int64_t length = 0);

}  // namespace halfulp::proofs
