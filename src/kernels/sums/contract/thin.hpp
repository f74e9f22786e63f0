#pragma once

#include "kernels/sums/contract/tiles.hpp"
#include "kernels/sums/matrix.hpp"

namespace halfulp::kernels::sums {

/// Products of a few rows with narrow columns that are read where they lie. Both functions add to the sums,
/// and add the squares of each column's elements to `squares`.
struct ThinLoops {
  static constexpr std::int64_t most_rows = 4;
  /// Rows that lie a power of two apart share a set of the first-level cache, which may have only eight ways.
  static constexpr std::int64_t depth_across = 8;
  static constexpr std::int64_t depth_along = 2048;

  /// Whether `multiply_along` is the way to multiply so many rows with these columns. Each of its sums ends
  /// with adding up a vector's lanes, which is worth its cost only in a deep product.
  static bool goes_along(std::int64_t rows, const Matrix& columns) {
    const std::int64_t depth = columns.depth.count();
    return rows <= 16 && columns.depth.run_length() == depth && depth >= (rows == 1 ? 32 : 256);
  }

  std::int64_t lanes;
  /// Vectors run across the columns. The next call will read `ahead` elements further on.
  void (*multiply_across)(const Panel<double>& left, const std::byte* right, const OffsetList& columns,
                          const OffsetList& depth, std::int64_t ahead, double* sums, std::int64_t pitch,
                          double* squares);
  /// Vectors run along the depth, in which the elements of both sides are neighbours.
  void (*multiply_along)(const Panel<double>& left, const std::byte* right, const OffsetList& columns,
                         double* sums, std::int64_t pitch, double* squares);
};

/// For columns of `dtype`.
ThinLoops thin_loops(Kernels kernels, DType dtype);

}  // namespace halfulp::kernels::sums
