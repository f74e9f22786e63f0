#pragma once

#include <optional>
#include <span>

#include "kernels/kernels.hpp"

namespace halfulp::kernels::elementwise {

/// The result of a `Map`, `Zip`, `Select` or `Cast`; empty for other primitives. It repeats along each axis
/// along which all operands do.
std::optional<Tensor> evaluate(const Primitive& primitive, std::span<const Tensor> operands,
                               const TensorType& result, const Context& context);

}  // namespace halfulp::kernels::elementwise
