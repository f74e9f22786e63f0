#pragma once

#include <string>
#include <vector>

// The matrix units once more, in whole numbers and with a table of their own. Doubles only carry values.
namespace halfulp::test {

struct UnitModel {
  std::string unit, operands, accumulator;
  int precision, least_exponent, largest_exponent;  ///< of the operands
  int block, kept, floor;

  std::string settings() const {
    return "unit=" + unit + ",operands=" + operands + ",accumulator=" + accumulator;
  }
  /// c + a·b, block after block.
  double dot(std::vector<double> a, std::vector<double> b, double c) const;
};

std::vector<UnitModel> unit_models();

}  // namespace halfulp::test
