#pragma once

#include <span>

#include <halfulp/graph.hpp>

namespace halfulp {

/// One operand's share of a cotangent, under the conventions of its tape: by the operation's closed form, or
/// else by differentiating its recipe.
Value pullback(const Operation& operation, std::size_t operand, const Value& cotangent,
               std::span<const Value> operands);

/// Of two composites with the same steps. A recipe may have a built-in one's name and steps, and a rule of
/// its own.
bool same_derivatives(const std::shared_ptr<const Operation>& a, const std::shared_ptr<const Operation>& b);

}  // namespace halfulp
