#pragma once

#include "kernels/fused/region.hpp"

namespace halfulp::kernels::fused {

/// Gives `region` a first tier, if its result is narrower than f64 and it has a function worth estimating.
void add_first_tier(Region& region);

}  // namespace halfulp::kernels::fused
