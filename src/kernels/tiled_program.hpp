#pragma once

#include <functional>

#include "kernels/certified/balls.hpp"
#include "kernels/kernels.hpp"

// Composites whose steps are far larger than their operands, such as attention, run in tiles.
namespace halfulp::kernels {

/// Whether it would hold a value of over 32 MiB. Steps that only match their operands are fused.
bool needs_tiles(const Program& program);

/// The result of `run(program, operands)`, from runs of smaller programs. Those of one tile follow each other
/// and share their operands. `most` is as for `Tiling`.
Tensor in_tiles(const Program& program, std::span<const Tensor> operands, const Context& context,
                const std::function<Tensor(const Program&, std::span<const Tensor>)>& run,
                double most = 0x1p21);
certified::Balls in_tiles(
    const Program& program, std::span<const certified::Balls> operands, const Context& context,
    const std::function<certified::Balls(const Program&, std::span<const certified::Balls>)>& run,
    double most = 0x1p21);

}  // namespace halfulp::kernels
