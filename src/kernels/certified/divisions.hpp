#pragma once

#include <optional>

#include "kernels/certified/steps.hpp"

namespace halfulp::kernels::certified {

/// Steps that end in one division, if that takes the place of earlier ones. No precision shows that (1/3)·x
/// is exactly a tie, but x/3 is exact if it is one. The gradient of any mean has that form.
///
/// Where their result is finite and is not zero, it is the real value of `steps` too.
std::optional<Steps> with_division_last(const Steps& steps);

}  // namespace halfulp::kernels::certified
