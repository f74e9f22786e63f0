#pragma once

#include <span>

#include <halfulp/graph.hpp>

namespace halfulp {

/// Throws `TrapError` if `result` has a NaN or an infinity that it did not inherit from an operand.
void trap_if_made(const Operation& operation, std::span<const Tensor> operands, const Tensor& result);

}  // namespace halfulp
