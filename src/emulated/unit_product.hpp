#pragma once

#include <optional>

#include "emulated/factor.hpp"
#include "kernels/kernels.hpp"
#include "tensor/buffer.hpp"

// What a library builds round a matrix unit: tiles, restarts, a split of the depth, and the addend.
namespace halfulp::emulated {

/// The format in which the unit receives a factor of `dtype`. Empty if that is f32 or f64, which no unit
/// takes.
std::optional<NumberFormat> format_on_unit(DType dtype, const Emulated& arithmetic);

/// Writes the elements of `result` that `products` give. Both factors have a `format_on_unit`, and `addend`
/// has the shape of the result.
void multiply_on_unit(const MatrixProducts& products, const std::optional<Tensor>& addend,
                      const TensorBuffer& result, const Emulated& arithmetic,
                      const kernels::Context& context);

/// Whether products without a unit are chains of fused multiply-adds in f32, as on a GPU's ordinary cores.
bool is_fused_in_f32(const Emulated& arithmetic, DType native);
/// Those are a unit with exact blocks of one term, which is far faster than `Accumulator`, and gives its
/// bits. Not for `Kernels::spec`.
void multiply_fused_in_f32(const MatrixProducts& products, const std::optional<Tensor>& addend,
                           const TensorBuffer& result, const Emulated& arithmetic, DType native,
                           const kernels::Context& context);

}  // namespace halfulp::emulated
