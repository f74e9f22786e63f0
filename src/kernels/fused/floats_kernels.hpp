#pragma once

#include "kernels/elementwise/spans.hpp"

// Kernels on spans of floats, each within a few ULP. NaN stands for "unknown": a kernel gives it for an
// argument that may have underflowed or overflowed on its way, and every kernel passes it on, also a
// comparison. Only a selection that is known drops it. False and true are 0 and 1.
namespace halfulp::kernels::fused {

struct FloatKernels {
  /// Null for a function that has none.
  elementwise::Kernel (*map)(primitive::Unary function);
  elementwise::Kernel (*zip)(primitive::Binary function);
  elementwise::Kernel select;
  /// A sum, which is taken in f64, a mean, a maximum or a minimum of each row.
  void (*reduce_rows)(primitive::Reduction kind, double last_term, const float* x, std::size_t rows,
                      std::size_t columns, float* result);
  /// May write a vector past the end.
  void (*spread_rows)(elementwise::Source x, std::size_t rows, std::size_t columns, float* result);
  bool (*all_finite)(const float* x, std::size_t count);
};

const FloatKernels& float_kernels(Kernels kernels);

}  // namespace halfulp::kernels::fused
