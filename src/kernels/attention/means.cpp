#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/attention/tiers.hpp"

namespace halfulp::kernels::attention {
namespace {

/// Whether every key that the row sees has exactly the weight 1 / count.
bool has_equal_weights(const Head& head, int64_t row) {
  const View& view = head.views[row];
  return view.count > 0 && view.spread == 0 && !view.drops &&
         (head.q.norms[row] == 0 || head.k.is_constant(view.begin, view.end));
}

/// Σ x / count, as long as f64 holds the sum and the count does not change.
class Mean {
 public:
  bool add(double x, int64_t count) {
    const double before = std::exchange(sum_, sum_ + x);
    return sum_ - before == x && sum_ - x == before && (count_ == 0 ? count_ = count : count_) == count;
  }

  /// The remainder of a quotient is exact.
  void round(Result& result, Element element) const {
    const auto count = static_cast<double>(std::max<int64_t>(count_, 1));
    const double high = sum_ / count, low = std::fma(-high, count, sum_) / count;
    result.round(element, high, low, 2 * u * std::abs(low));
  }

 private:
  double sum_ = 0;
  int64_t count_ = 0;
};

std::optional<Mean> mean_of_values(const Head& head, Element element) {
  if (!has_equal_weights(head, element.row)) return std::nullopt;
  const View& view = head.views[element.row];
  Mean mean;
  for (int64_t key = view.begin; key < view.end; ++key) {
    if (!view.is_plain() && head.sight(element.row, key) != Head::Sight::seen) continue;
    if (!mean.add(head.v.row(key)[element.column], view.count)) return std::nullopt;
  }
  return mean;
}

std::optional<Mean> mean_of_cotangents(const Head& head, Element element) {
  Mean mean;
  for (int64_t row = 0; row < head.q.rows; ++row) {
    const double term = head.cotangent.row(row)[element.column];
    if (term == 0 || head.sight(row, element.row) != Head::Sight::seen) continue;
    if (!has_equal_weights(head, row) || !mean.add(term, head.views[row].count)) return std::nullopt;
  }
  return mean;
}

void settle(const Head& head, Result* result, std::optional<Mean> (*mean_of)(const Head&, Element)) {
  if (result == nullptr) return;
  for (const Element element : std::exchange(result->doubts, {})) {
    if (const std::optional<Mean> mean = mean_of(head, element)) {
      mean->round(*result, element);
    } else {
      result->doubts.push_back(element);
    }
  }
}

}  // namespace

void settle_means(const Head& head, const Results& results) {
  settle(head, results.values, mean_of_values);
  settle(head, results.value_gradient, mean_of_cotangents);
}

}  // namespace halfulp::kernels::attention
