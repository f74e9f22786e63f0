#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include <halfulp/numerics.hpp>

// How each matrix unit rounds. docs/matrix-units.md has the sources, and what was checked against hardware.
namespace halfulp::emulated {

using Unit = Emulated::Unit;

/// In the order of the enumerators.
inline constexpr auto unit_names = std::to_array<std::string_view>(
    {"v100", "a100", "ada", "h100", "b200", "mi100", "mi250", "mi300", "vdpbf16ps"});

constexpr std::string_view name_of(Unit unit) { return unit_names.at(static_cast<std::size_t>(unit)); }
/// Refuses another name, with the list of units.
Unit unit_named(std::string_view name);

/// How one unit adds a block of products in one format to the total so far. Every product is exact.
struct UnitRow {
  enum class Method : std::uint8_t {
    /// The products and the total are aligned to the largest exponent, and cut toward zero to
    /// `fraction_bits`. Their sum is truncated to `precision` bits, or rounded to nearest into f16.
    aligned,
    /// As `aligned`, for the products alone. The total joins their sum, each cut downward, and the result is
    /// rounded to nearest.
    aligned_products,
    /// The exact sum is rounded to nearest.
    exact,
    /// The products are added pairwise in f32, and then the total.
    pairwise,
    /// One fused multiply-add in f32 for each product, from the last to the first.
    fused,
  };

  Unit unit;
  NumberFormat operands;
  Method method;
  int block;              ///< the number of products
  int fraction_bits = 0;  ///< kept below the largest exponent; 0 where nothing is aligned
  int precision = 24;     ///< the significand bits of a total in f32
  /// Terms are never aligned to an exponent below this.
  int floor = -300;
  /// The same with totals in f16. Empty if the unit has none for these operands.
  std::optional<int> f16_floor;
  /// With 2, the even and the odd products are aligned apart.
  int groups = 1;
  /// Whether it applies a power of two to each block of a factor, as MXFP8 needs.
  bool scales_blocks = false;

  /// Whether a total in f32 is cut toward zero.
  constexpr bool truncates() const { return method == Method::aligned; }
  /// Whether subnormal operands, products and totals become zeros.
  constexpr bool flushes() const { return method == Method::pairwise || method == Method::fused; }
  /// f32 always, and f16 for some.
  bool accumulates_in(const NumberFormat& format) const;
  /// Whether the two give the same bits on unscaled factors.
  bool rounds_as(const UnitRow& other) const;
};

/// All rows, by unit.
std::span<const UnitRow> unit_rows();
/// Null if the unit lacks the format.
const UnitRow* find_row(Unit unit, const NumberFormat& operands);
/// The row for a product of two formats, which may differ if both have eight bits. Refuses formats that the
/// unit lacks, with those that it has.
const UnitRow& row_for(Unit unit, const NumberFormat& first, const NumberFormat& second,
                       const NumberFormat& accumulator);
/// Refuses an accumulator that the unit has for no operands.
void require_accumulator(Unit unit, const NumberFormat& accumulator);

}  // namespace halfulp::emulated
