#include "check/budget/ensemble.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halfulp::checking {

std::vector<Tensor> members_of(const SweepState& state, const Estimate& x) {
  std::vector<Tensor> members;
  for (const auto& [channel, deviation] : x.deviations) {
    if (channel < state.members) members.push_back(deviation.contiguous());
  }
  return members;
}

Tensor spread_of(const std::vector<Tensor>& members, const Shape& shape) {
  TensorBuffer sigma({f64, shape});
  const double share = members.empty() ? 0 : 1 / static_cast<double>(members.size());
  const std::vector<BlockReader> readers(members.begin(), members.end());
  for_blocks(sigma.size(), [&](std::int64_t first, std::int64_t count) {
    Block spare, squares{}, largest{};
    double* out = sigma.data<double>() + first;
    on_vectors([&] {
      for (const BlockReader& member : readers) {
        const double* x = member.read(first, count, spare);
        for_lanes(count, [&, x](std::int64_t i) {
          squares[i] += x[i] * x[i];
          largest[i] = std::max(+largest[i], std::abs(x[i]));
        });
      }
      for_lanes(count, [&, out, share](std::int64_t i) {
        const double root = std::sqrt(squares[i] * share), most = largest[i];
        out[i] = ((squares[i] >= 0x1p-1022) & (squares[i] < HUGE_VAL)) ? root : most;
      });
    });
  });
  return std::move(sigma).finish();
}

double typical_sigma(std::span<const double> sigma, double negligible) {
  constexpr int exponents = 2048, span = 8, ways = 4;
  // Neighbours mostly have one exponent, and would wait for each other at one counter. Infinity's takes all
  // that is left out.
  std::vector<std::array<std::int64_t, ways>> counts(exponents);
  for (std::size_t i = 0; i < sigma.size(); ++i)
    ++counts[std::bit_cast<std::uint64_t>(sigma[i] > negligible ? sigma[i] : HUGE_VAL) >> 52][i % ways];
  const auto count_at = [&](int exponent) {
    return std::accumulate(counts[exponent].begin(), counts[exponent].end(), std::int64_t{0});
  };
  const std::int64_t total = std::ssize(sigma) - count_at(exponents - 1);
  if (total == 0) return 0;
  int median = 0;
  std::int64_t kept = count_at(0);
  while (2 * kept < total) kept += count_at(++median);
  const int end = std::min(exponents - 1, median + span);
  for (int exponent = median + 1; exponent < end; ++exponent) kept += count_at(exponent);
  const double scale = std::ldexp(1.0, 1023 - median), limit = std::ldexp(1.0, end - 1023);
  const double squares = sum_over(std::ssize(sigma), [=, x = sigma.data()](std::int64_t i) {
    const double scaled = (((x[i] > negligible) & (x[i] < limit)) ? x[i] : 0.0) * scale;
    return scaled * scaled;
  });
  return std::ldexp(std::sqrt(squares / static_cast<double>(kept)), median - 1023);
}

Tensor honest_reach(const StepContext& context, const Estimate& x, double sigmas) {
  const Arrays& arrays = context.arrays();
  Tensor reach = spread_of(members_of(*context.state, x), x.value.shape());
  if (x.worst) {
    reach = arrays.each(reach, *x.sigma, [](double a, double b) { return z_limit * std::max(a, b); });
    reach = arrays.each(reach, *x.worst, [](double a, double b) { return std::min(a, b); });
  } else {
    // A few members may show as little as half of an element's spread.
    reach = arrays.each(reach, [sigmas, typical = typical_sigma(reach, 0)](double spread) {
      return sigmas * std::clamp(typical, spread, 2 * spread);
    });
  }
  for (const auto& [channel, effect] : x.deviations) {
    if (channel >= context.state->members && !x.candidates)
      reach = arrays.added(reach, arrays.magnitudes(effect));
  }
  return reach;
}

}  // namespace halfulp::checking
