#pragma once

#include <cstdint>

#include "emulated/rounder.hpp"

namespace halfulp::emulated {

/// Arrays are read, and totals written, up to the next multiple of this.
inline constexpr int lane_padding = 8;

/// The vector twin of `Rounder::add`: adds a * b[k], which is exact, to totals[k] for k below `width`, which
/// is at most 64. `noise` may be null. Returns a bit for each lane that it leaves to the scalar code.
using AddLanes = std::uint64_t (*)(const BitRounding& rounding, double* totals, double a, const double* b,
                                   const std::uint64_t* noise, int width);

/// Null for `Kernels::spec`.
AddLanes add_lanes_for(Kernels kernels);

}  // namespace halfulp::emulated
