#include "check/budget/ensemble.hpp"

#include <algorithm>
#include <cmath>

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
  for_blocks(sigma.size(), [&](std::int64_t first, std::int64_t count) {
    for (std::int64_t i = first; i < first + count; ++i) {
      double squares = 0, largest = 0;
      for (const Tensor& member : members) {
        const double x = elements_of<double>(member)[i];
        squares += x * x;
        largest = std::max(largest, std::abs(x));
      }
      sigma.data<double>()[i] = std::isnormal(squares) ? std::sqrt(squares * share) : largest;
    }
  });
  return std::move(sigma).finish();
}

double typical_sigma(const Tensor& sigma, double negligible) {
  constexpr int exponents = 2048, span = 8;
  std::vector<std::int64_t> counts(exponents);
  std::vector<double> mantissas(exponents);
  std::int64_t total = 0;
  for (const double x : std::span(elements_of<double>(sigma), sigma.size())) {
    if (!(x > negligible) || std::isinf(x)) continue;
    const auto bits = std::bit_cast<std::uint64_t>(x);
    const auto mantissa = std::bit_cast<double>((bits & 0x000f'ffff'ffff'ffffU) | 0x3ff0'0000'0000'0000U);
    ++counts[bits >> 52];
    mantissas[bits >> 52] += mantissa * mantissa;
    ++total;
  }
  if (total == 0) return 0;
  int median = 0;
  for (std::int64_t below = counts[0]; 2 * below < total; below += counts[median]) ++median;
  double squares = 0, kept = 0;
  for (int exponent = 0; exponent < std::min(exponents, median + span); ++exponent) {
    squares += std::ldexp(mantissas[exponent], 2 * (exponent - median));
    kept += static_cast<double>(counts[exponent]);
  }
  return std::ldexp(std::sqrt(squares / kept), median - 1023);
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
