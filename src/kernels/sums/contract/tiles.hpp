#pragma once

#include <cstdint>

#include <halfulp/dtype.hpp>
#include <halfulp/numerics.hpp>

#include "kernels/sums/undecided.hpp"

// The vector loops of a contraction. Every array is padded to whole cache lines.
namespace halfulp::kernels::sums {

/// A packed chunk of an operand: element (line j, depth k) is data[k * pitch + j * line_step]. Only the left
/// operand of a product, and of `add_squares`, may have a `line_step`, and then its pitch is 1.
template <class Element>
struct Panel {
  Element* data;
  std::int64_t lines, depth, pitch;
  std::int64_t line_step = 1;
};

/// The deepest `Panel`.
template <class Element>
inline constexpr std::int64_t most_depth = 1024 / sizeof(Element);

/// Adds left' * right to `sums`, whose pitch is that of `right`. If `first`, it overwrites them.
template <class Element>
using Multiply = void (*)(const Panel<Element>& left, const Panel<Element>& right, Element* sums, bool first);

/// The least bound on a product that the compensated tier assumes, which keeps it clear of underflow.
inline constexpr double least_product = 0x1p-900;
/// The compensated tier takes at most this depth at a time.
inline constexpr std::int64_t compensated_depth = 128;

/// What a scan of the elements' bits learns of each line, to prove a sum exact or to sign a zero. The masks
/// have a bit for each depth: word w of line j is at [w * pitch + j].
struct LineBits {
  double* lowest_bit;  ///< at most the lowest set bit of any element; infinity if all are zero
  std::uint64_t *negative, *nonzero, *present;
  std::int64_t pitch;
};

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

struct TileLoops {
  Multiply<float> multiply_floats;
  Multiply<double> multiply;
  /// Adds left' * right to high + low, at least where `wanted`, given the largest magnitude in each line.
  void (*multiply_compensated)(const Panel<double>& left, const Panel<double>& right,
                               const double* left_sizes, const double* right_sizes, const Undecided* wanted,
                               double* high, double* low, bool first);

  void (*add_squares)(const Panel<double>& panel, double* totals);
  void (*take_roots)(double* values, std::int64_t count);
  void (*find_largest)(const Panel<double>& panel, double* magnitudes);
  /// Fills the masks from `word` on. `presence` is laid out as the panel, or is null.
  void (*scan_bits)(const Panel<double>& panel, const double* presence, const LineBits& scan_bits,
                    std::int64_t word);

  /// Rounds plain f64 sums to a narrower dtype by their error bound alone. Returns how many stay undecided.
  std::int64_t (*round_bounded)(const SumRow& sums, std::byte* out, Undecided& open);
  /// Rounds each vector that has a `wanted` sum, with all that is known of it.
  Undecided (*round_with_bits)(const SumRow& sums, const Undecided& wanted, std::byte* out);
};

const TileLoops& tiles(Kernels kernels);

}  // namespace halfulp::kernels::sums
