#pragma once

#include <span>

#include <halfulp/graph.hpp>

namespace halfulp {

/// One operand's share of a cotangent, under the conventions of its tape: by the operation's closed form, or
/// else by differentiating its recipe.
Value pullback(const Operation& operation, std::size_t operand, const Value& cotangent,
               std::span<const Value> operands);

}  // namespace halfulp
