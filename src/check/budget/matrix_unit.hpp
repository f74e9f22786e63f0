#pragma once

#include "check/budget/estimate.hpp"
#include "emulated/units.hpp"

// What the profile's matrix unit adds to the error of a product.
namespace halfulp::checking {

/// The row that a product of these factors would run on. Null where the unit does not take them.
const emulated::UnitRow* row_for_product(const Step& step, std::span<const Estimate> factors);

/// The format that the factors may be rounded to, if any. `row` is theirs.
std::optional<NumberFormat> narrowing_of(const Step& step, const emulated::UnitRow* row,
                                         std::span<const Estimate> factors);

struct UnitError {
  /// The expected error of each sum.
  Tensor sigma;
  /// As in `Estimate`.
  double shrinkage;
};

/// Of `sums`, each of `count` terms whose squares add up to `squares`. `ordered` is as from `ordered_sigma`.
UnitError error_on_unit(const Step& step, const emulated::UnitRow& row, std::span<const Tensor> factors,
                        const Tensor& sums, const Tensor& squares, double count,
                        const std::optional<Tensor>& ordered);

/// Sets the result's `is_fp8` and adds what its operands had of `shrinkage`.
void follow_units(const Step& step, Estimate& result);

}  // namespace halfulp::checking
