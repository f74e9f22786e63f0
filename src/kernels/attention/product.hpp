#pragma once

#include "kernels/attention/problem.hpp"

namespace halfulp::kernels::attention {

/// out = left·right, or out += left·right. Each sum runs from its first term to its last, and then joins
/// `out`. The columns of `right` and `out` are neighbours, and are read and written to the end of a vector.
struct Product {
  int64_t rows, columns, depth;
  const double* left;
  int64_t row_step, depth_step;
  const double* right;
  int64_t right_pitch;
  double* out;
  int64_t out_pitch;
  bool adds;
};

void multiply(Kernels kernels, const Product& product);

}  // namespace halfulp::kernels::attention
