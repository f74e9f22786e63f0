#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include <halfulp/primitive.hpp>

// Matrix products and convolutions, both as the matrix products that a unit is given.
namespace halfulp::emulated {

/// A stack of matrices within a tensor. A line is a row of a first factor, or a column of a second.
struct Factor {
  /// In place of an offset: a zero of a convolution's padding.
  static constexpr std::int64_t padding = std::numeric_limits<std::int64_t>::min();
  /// Gives the offsets from the tensor's `data()` of consecutive terms of one line.
  using Locate = std::function<void(std::int64_t matrix, std::int64_t line, std::int64_t first_term,
                                    std::span<std::int64_t> offsets)>;

  Tensor tensor;
  Locate locate;
};

/// The matrices in the last two axes. Each axis is -1 or -2.
Factor matrices_in(const Tensor& x, std::int64_t line_axis, std::int64_t depth_axis);

struct MatrixProducts {
  std::int64_t matrices, rows, columns, depth;
  Factor first, second;
  /// An element's position in the result is the sum of these two.
  std::function<std::int64_t(std::int64_t matrix, std::int64_t row)> row_position;
  std::function<std::int64_t(std::int64_t column)> column_position;
  /// Powers of two in the factors' shapes, which the unit applies to their elements.
  std::optional<Factor> first_scales, second_scales;
};

/// Of a[..., m, k] and b[..., k, n], with equal leading extents.
MatrixProducts products_of(const Tensor& a, const Tensor& b);

/// Between them they give each element of the result once.
std::vector<MatrixProducts> products_of(const primitive::Conv& conv, const Tensor& first,
                                        const Tensor& second, const Shape& result);

}  // namespace halfulp::emulated
