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

/// The worst case that a unit is allowed, over its expected error.
constexpr double unit_reach = 32;

struct UnitError {
  /// The expected error of each sum.
  Tensor sigma;
  /// As in `Estimate`.
  double shrinkage;
};

/// What the error of each sum of one product depends on, but for its addend.
class UnitSums {
 public:
  /// Each of `sums` has `count` terms, whose squares add up to `squares`. `ordered` is as from
  /// `ordered_sigma`. None of them holds an addend.
  UnitSums(const Step& step, const emulated::UnitRow& row, std::span<const Tensor> factors,
           const Tensor& sums, const Tensor& squares, double count, const std::optional<Tensor>& ordered);

  /// The unit may start from the addend, or not. The result has its shape.
  UnitError error(const std::optional<Tensor>& addend) const;
  /// What starting from the addend adds to the unit's expected error.
  Tensor cost_of(const Tensor& addend) const;

 private:
  const emulated::UnitRow& row_;
  Tensor sums_, squares_;
  std::optional<Tensor> excess_, subnormals_, ordered_;
  double count_, parts_;
  /// Relative to the total: the expected error of all its roundings, and that of one into f16 on the way.
  double walk_, between_blocks_;
};

/// Sets the result's `is_fp8`, and adds what its operands had of `shrinkage`.
void follow_units(const Step& step, Estimate& result);

}  // namespace halfulp::checking
