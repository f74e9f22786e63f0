#include "study/reference.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/sums/sums.hpp"
#include "tensor/buffer.hpp"

namespace halfulp::study {

Slots ideal_values(const Graph& graph, const Slots& leaves, const std::vector<bool>& needed,
                   const Execution& execution) {
  std::vector<NodeId> wanted;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (needed[id]) wanted.push_back(id);
  }
  // Enough for a reference, though not to certify a zero.
  Results results = evaluate_ideal(graph, leaves, wanted, Ideal{.max_bits = 255}, execution);
  for (const auto& [id, enclosure] : results.enclosures) {
    TensorBuffer values(enclosure.lower.type());
    for (std::int64_t i = 0; i < values.size(); ++i) {
      values.set(i, (enclosure.uncertified.at(i) != 0 ? enclosure.lower : *results.slots[id]).at(i));
    }
    results.slots[id] = std::move(values).finish();
  }
  return std::move(results.slots);
}

double relative_error(const Tensor& got, const Tensor& reference, double mask_level,
                      const kernels::Context& context) {
  const Tensor wide_got = kernels::sums::converted(got, f64, context).contiguous();
  const Tensor wide_reference = kernels::sums::converted(reference, f64, context).contiguous();
  const double* y = elements_of<double>(wide_got);
  const std::span<const double> right(elements_of<double>(wide_reference), reference.size());
  const bool all_masked = std::ranges::none_of(right, [&](double x) { return x > mask_level; });
  const auto counts = [&](double x) { return std::isfinite(x) && (all_masked || x > mask_level); };

  double largest = 0x1p-1000;
  for (std::size_t i = 0; i < right.size(); ++i) {
    const bool alike = y[i] == right[i] || (std::isnan(y[i]) && std::isnan(right[i]));
    // A mask may overflow to -inf, and still be a mask.
    const bool masked = !counts(right[i]) && right[i] <= mask_level && y[i] <= mask_level;
    if (!alike && !masked && !(std::isfinite(y[i]) && std::isfinite(right[i]))) return HUGE_VAL;
    if (counts(right[i])) largest = std::max({largest, std::abs(right[i]), std::abs(y[i])});
  }
  const auto is_nan = [](double x) { return std::isnan(x); };
  if (std::ranges::any_of(right, is_nan) && std::ranges::none_of(right, counts)) return 1;
  const double scale = std::ldexp(1.0, -std::ilogb(largest));  // so that no square overflows
  double errors = 0;
  double sizes = 0;
  for (std::size_t i = 0; i < right.size(); ++i) {
    if (!counts(right[i])) continue;
    const double size = right[i] * scale;
    const double error = y[i] * scale - size;
    errors += error * error;
    sizes += size * size;
  }
  // Beside a reference of zero, anything else is all error.
  return errors == 0 ? 0 : sizes == 0 ? 1 : std::sqrt(errors) / std::sqrt(sizes);
}

}  // namespace halfulp::study
