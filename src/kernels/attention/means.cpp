#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "kernels/attention/tiers.hpp"

namespace halfulp::kernels::attention {
namespace {

/// Whether each key that the row drops has a weight below e^-4000, which is 2^-5770. Times the ratio of any
/// two elements, and the number of terms, that is still far below the last of the definition's 4,096 bits.
bool drops_only_faint_keys(const Head& head, int64_t row) {
  return head.views[row].gap > 4000 + 2 * margin * head.score_bound(row);
}

/// Whether every key that the row keeps has the weight 1 / count, but for what faint ones take.
bool has_equal_weights(const Head& head, int64_t row) {
  const View& view = head.views[row];
  return view.count > 0 && view.spread == 0 && drops_only_faint_keys(head, row) &&
         (head.q.norms[row] == 0 || head.k.is_constant(view.begin, view.end));
}

/// Σ x / count, as long as f64 holds the sum and the count does not change.
///
/// Faint keys matter only if that is a tie. Beside them a weight is below 1 / count, by less than the
/// definition's last place. Its interval there starts a last place lower, and ends at 1 / count if that is a
/// power of two, or else past it. So the sum's interval ends short of the tie if the count is a power of two,
/// the terms of such weights have one sign, and the faint keys have none. If one of the first two fails, it
/// holds the tie, and is taken to be it.
class Mean {
 public:
  bool add(double x, const View& view) {
    if (view.drops()) falls_ |= x > 0, rises_ |= x < 0;
    const double before = std::exchange(sum_, sum_ + x);
    return sum_ - before == x && sum_ - x == before &&
           (count_ == 0 ? count_ = view.count : count_) == view.count;
  }
  void add_faint_term() { has_faint_terms_ = true; }

  /// False if only the definition can tell how a tie would go. The remainder of a quotient is exact.
  bool round(Result& result, Element element) const {
    const auto count = static_cast<double>(std::max<int64_t>(count_, 1));
    const double high = sum_ / count, low = std::fma(-high, count, sum_) / count;
    const bool is_moved = falls_ || rises_;
    const bool is_either_way =
        (falls_ && rises_) || (is_moved && !std::has_single_bit(static_cast<std::uint64_t>(count_)));
    if (low != 0 || is_either_way || !(is_moved || has_faint_terms_)) {
      result.round(element, high, low, 2 * u * std::abs(low));
      return true;
    }
    if (has_faint_terms_) return false;
    result.round(element, high, std::abs(high) * (rises_ ? 0x1p-100 : -0x1p-100), 0);
    return true;
  }

 private:
  double sum_ = 0;
  int64_t count_ = 0;
  bool falls_ = false, rises_ = false, has_faint_terms_ = false;
};

std::optional<Mean> mean_of_values(const Head& head, Element element) {
  if (!has_equal_weights(head, element.row)) return std::nullopt;
  const View& view = head.views[element.row];
  Mean mean;
  if (view.drops()) mean.add_faint_term();
  for (int64_t key = view.begin; key < view.end; ++key) {
    if (head.keeps(element.row, key) && !mean.add(head.v.row(key)[element.column], view)) return std::nullopt;
  }
  return mean;
}

std::optional<Mean> mean_of_cotangents(const Head& head, Element element) {
  Mean mean;
  for (int64_t row = 0; row < head.q.rows; ++row) {
    const double term = head.cotangent.row(row)[element.column];
    if (term == 0 || head.sight(row, element.row) != Head::Sight::seen) continue;
    if (!head.keeps(row, element.row) && drops_only_faint_keys(head, row)) {
      mean.add_faint_term();
    } else if (!has_equal_weights(head, row) || !mean.add(term, head.views[row])) {
      return std::nullopt;
    }
  }
  return mean;
}

void settle(const Head& head, Result* result, std::optional<Mean> (*mean_of)(const Head&, Element)) {
  if (result == nullptr) return;
  for (const Element element : std::exchange(result->doubts, {})) {
    const std::optional<Mean> mean = mean_of(head, element);
    if (!mean || !mean->round(*result, element)) result->doubts.push_back(element);
  }
}

}  // namespace

void settle_means(const Head& head, const Results& results) {
  settle(head, results.values, mean_of_values);
  settle(head, results.value_gradient, mean_of_cotangents);
}

}  // namespace halfulp::kernels::attention
