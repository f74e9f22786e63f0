#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace halfulp::checking {

#if defined(__x86_64__)
template <class Loops>
[[gnu::target("avx512f,avx512dq,avx512bw,avx512vl"), gnu::flatten]] void on_avx512(const Loops& loops) {
  loops();
}
template <class Loops>
[[gnu::target("avx2"), gnu::flatten]] void on_avx2(const Loops& loops) {
  loops();
}
#endif

/// Runs plain loops as compiled for this processor's widest vectors. Nothing is fused or reordered, so the
/// results are the same on all.
template <class Loops>
void on_vectors(const Loops& loops) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    return on_avx512(loops);
  }
  if (__builtin_cpu_supports("avx2")) return on_avx2(loops);
#endif
  loops();
}

// Loops over [0, count) in forms that a compiler puts on vectors. They are for use inside `on_vectors`.

/// No call may read what another writes.
template <class Visit>
void for_lanes(std::int64_t count, const Visit visit) {
#if !defined(__clang__)
#pragma GCC ivdep
#endif
  for (std::int64_t i = 0; i < count; ++i) visit(i);
}

/// In an order that does not depend on the width of the vectors.
template <class Term>
double sum_of(std::int64_t count, const Term term) {
  constexpr std::int64_t lanes = 16;
  std::array<double, lanes> sums{};
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    for (std::int64_t k = 0; k < lanes; ++k) sums[k] += term(i + k);
  }
  double rest = 0;
  for (; i < count; ++i) rest += term(i);
  for (std::int64_t k = 0; k < 8; ++k) sums[k] += sums[k + 8];
  for (std::int64_t k = 0; k < 4; ++k) sums[k] += sums[k + 4];
  return (sums[0] + sums[2]) + (sums[1] + sums[3]) + rest;
}

template <class Test>
std::int64_t count_of(std::int64_t count, const Test holds) {
  std::int64_t found = 0;
  for (std::int64_t i = 0; i < count; ++i) found += holds(i) ? 1 : 0;
  return found;
}

/// Of zero and the terms. Positive doubles are ordered as their bits are.
template <class Term>
double largest_of(std::int64_t count, const Term term) {
  std::int64_t most = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<std::int64_t>(term(i));
    most = bits > most ? bits : most;
  }
  return std::bit_cast<double>(most);
}

}  // namespace halfulp::checking
