#include <algorithm>
#include <cmath>

#include "check/measure.hpp"

namespace halfulp::checking {

std::vector<double> fit_flips(std::span<const double> error, std::span<const double> sigma,
                              const std::vector<Tensor>& effects, const std::vector<Flip>& ranges) {
  const std::size_t count = effects.size();
  std::vector<double> gram(count * count), target(count), scaled(count);
  std::vector<std::size_t> touching;
  for (std::size_t i = 0; i < error.size(); ++i) {
    if (!std::isfinite(error[i]) || !(sigma[i] > 0)) continue;
    touching.clear();
    for (std::size_t j = 0; j < count; ++j) {
      scaled[j] = elements_of<double>(effects[j])[i] / sigma[i];
      if (scaled[j] != 0) touching.push_back(j);
    }
    for (const std::size_t j : touching) {
      target[j] += scaled[j] * error[i] / sigma[i];
      for (const std::size_t k : touching) gram[j * count + k] += scaled[j] * scaled[k];
    }
  }

  // Coordinate descent, which keeps to the ranges by clamping.
  std::vector<double> coefficients(count);
  for (int round = 0; round < 20'000; ++round) {
    double moved = 0;
    for (std::size_t j = 0; j < count; ++j) {
      const double curvature = gram[j * count + j];
      if (!(curvature > 0) || !std::isfinite(curvature)) continue;
      double pull = target[j];
      for (std::size_t k = 0; k < count; ++k) pull -= gram[j * count + k] * coefficients[k];
      const double next = std::clamp(coefficients[j] + pull / curvature, ranges[j].low, ranges[j].high);
      moved += (next - coefficients[j]) * (next - coefficients[j]) * curvature;
      coefficients[j] = next;
    }
    if (moved < 1e-8) break;
  }
  return coefficients;
}

}  // namespace halfulp::checking
