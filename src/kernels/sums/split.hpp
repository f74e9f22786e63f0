#pragma once

#include <cstdint>

#include <halfulp/numerics.hpp>

namespace halfulp::kernels::sums {

/// A few doubles with exactly the sum of many terms. They are all -0 if and only if the terms are.
struct ExactParts {
  double parts[56];
  int count = 0;
};

/// Splits the sum of a[i] * b[i], or of a[i] if `b` is null, for at most `LongAccumulator::most_terms` terms.
/// Fails if a term is not finite, or is near overflow, or near underflow with factors that are not `narrow`.
bool split_sum(Kernels kernels, const double* a, const double* b, std::int64_t count, bool narrow,
               ExactParts& split);

}  // namespace halfulp::kernels::sums
