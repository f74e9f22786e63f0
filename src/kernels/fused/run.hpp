#pragma once

#include <span>

#include "kernels/fused/region.hpp"
#include "kernels/kernels.hpp"

namespace halfulp::kernels::fused {

Tensor run(const Region& region, std::span<const Tensor> inputs, const Context& context);

}  // namespace halfulp::kernels::fused
