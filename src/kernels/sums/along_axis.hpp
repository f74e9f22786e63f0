#pragma once

#include "kernels/sums/matrix.hpp"

namespace halfulp::kernels::sums {

/// The layout of an array whose depth is `axis`, and whose lines are all its other axes.
inline Layout along_axis(std::int64_t axis, const Shape& shape, const Strides& strides,
                         bool reversed = false) {
  Layout layout;
  for (std::int64_t other = 0; other < std::ssize(shape); ++other) {
    if (other != axis) layout.lines.append(shape[other], strides[other]);
  }
  if (reversed) layout.depth.append({(shape[axis] - 1) * strides[axis]});
  layout.depth.append(shape[axis], reversed ? -strides[axis] : strides[axis]);
  return layout;
}

inline Matrix along_axis(std::int64_t axis, const Tensor& x, bool reversed = false) {
  Matrix matrix(x);
  static_cast<Layout&>(matrix) = along_axis(axis, x.shape(), x.strides(), reversed);
  return matrix;
}

}  // namespace halfulp::kernels::sums
