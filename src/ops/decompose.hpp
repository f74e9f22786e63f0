#pragma once

#include <memory>

#include "ops/composite.hpp"

namespace halfulp {

std::unique_ptr<const Program> flatten(const Composite& composite);

/// As `decompose`, but for `check`: the declarations stay, nothing is kept for a gradient's sake, and the
/// kind in each node's label is the innermost composite that the step belongs to.
Network unfolded(const Network& network);

}  // namespace halfulp
