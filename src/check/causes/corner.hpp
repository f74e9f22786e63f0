#pragma once

#include <halfulp/network.hpp>

#include "check/region.hpp"
#include "tensor/tiles/box.hpp"

namespace halfulp::checking {

/// A network with no inputs, whose one output is the first `shape` elements of the region's along each axis.
/// It computes little more than those need. No sum is split, so they keep their bits under any numerics.
/// If it `fuses`, what is added to a matrix product becomes the product's addend.
Network corner_of(const Report::Region& region, const Shape& shape, bool fuses);

/// Whether the region adds something to a matrix product that has no addend.
bool can_fuse(const Report::Region& region);

}  // namespace halfulp::checking
