#pragma once

#include <halfulp/ops.hpp>

// JAX sums the gradient of a broadcast, as that of a bias, in the data's own dtype. On the CPU, XLA then
// rounds each partial sum.
namespace halfulp {

/// Whether that is so for data of this dtype.
bool is_narrow_in_jax(const Conventions& conventions, DType dtype);

/// `sum(x, axes, true)`, declared to be computed as XLA does. For a recipe or a rule.
Value sum_as_xla(const Value& x, const Axes& axes);

}  // namespace halfulp
