#include "emulated/units.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include <fmt/format.h>

#include <halfulp/error.hpp>

#include "tensor/names.hpp"

namespace halfulp::emulated {
namespace {

using enum Emulated::Unit;
using enum UnitRow::Method;

constexpr NumberFormat tf32 = NumberFormat::tf32;
constexpr std::nullopt_t none = std::nullopt;

// clang-format off
constexpr UnitRow rows[] = {
    // unit, operands, method, block, fraction bits, precision, floor, floor in f16, groups, scales blocks
    {v100,      f16,        aligned,           4, 23, 24, -131, -19},
    {a100,      f16,        aligned,           8, 24, 24, -132, -20},
    {a100,      bf16,       aligned,           8, 24, 24, -132},
    {a100,      tf32,       aligned,           4, 24, 24, -132},
    {ada,       f16,        aligned,           8, 24, 24, -132, -20},
    {ada,       bf16,       aligned,           8, 24, 24, -132},
    {ada,       tf32,       aligned,           4, 24, 24, -132},
    {ada,       f8e4m3fn,   aligned,          16, 13, 14, -132, -20},
    {ada,       f8e5m2,     aligned,          16, 13, 14, -132, -20},
    {h100,      f16,        aligned,          16, 25, 24, -133, -21},
    {h100,      bf16,       aligned,          16, 25, 24, -133},
    {h100,      tf32,       aligned,           8, 25, 24, -133},
    {h100,      f8e4m3fn,   aligned,          32, 13, 14, -133, -21},
    {h100,      f8e5m2,     aligned,          32, 13, 14, -133, -21},
    {b200,      f16,        aligned,          16, 25, 24, -133, -21},
    {b200,      bf16,       aligned,          16, 25, 24, -133},
    {b200,      tf32,       aligned,           8, 25, 24, -133},
    {b200,      f8e4m3fn,   aligned,          32, 25, 24, -133, -21,  1, true},
    {b200,      f8e5m2,     aligned,          32, 25, 24, -133, -21,  1, true},
    {mi100,     f16,        exact,             4},
    {mi100,     bf16,       exact,             2},
    {mi250,     f16,        pairwise,          4},
    {mi250,     bf16,       pairwise,          4},
    {mi300,     f16,        aligned_products,  8, 24},
    {mi300,     bf16,       aligned_products,  8, 24},
    {mi300,     tf32,       aligned_products,  4, 24},
    {mi300,     f8e4m3fnuz, aligned_products, 16, 24, 24, -300, none, 2},
    {mi300,     f8e5m2fnuz, aligned_products, 16, 24, 24, -300, none, 2},
    {vdpbf16ps, bf16,       fused,             2},
};
// clang-format on

bool same(const NumberFormat& a, const NumberFormat& b) { return a.names.own == b.names.own; }

/// The names of the operands that the unit sums in `accumulator`.
std::vector<std::string_view> operands_of(Unit unit, const NumberFormat& accumulator) {
  std::vector<std::string_view> names;
  for (const UnitRow& row : rows) {
    if (row.unit == unit && row.accumulates_in(accumulator)) names.push_back(row.operands.names.own);
  }
  return names;
}

}  // namespace

Unit unit_named(std::string_view name) { return static_cast<Unit>(position_of(name, unit_names, "unit")); }

bool UnitRow::accumulates_in(const NumberFormat& format) const {
  return same(format, f32) || (f16_floor && same(format, f16));
}

bool UnitRow::rounds_as(const UnitRow& other) const {
  const auto rule = [](const UnitRow& row) {
    return std::tie(row.operands.names.own, row.method, row.block, row.fraction_bits, row.precision,
                    row.floor, row.f16_floor, row.groups);
  };
  return rule(*this) == rule(other);
}

std::span<const UnitRow> unit_rows() { return rows; }

const UnitRow* find_row(Unit unit, const NumberFormat& operands) {
  const auto* found = std::ranges::find_if(
      rows, [&](const UnitRow& row) { return row.unit == unit && same(row.operands, operands); });
  return found == std::end(rows) ? nullptr : found;
}

void require_accumulator(Unit unit, const NumberFormat& accumulator) {
  if (!operands_of(unit, accumulator).empty()) return;
  throw ValueError(fmt::format("the unit {} has no accumulator of {}; use {}", name_of(unit),
                               accumulator.names.own, operands_of(unit, f16).empty() ? "f32" : "f32 or f16"));
}

const UnitRow& row_for(Unit unit, const NumberFormat& first, const NumberFormat& second,
                       const NumberFormat& accumulator) {
  for (const NumberFormat* format : {&first, &second}) {
    if (find_row(unit, *format) != nullptr) continue;
    throw ValueError(fmt::format("the unit {} does not multiply {}; set operands to one of {}", name_of(unit),
                                 format->names.own, fmt::join(operands_of(unit, f32), ", ")));
  }
  if (!same(first, second) && (first.bits != 8 || second.bits != 8)) {
    throw ValueError(fmt::format("the unit {} does not multiply {} by {}; set operands to one of {}",
                                 name_of(unit), first.names.own, second.names.own,
                                 fmt::join(operands_of(unit, f32), ", ")));
  }
  require_accumulator(unit, accumulator);
  const UnitRow& row = *find_row(unit, first);
  if (row.accumulates_in(accumulator)) return row;
  throw ValueError(fmt::format(
      "the unit {} sums {} only in f32; for an accumulator of {}, set operands to {}", name_of(unit),
      first.names.own, accumulator.names.own, fmt::join(operands_of(unit, accumulator), " or ")));
}

}  // namespace halfulp::emulated
