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

std::string definition(std::string_view name, const auto& polynomial) {
  std::string coefficients;
  for (const double each : polynomial.coefficients) coefficients += exactly(each) + " :: ";
  return fmt::format(
      "Definition {}_polynomial :=\n"
      "  {{| low := {}; high := {}; centre := {}; error := {};\n     coefficients := {}nil |}}.\n",
      name, exactly(polynomial.low), exactly(polynomial.high), exactly(polynomial.centre),
      exactly(polynomial.error), coefficients);
}

}  // namespace

std::string print_coefficients() {
  using namespace kernels::elementwise;
  return "From Halfulp Require Import Floats.Dyadic.\n" + definition("expm1", expm1_polynomial) +
         definition("log", log_polynomial) + definition("erf", erf_polynomial) +
         definition("erfc", erfc_polynomial);
}

}  // namespace halfulp::proofs
