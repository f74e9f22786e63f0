#pragma once

#include "kernels/elementwise/spans.hpp"

// The second tier: functions in double-double. A result is correctly rounded to f64, or NaN where the kernel
// declines: outside the function's domain, at extreme arguments, and too close to a tie.
namespace halfulp::kernels::elementwise {

/// For a function that has no `basic_kernel`. If it has no kernel at all, this one declines everything.
Kernel precise_kernel(Kernels kernels, primitive::Unary function);
Kernel precise_kernel(Kernels kernels, primitive::Binary function);

}  // namespace halfulp::kernels::elementwise
