#pragma once

#include <optional>
#include <span>

#include "kernels/kernels.hpp"
#include "tensor/scaled_product.hpp"

namespace halfulp::emulated {

/// The levels are multiplied on the unit, and the scales applied to its sums in f32. Empty where no kernel
/// does that, and the factors have to be dequantised first.
std::optional<Tensor> scaled_on_unit(const ScaledProduct& product, std::span<const Tensor> operands,
                                     const TensorType& result, const Emulated& arithmetic,
                                     const kernels::Context& context);

}  // namespace halfulp::emulated
