#pragma once

#include <cmath>
#include <cstdint>
#include <stdexcept>

namespace halfulp::proofs {

/// A double as mantissa * 2^exponent, exactly, with an odd or zero mantissa.
struct Dyadic {
  explicit Dyadic(double value) {
    if (!std::isfinite(value)) throw std::runtime_error("an infinity or a NaN is no real number");
    if (value == 0) return;
    mantissa = static_cast<std::int64_t>(std::ldexp(std::frexp(value, &exponent), 53));
    for (exponent -= 53; mantissa % 2 == 0; ++exponent) mantissa /= 2;
  }

  std::int64_t mantissa = 0;
  int exponent = 0;
};

}  // namespace halfulp::proofs
