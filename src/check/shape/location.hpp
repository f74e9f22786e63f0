#pragma once

#include <halfulp/check.hpp>

#include "check/shape/errors.hpp"

namespace halfulp::checking {

/// Fills in the finding's `where` and `map`. `squares` has each element's squared error over its variance.
void locate(const Shape& shape, const Elements& squares, Finding& finding);

}  // namespace halfulp::checking
