#pragma once

#include <span>

#include <halfulp/graph.hpp>

#include "kernels/kernels.hpp"

// The reference of `check` and `study`: the network with f64 in place of every floating-point dtype. A cast
// that the user recorded still rounds. What only moves elements may keep their dtype.
namespace halfulp {

/// Whether each element of the result is an element of an operand.
bool only_moves(const Primitive& primitive);

Tensor evaluate_widened(const Primitive& primitive, std::span<const Tensor> operands,
                        const TensorType& result, const kernels::Context& context);
Tensor evaluate_widened(const Node& node, std::span<const Tensor> operands, const kernels::Context& context);

}  // namespace halfulp
