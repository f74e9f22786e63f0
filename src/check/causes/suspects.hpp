#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "check/causes/steps.hpp"

// The faults that a region could have, each with the error that it would make.
namespace halfulp::checking {

struct Suspect {
  enum class Kind : std::uint8_t {
    factor,      ///< something is times 1 + amount, and the amount is fitted
    logic,       ///< another computation, with nothing to fit
    rounding,    ///< a narrower format, whose errors look random and so are hard to match by chance
    truncation,  ///< rounding toward zero, which any small factor resembles
  };
  Kind kind;
  std::string hypothesis;
  /// In words, given the fitted factor.
  std::function<std::string(double factor)> describe;
  /// The change of the result. Only a factor reads `amount`.
  std::function<Elements(double amount)> predict;
  /// For the factor of one number, which an honest backend may round: that number. Else 0.
  double number = 0;
  /// How many runs of the region a prediction costs.
  double runs = 1;
  /// For some faults of logic: the change in the `probe` of the steps, if they have one.
  std::function<Elements()> predict_probe;

  static std::function<std::string(double)> saying(std::string words) {
    return [words = std::move(words)](double) { return words; };
  }
};
using Suspects = std::vector<Suspect>;

/// Those that need no steps: a factor on the result, and a truncating store in `format`.
Suspects result_suspects(const Errors& errors, const NumberFormat& format, bool is_cast);
/// The likeliest come first.
Suspects logic_suspects(const Steps& steps);
/// In the formats that could make a relative error of about `size`. An honest backend may hold values in
/// `storage`, and sums in `accumulator`.
Suspects precision_suspects(const Steps& steps, double size, const NumberFormat& storage,
                            const NumberFormat& accumulator);

}  // namespace halfulp::checking
