#pragma once

#include <cstdint>

#include "emulated/units.hpp"

// The arithmetic inside a matrix unit, on factors that are laid out for it.
namespace halfulp::emulated {

/// A row of the table with its accumulator chosen.
struct BlockRule {
  BlockRule(const UnitRow& of, const NumberFormat& totals)
      : row(of),
        accumulator(totals),
        in_f16(totals.bits == 16),
        precision(in_f16 ? totals.precision : of.precision),
        floor(in_f16 ? *of.f16_floor : of.floor) {}

  UnitRow row;
  NumberFormat accumulator;
  bool in_f16;
  int precision, floor;
};

/// In `aligned_products`, the fraction bits that the products' sum keeps when the total joins it, and that
/// the result keeps before it is rounded.
inline constexpr int joined_fraction_bits = 32, unrounded_fraction_bits = 31;

/// A few rows of a product's first factor, or columns of its second. Term t of line i is at t * `width` + i.
struct Panel {
  static constexpr int width = 8;

  const double* values;
  /// The power of two that each value's exponent field stands for. 0 for a value that is 0 or not finite.
  const double* powers;
  int lines;  ///< how many are in use; the others hold zeros
};

/// Adds `depth` products, a whole number of blocks, to totals[row * `Panel::width` + column]. It may write
/// the totals of lines that are not in use.
using MultiplyPanels = void (*)(const BlockRule& rule, const Panel& rows, const Panel& columns,
                                std::int64_t depth, double* totals);

/// For `Kernels::spec` it is a loop over `add_block`.
MultiplyPanels multiply_panels_for(Kernels kernels);

/// The definition: `total` plus the block that starts at `term`, for one row and column.
double add_block(const BlockRule& rule, const Panel& rows, int row, const Panel& columns, int column,
                 std::int64_t term, double total);

}  // namespace halfulp::emulated
