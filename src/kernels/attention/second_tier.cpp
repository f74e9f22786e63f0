#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "kernels/attention/panel.hpp"
#include "kernels/attention/tiers.hpp"
#include "kernels/dispatch.hpp"
#include "tensor/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/second_tier.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/lanes-inl.hpp"
#include "kernels/elementwise/precise_core-inl.hpp"
#include "kernels/sums/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

using vectors::exact_sum;
using vectors::exactly;
using vectors::fused;
using vectors::Pair;

/// A sum that keeps what each addition loses. Of n terms, it errs by (n + 4)²·u² times their magnitudes.
struct Sum {
  V high, low;
  V error;  ///< what its terms bring

  HWY_INLINE void add(Pair term) {
    const Pair leading = exact_sum(high, term.high);
    high = leading.high;
    low = low + (leading.low + term.low);
  }
  /// Adds x·factor, for an x within `x_error`.
  HWY_INLINE void add(Pair x, V x_error, V factor) {
    const Pair leading = vectors::exact_product(x.high, factor);
    add({leading.high, hn::MulAdd(x.low, factor, leading.low)});
    error = hn::MulAdd(x_error, hn::Abs(factor), error);
  }
  HWY_INLINE Pair total() const { return exact_sum(high, low); }
};
HWY_INLINE Sum no_terms() { return {all(0), all(0), all(0)}; }

HWY_INLINE double lane_of(V x, int64_t lane) {
  double values[lanes];
  store(x, values);
  return values[lane];
}

/// One for each lane.
using Columns = std::array<int64_t, lanes>;

HWY_INLINE V pick(const Matrix& matrix, int64_t row, const Columns& columns) {
  return hn::GatherIndex(d, matrix.row(row), hn::LoadU(hn::RebindToSigned<vectors::D>(), columns.data()));
}

/// The products of `Rows` rows with the transposed ones, whose magnitudes are at most a quarter of `start`.
/// The running sum h stays within 1.3 times `start`, so the difference of two of its values is exact, and
/// with it an FMA gives what the step lost, at most 1.3u·start. Rounding and adding those gives `dot_error`.
template <int64_t Rows>
HWY_INLINE void compensate(const Matrix& matrix, int64_t first, const double* transposed, V start,
                           Pair* out) {
  V high[Rows], low[Rows];
  HALFULP_UNROLLED for (int64_t j = 0; j < Rows; ++j) {
    high[j] = start;
    low[j] = all(0);
  }
  const double* rows = matrix.row(first);
  for (int64_t t = 0, pitch = matrix.pitch, depth = matrix.columns; t < depth; ++t) {
    __builtin_prefetch(rows + 2 * Rows * pitch + (Rows + 1) * t);
    const V b = load(transposed + t * most_lanes);
    HALFULP_UNROLLED for (int64_t j = 0; j < Rows; ++j) {
      const V a = all(rows[j * pitch + t]);
      const V next = fused(a, b, high[j]);
      low[j] = low[j] + fused(a, b, high[j] - next);
      high[j] = next;
    }
  }
  HALFULP_UNROLLED for (int64_t j = 0; j < Rows; ++j) out[j] = exact_sum(high[j] - start, low[j]);
}

/// For each unit of the product of the two norms. It has 2^-99 to spare, for the steps that follow.
double dot_error(const Matrix& matrix) {
  const auto terms = static_cast<double>(matrix.columns + 2);
  return 4 * terms * terms * u * u + 0x1p-99;
}

/// The relative error of a weight P_j, of a sum over the keys and of a sum over the rows, together.
/// - An exponential errs by 2^-72. Its argument, at most `farthest_score`, errs by 2^-92 and by
///   `dot_error` times the bound on the scores. That counts twice, in the weight and in the divisor.
/// - There are three sums, and a few operations on pairs.
double relative_error(const Head& head, double score_bound) {
  const auto terms = static_cast<double>(head.q.rows + head.k.rows + 2 * most_lanes);
  return 2 * (0x1p-72 + 0x1p-92 + score_bound * dot_error(head.k)) + 3 * terms * terms * u * u + 0x1p-98;
}

