#pragma once

#include <cstdint>

#include <halfulp/dtype.hpp>

#include "kernels/sums/contract/measures.hpp"
#include "kernels/sums/undecided.hpp"

// The vector loops that round the sums of a contraction, where their error bounds decide the bits.
namespace halfulp::kernels::sums {

/// One row of sums on its way to the result.
struct SumRow {
  DType dtype;
  std::int64_t row, columns;
  const double *high, *low, *addend;  ///< the last two may be null
  /// With m = row_size * column_sizes[j], the error of a sum is at most m * error_scale, and is zero if
  /// m * exact_scale is below the product of the lines' lowest bits.
  double row_size;
  const double* column_sizes;
  double error_scale, exact_scale;
  bool has_padding;
  const LineBits *left, *right;  ///< null until the bits are scanned
  std::int64_t words;
  const std::byte* upcoming;  ///< results that will be written soon
};

struct RoundingLoops {
  /// Rounds plain f64 sums to a narrower dtype by their error bound alone. Returns how many stay undecided.
  std::int64_t (*round_bounded)(const SumRow& sums, std::byte* out, Undecided& open);
  /// The same for finite sums whose bits have been scanned. It also settles those that have no term but
  /// zeros, and returns their number.
  std::int64_t (*round_sparse)(const SumRow& sums, std::byte* out, Undecided& open);
  /// Rounds each vector that has a `wanted` sum, with all that is known of it.
  Undecided (*round_with_bits)(const SumRow& sums, const Undecided& wanted, std::byte* out);
};

const RoundingLoops& rounding_loops(Kernels kernels);

}  // namespace halfulp::kernels::sums
