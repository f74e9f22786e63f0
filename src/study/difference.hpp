#pragma once

#include <cstdint>

#include <halfulp/tensor.hpp>

namespace halfulp::study {

/// How two tensors of one shape differ. Any two NaNs are alike, and the two zeros differ by no distance.
struct Difference {
  DType dtype;  ///< floats of two dtypes are both rounded to the less precise one
  std::int64_t different = 0;
  std::int64_t lone_nans = 0;  ///< where only one is a NaN
  std::uint64_t distance = 0;  ///< the largest among the others, in ULPs or units
  std::int64_t worst = -1;     ///< the first lone NaN, else the first at that distance
};

Difference difference_of(const Tensor& a, const Tensor& b);

}  // namespace halfulp::study
