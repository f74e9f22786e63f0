#pragma once

#include <functional>

#include "kernels/kernels.hpp"

// Composites whose steps are far larger than their operands, such as attention, run in tiles.
namespace halfulp::kernels {

/// 32 MiB of f64.
inline constexpr double most_inner_elements = 0x1p22;

/// Whether it would hold a value of over `most` elements. Steps that only match their operands are fused.
bool needs_tiles(const Program& program, double most = most_inner_elements);

/// The result of `run(program, operands)`, from runs of smaller programs. Those of one tile follow each other
/// and share their operands.
Tensor in_tiles(const Program& program, std::span<const Tensor> operands, const Context& context,
                const std::function<Tensor(const Program&, std::span<const Tensor>)>& run,
                double most = most_inner_elements);

}  // namespace halfulp::kernels