/// The weights and the shares of one vector of rows, in double-double. The errors of the shares are derived
/// as in the first tier.
class PreciseRows {
 public:
  PreciseRows(const Head& head, std::span<const int64_t> rows, bool with_shares)
      : panel(head, rows),
        head_(head),
        keys_(panel.end - panel.begin),
        queries_(head.q.columns * most_lanes),
        cotangents_(head.cotangent.columns * most_lanes),
        weights_(keys_),
        shares_(with_shares ? keys_ : 0),
        share_errors_(keys_ * lanes) {
    panel.transpose(head.q, queries_.data(), most_lanes);
    panel.transpose(head.cotangent, cotangents_.data(), most_lanes);
    relative_ = by_row([&](int64_t row) { return relative_error(head, head.score_bound(row)); });
    weigh(score());
    if (with_shares) share();
  }

  Sum value(const Columns& columns) const {
    Sum sum = no_terms();
    for (int64_t j = 0; j < keys_; ++j)
      sum.add(weights_[j], weights_[j].high, pick(head_.v, panel.begin + j, columns));
    sum.error = sum.error * relative_;
    return sum;
  }

  /// dQ / c. The shares add up to zero, so the keys are centred on the top one, and equal ones give exactly
  /// 0.
  Sum query_gradient(const Columns& columns) const {
    const Matrix& k = head_.k;
    const V centre = by_lane([&](int64_t i) { return k.row(top_key(i))[columns[i]]; });
    Sum sum = no_terms();
    V size = all(0);
    for (int64_t j = 0; j < keys_; ++j) {
      const Pair key = exact_sum(pick(k, panel.begin + j, columns), hn::Neg(centre));
      sum.add(vectors::loose_product(shares_[j], key));
      sum.error = hn::MulAdd(load(&share_errors_[j * lanes]), hn::Abs(key.high), sum.error);
      size = size + hn::Abs(shares_[j].high);
    }
    sum.error =
        sum.error + hn::IfThenElseZero(sum.total().high < all(0), size * hn::Abs(centre) * all(unresolved));
    return sum;
  }

  /// To dK / c.
  void add_key_gradient(Element element, Sum& sum) const {
    const int64_t j = element.row - panel.begin;
    sum.add(shares_[j], load(&share_errors_[j * lanes]), load(&queries_[element.column * most_lanes]));
  }
  void add_value_gradient(Element element, Sum& sum) const {
    const Pair weight = weights_[element.row - panel.begin];
    sum.add(weight, weight.high * relative_, load(&cotangents_[element.column * most_lanes]));
  }

  const Panel panel;

 private:
  template <class Function>
  HWY_INLINE V by_lane(const Function& of_lane) const {
    double values[lanes] = {};
    for (int64_t i = 0; i < panel.count; ++i) values[i] = of_lane(i);
    return load(values);
  }
  template <class Function>
  HWY_INLINE V by_row(const Function& of_row) const {
    return by_lane([&](int64_t i) { return of_row(panel.rows[i]); });
  }
  int64_t top_key(int64_t lane) const { return panel.begin + static_cast<int64_t>(top_places_[lane]); }

  HWY_NOINLINE void multiply(const Matrix& own, const double* transposed, const Matrix& others,
                             Pair* out) const {
    const V start = by_row([&](int64_t row) { return 4 * own.norms[row] * others.norm; });
    constexpr int64_t together = 4;
    int64_t j = 0;
    for (; j + together <= keys_; j += together)
      compensate<together>(others, panel.begin + j, transposed, start, out + j);
    for (; j < keys_; ++j) compensate<1>(others, panel.begin + j, transposed, start, out + j);
  }

  /// Returns the top scores, roughly.
  V score() {
    multiply(head_.q, queries_.data(), head_.k, weights_.data());
    const bool masked = !panel.is_open(panel.begin, panel.end);
    double* masks = share_errors_.data();
    if (masked) panel.read_masks(panel.begin, panel.end, masks, lanes);
    const Pair scale{all(head_.problem.scale), all(head_.problem.scale_low)};
    const V top_mask = load(panel.tops.data());
    V top = all(-0x1p900), top_place = all(0);
    for (int64_t j = 0; j < keys_; ++j) {
      Pair score = vectors::product(weights_[j], scale);
      if (masked) {
        const V mask = load(masks + j * lanes);
        score = vectors::choose(mask > all(-infinity),
                                vectors::sum(score, exact_sum(mask, hn::Neg(top_mask))), exactly(-0x1p901));
      }
      weights_[j] = score;
      top_place = hn::IfThenElse(score.high > top, index(j), top_place);
      top = hn::Max(top, score.high);
    }
    store(top_place, top_places_);
    return top;
  }

