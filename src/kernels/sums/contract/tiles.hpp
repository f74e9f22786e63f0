#pragma once

#include <cstdint>

#include <halfulp/dtype.hpp>
#include <halfulp/numerics.hpp>

#include "kernels/sums/undecided.hpp"

// The vector loops of a contraction. Every array is padded to whole cache lines.
namespace halfulp::kernels::sums {

/// A packed chunk of an operand: element (line j, depth k) is data[k * pitch + j * line_step]. Only
/// `Multiply`, the thin loops and `add_squares` take a `line_step`, and then the pitch is 1.
template <class Element>
struct Panel {
  Element* data;
  std::int64_t lines, depth, pitch;
  std::int64_t line_step = 1;
};

/// The deepest `Panel`. A strip of this depth fills 24 KiB.
inline constexpr std::int64_t most_depth = 128;

/// The `line_step` of the left side of `Multiply`: an odd number of cache lines.
template <class Element>
inline constexpr std::int64_t row_step = most_depth + 64 / sizeof(Element);

/// Pairs of cache lines that the tiles fetch while they compute, so that reading memory takes no time of its
/// own.
struct Prefetches {
  static constexpr std::int64_t depth_between = 8;
  static constexpr std::int64_t bytes = 128;

  const std::byte* const* next = nullptr;
  const std::byte* const* end = nullptr;
  std::int64_t per_tile = 0;  ///< at most one for every `depth_between` terms is fetched
};

/// Adds left' * right to `sums`, whose rows lie `pitch` apart. If `first`, it overwrites them. The left side
/// has the `row_step`, and rows up to a multiple of 8. The right side is a strip, whose pitch is
/// `strip_lines`, or a few lines that are laid out as the left.
template <class Element>
using Multiply = void (*)(const Panel<Element>& left, const Panel<Element>& right, Element* sums,
                          std::int64_t pitch, bool first, Prefetches& prefetches);

/// Writes `count` sums, each with its addend unless that is null. Returns whether any of the sums is NaN.
template <class Element>
using FinishRow = bool (*)(const Element* sums, const Element* addend, std::int64_t count, Element* out);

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
  std::int64_t tile_bytes;  ///< of the sums that the registers hold
  Multiply<float> multiply_floats;
  Multiply<double> multiply;
  FinishRow<float> finish_floats;
  FinishRow<double> finish;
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
  /// The same for finite sums whose bits have been scanned. It also settles those that have no term but
  /// zeros, and returns their number.
  std::int64_t (*round_sparse)(const SumRow& sums, std::byte* out, Undecided& open);
  /// Rounds each vector that has a `wanted` sum, with all that is known of it.
  Undecided (*round_with_bits)(const SumRow& sums, const Undecided& wanted, std::byte* out);
};

const TileLoops& tiles(Kernels kernels);

}  // namespace halfulp::kernels::sums
