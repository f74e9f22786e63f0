#pragma once

#include <cstdint>

#include <halfulp/numerics.hpp>

#include "kernels/sums/undecided.hpp"

// The vector loops that multiply in a contraction. Every array is padded to whole cache lines.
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
};

const TileLoops& tiles(Kernels kernels);

}  // namespace halfulp::kernels::sums