  void weigh(V top) {
    const vectors::PowersOfTwo& table = vectors::powers_of_two();
    Sum total = no_terms();
    for (int64_t j = 0; j < keys_; ++j) {
      const Pair x = vectors::sum(weights_[j], exactly(hn::Neg(top)));
      const Mask near = x.high > all(-farthest_score);
      const auto [exponent, significand] = vectors::exponential(vectors::choose(near, x, exactly(0)), table);
      weights_[j] = vectors::scaled(significand, hn::IfThenElseZero(near, vectors::power_of_two(exponent)));
      total.add(weights_[j]);
    }
    const Pair inverse =
        vectors::quotient(exactly(1), vectors::choose(total.high > all(0), total.total(), exactly(1)));
    for (int64_t j = 0; j < keys_; ++j) weights_[j] = vectors::product(weights_[j], inverse);
  }

  void share() {
    if (keys_ == 0) return;
    multiply(head_.cotangent, cotangents_.data(), head_.v, shares_.data());
    const V top_place = load(top_places_);
    Pair top_slope = exactly(0);
    for (int64_t i = 0; i < panel.count; ++i) {
      const int64_t j = top_key(i) - panel.begin;
      top_slope = vectors::choose(index(j) == top_place, shares_[j], top_slope);
    }
    Sum sum = no_terms();
    V size = all(0), others = all(0);
    for (int64_t j = 0; j < keys_; ++j) {
      shares_[j] = vectors::difference(shares_[j], top_slope);
      const Pair term = vectors::loose_product(weights_[j], shares_[j]);
      sum.add(term);
      size = size + hn::Abs(term.high);
      others = others + hn::IfThenZeroElse(index(j) == top_place, weights_[j].high);
    }
    const Pair mean = sum.total();
    const V uneven_error = by_row([&](int64_t row) {
      return head_.has_equal_slopes(row) ? 0
                                         : 2 * dot_error(head_.v) * head_.cotangent.norms[row] * head_.v.norm;
    });
    const V slope_error = hn::MulAdd(relative_, size, uneven_error);
    const V top_slope_error = hn::MulAdd(relative_, size, uneven_error * others);
    for (int64_t j = 0; j < keys_; ++j) {
      shares_[j] = vectors::product(weights_[j], vectors::difference(shares_[j], mean));
      const V error = weights_[j].high * hn::IfThenElse(index(j) == top_place, top_slope_error, slope_error);
      store(hn::MulAdd(relative_, hn::Abs(shares_[j].high), error), &share_errors_[j * lanes]);
    }
  }

  V relative_;
  double top_places_[lanes];  // from `panel.begin`
  const Head& head_;
  int64_t keys_;
  sums::Scratch<double> queries_, cotangents_;  // transposed
  sums::Scratch<Pair> weights_, shares_;
  sums::Scratch<double> share_errors_;  // the masks are here first
};

/// The doubts of one result, taken from it and sorted.
class Doubts {
 public:
  /// The result's elements are sums of products with the columns of `right`: of the shares times c, or else
  /// of the weights.
  Doubts(const Head& head, Result* result, const Matrix& right, bool of_shares)
      : head_(head), result_(result), right_(right), of_shares_(of_shares) {
    if (result != nullptr) elements = std::exchange(result->doubts, {});
    std::ranges::sort(elements);
  }

  std::span<const Element> in_rows(int64_t begin, int64_t end) const {
    return {std::ranges::lower_bound(elements, begin, {}, &Element::row),
            std::ranges::lower_bound(elements, end, {}, &Element::row)};
  }

  void round(Element element, const Sum& sum, int64_t lane) const {
    const Problem& problem = head_.problem;
    const Pair factor = of_shares_ ? Pair{all(problem.scale), all(problem.scale_low)} : exactly(1);
    const Pair value = vectors::product(sum.total(), factor);
    const double dropped = of_shares_ ? head_.dropped_shares() : head_.dropped_weights();
    const double error =
        lane_of(sum.error * factor.high, lane) + 2 * dropped * right_.largest[element.column];
    result_->round(element, lane_of(value.high, lane), lane_of(value.low, lane), margin * error + 0x1p-1000);
  }

  std::vector<Element> elements;

 private:
  const Head& head_;
  Result* result_;
  const Matrix& right_;
  bool of_shares_;
};

