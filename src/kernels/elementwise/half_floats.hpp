#pragma once

#include <halfulp/dtype.hpp>

#include "kernels/elementwise/spans.hpp"

namespace halfulp::kernels::elementwise {

/// Casts between a 16-bit float and f32 that stay in f32 lanes. Both give the canonical NaN.
struct HalfCasts {
  Kernel to_f32 = nullptr;
  Kernel from_f32 = nullptr;
};

/// For bf16, and for f16 on x86, which has instructions for it. Otherwise they are null.
HalfCasts half_casts(Kernels kernels, DType dtype);

}  // namespace halfulp::kernels::elementwise
