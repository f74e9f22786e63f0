#include <fmt/core.h>

#include "dyadic.hpp"
#include "kernels/elementwise/polynomials.hpp"
#include "printer.hpp"

namespace halfulp::proofs {
namespace {

std::string exactly(double value) {
  const Dyadic parts(value);
  return fmt::format("D ({}) ({})", parts.mantissa, parts.exponent);
}

std::string approximation(const auto& polynomial) {
  std::string coefficients;
  for (const double each : polynomial.coefficients) coefficients += exactly(each) + " :: ";
  return fmt::format(
      "  {{| low := {}; high := {}; centre := {}; error := {};\n     coefficients := {}nil |}}",
      exactly(polynomial.low), exactly(polynomial.high), exactly(polynomial.centre),
      exactly(polynomial.error), coefficients);
}

template <std::size_t N>
std::string definition(std::string_view name, const kernels::elementwise::Polynomial<N>& polynomial) {
  return fmt::format("Definition {}_polynomial :=\n{}.\n", name, approximation(polynomial));
}

template <std::size_t N>
std::string definition(std::string_view name, const kernels::elementwise::Piecewise<N>& table) {
  std::string pieces;
  for (std::size_t j = 0; j < table.coefficients[0].size(); ++j) {
    const double centre = static_cast<double>(j) * table.step;
    kernels::elementwise::Polynomial<N> piece{centre - table.radius, centre + table.radius, centre,
                                              table.error};
    for (std::size_t i = 0; i < N; ++i) piece.coefficients[i] = table.coefficients[i][j];
    pieces += approximation(piece) + " ::\n";
  }
  return fmt::format("Definition {}_table :=\n{}  nil.\n", name, pieces);
}

}  // namespace

std::string print_coefficients() {
  using namespace kernels::elementwise;
  return "From Halfulp Require Import Floats.Dyadic.\n" + definition("expm1", expm1_polynomial) +
         definition("short_expm1", short_expm1_polynomial) + definition("log", log_polynomial) +
         definition("log1p", log1p_polynomial) + definition("erf", erf_polynomial) +
         definition("erfc", erfc_polynomial) + definition("erf", erf_table) + definition("erfc", erfc_table);
}

}  // namespace halfulp::proofs