/// For O or dQ. Each sum serves one doubt of each row.
void settle_rows(const PreciseRows& rows, const Doubts& doubts,
                 Sum (PreciseRows::*sum_of)(const Columns&) const) {
  std::array<std::span<const Element>, lanes> wanted;
  std::size_t most = 0;
  for (int64_t lane = 0; lane < rows.panel.count; ++lane) {
    wanted[lane] = doubts.in_rows(rows.panel.rows[lane], rows.panel.rows[lane] + 1);
    most = std::max(most, wanted[lane].size());
  }
  for (std::size_t i = 0; i < most; ++i) {
    Columns columns{};
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (i < wanted[lane].size()) columns[lane] = wanted[lane][i].column;
    }
    const Sum sum = (rows.*sum_of)(columns);
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (i < wanted[lane].size()) doubts.round(wanted[lane][i], sum, lane);
    }
  }
}

/// For dK or dV: a sum over the rows for each doubt, in each part and each lane.
class KeySums {
 public:
  KeySums(const Doubts& doubts, int64_t parts)
      : doubts_(doubts), count_(std::ssize(doubts.elements)), parts_(parts), sums_(count_ * parts) {
    for (int64_t i = 0; i < count_ * parts; ++i) sums_[i] = no_terms();
  }

  void add(const PreciseRows& rows, int64_t part, void (PreciseRows::*add_to)(Element, Sum&) const) const {
    for (const Element& element : doubts_.in_rows(rows.panel.begin, rows.panel.end))
      (rows.*add_to)(element, sums_[part * count_ + (&element - doubts_.elements.data())]);
  }

  void round() const {
    for (int64_t i = 0; i < count_; ++i) {
      Sum total = no_terms();
      for (int64_t part = 0; part < parts_; ++part) {
        const Sum& sum = sums_[part * count_ + i];
        const Pair value = sum.total();
        for (int64_t lane = 0; lane < lanes; ++lane)
          total.add({all(lane_of(value.high, lane)), all(lane_of(value.low, lane))});
        total.error = total.error + all(total_of(sum.error));
      }
      doubts_.round(doubts_.elements[i], total, 0);
    }
  }

 private:
  const Doubts& doubts_;
  int64_t count_, parts_;
  sums::Scratch<Sum> sums_;
};

/// A doubt in dK or dV takes every row that sees its key, since it needs their divisors and means.
void settle_all(const Head& head, const Results& results) {
  // Beyond this the rough top scores would be too far from the true ones.
  if (head.score_bound() > 0x1p45 || relative_error(head, head.score_bound()) > largest_error) return;
  const Doubts values(head, results.values, head.v, false);
  const Doubts query_gradient(head, results.query_gradient, head.k, true);
  const Doubts key_gradient(head, results.key_gradient, head.q, true);
  const Doubts value_gradient(head, results.value_gradient, head.cotangent, false);
  const auto needs_shares = [&](int64_t row) {
    const View& view = head.views[row];
    return !query_gradient.in_rows(row, row + 1).empty() ||
           !key_gradient.in_rows(view.begin, view.end).empty();
  };
  std::vector<int64_t> needed;
  for (int64_t row = 0; row < head.q.rows; ++row) {
    const View& view = head.views[row];
    if (!values.in_rows(row, row + 1).empty() || !value_gradient.in_rows(view.begin, view.end).empty() ||
        needs_shares(row)) {
      needed.push_back(row);
    }
  }

  const int64_t count = std::ssize(needed), parts = head.problem.parts_for(ceil_div(count, lanes));
  const KeySums key_sums(key_gradient, parts), value_sums(value_gradient, parts);
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t part = begin; part < end; ++part) {
      for (int64_t first = part * lanes; first < count; first += parts * lanes) {
        const auto some = std::span(needed).subspan(first, std::min(lanes, count - first));
        const bool with_shares = std::ranges::any_of(some, needs_shares);
        const PreciseRows rows(head, some, with_shares);
        settle_rows(rows, values, &PreciseRows::value);
        value_sums.add(rows, part, &PreciseRows::add_value_gradient);
        if (!with_shares) continue;
        settle_rows(rows, query_gradient, &PreciseRows::query_gradient);
        key_sums.add(rows, part, &PreciseRows::add_key_gradient);
      }
    }
  });
  key_sums.round();
  value_sums.round();
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

void settle_precisely(const Head& head, const Results& results) {
  const Kernels kernels = head.problem.context.kernels;
  HALFULP_DISPATCH(kernels, settle_all)(head, results);
}

}  // namespace halfulp::kernels::attention
#endif
