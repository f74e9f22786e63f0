#pragma once

#include <bit>
#include <cmath>
#include <vector>

#include "spec/spec.hpp"
#include "support/tensors.hpp"

namespace halfulp::test {

inline Tensor defined(const Primitive& primitive, const std::vector<Tensor>& operands, Shape shape,
                      std::optional<DType> dtype = {}) {
  return spec::evaluate(primitive, operands, {dtype.value_or(operands[0].dtype()), std::move(shape)});
}

inline Tensor row(const std::vector<double>& values, DType dtype = f32) {
  return Tensor::of({std::ssize(values)}, values, dtype);
}

/// 0, 1, 2, ... in row-major order.
inline Tensor counting(const Shape& shape, DType dtype = f32) {
  std::vector<double> values(element_count(shape));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i);
  return Tensor::of(shape, values, dtype);
}

/// The same bits, so a NaN must be the positive quiet one.
inline ::testing::AssertionResult is(double got, double expected) {
  if (std::bit_cast<std::uint64_t>(got) == std::bit_cast<std::uint64_t>(expected)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "got " << Tensor::scalar(got, f64) << ", expected " << Tensor::scalar(expected, f64);
}

}  // namespace halfulp::test
