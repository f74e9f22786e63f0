#pragma once

#include <optional>

#include <halfulp/primitive.hpp>

namespace halfulp {

/// The result of a primitive that only rearranges one operand (`Reshape`, `Permute`, `Broadcast`, `Slice`,
/// `Unfold`, `StopGradient`), sharing its storage wherever strides can say it. Empty for other primitives.
std::optional<Tensor> view_of(const Primitive& primitive, const Tensor& x);

Tensor reshaped(const Tensor& x, Shape shape);
Tensor permuted(const Tensor& x, const Axes& order);
Tensor broadcasted(const Tensor& x, Shape shape);
/// `x` with extent 1 along each axis that only repeats its elements. `broadcasted` undoes it.
Tensor unrepeated(const Tensor& x);

}  // namespace halfulp
