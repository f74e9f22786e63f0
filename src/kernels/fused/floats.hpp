#pragma once

#include <optional>
#include <span>

#include "kernels/fused/region.hpp"

// `fast` numerics in f32 lanes, for results of f32 or narrower. Recipes count on the range of f64, so both
// functions give nothing where that of f32 may not have been enough, and where a function has no f32 kernel.
// The caller then computes in f64.
namespace halfulp::kernels::fused {

/// Without `fast`, it takes only regions that round nothing on the way, and gives their exact bits.
std::optional<Tensor> run_in_floats(const Region& region, std::span<const Tensor> inputs,
                                    const Context& context);

/// For an elementary function or a power.
std::optional<Tensor> evaluate_in_floats(const Primitive& primitive, std::span<const Tensor> operands,
                                         const TensorType& result, const Context& context);

}  // namespace halfulp::kernels::fused
