#pragma once

#include <optional>

#include "check/regions/regions.hpp"

namespace halfulp::checking {

/// The same regions, node for node, as a backend computes them that takes the second operand of every
/// `or_as`. Empty if they have none.
std::optional<Regions> with_substitutes(const Regions& regions);

}  // namespace halfulp::checking
