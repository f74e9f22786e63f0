#include <algorithm>
#include <cmath>

#include "kernels/attention/panel.hpp"
#include "kernels/attention/product.hpp"
#include "kernels/attention/tiers.hpp"
#include "kernels/dispatch.hpp"
#include "tensor/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/forward.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/weights-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

constexpr int64_t width = Panel::width;

/// A panel's softmax and its product with the values, over the keys so far.
class RunningValues {
 public:
  static int64_t space_for(const Head& head) { return width * (head.q.columns + head.v.pitch); }

  RunningValues(const Head& head, int64_t first_row, double* space)
      : panel_(head, first_row), queries_(space), sums_(space + width * head.q.columns) {
    panel_.transpose(head.q, queries_);
    std::fill_n(sums_, panel_.count * head.v.pitch, 0.0);
  }

  void add_keys(int64_t first, int64_t past, double* tile) {
    first = std::max(first, panel_.begin);
    past = std::min(past, panel_.end);
    if (first >= past || !panel_.score(queries_, first, past, tile)) return;
    for (int64_t i = 0; i < panel_.count; i += lanes) {
      raise_tops(i, tile + i, past - first);
      weigh(i, tile + i, past - first);
    }
    const Matrix& v = panel_.head.v;
    multiply(panel_.head.problem.context.kernels, {panel_.count, v.columns, past - first, tile, 1, width,
                                                   v.row(first), v.pitch, sums_, v.pitch, true});
  }

  /// Let the weights p_j and the sums have relative errors of e in all. Then O errs by
  /// e·(Σ p_j·|v_j| / Σ p_j + |O|), and that mean is at most max |v_j|, and at most ‖p‖·‖v‖ / Σ p_j.
  /// A key whose mask is t more than 2B + 24 below the top has a weight under exp(-24 - t), with an error of
  /// 8u·t more than e counts. That is below 2^-32·u, as are dropped weights and underflows.
  void finish(Result& result, double* errors) const {
    const Head& head = panel_.head;
    const Matrix& v = head.v;
    const V faint = all(0x1p-32 * static_cast<double>(v.rows));
    for (int64_t i = 0; i < panel_.count; ++i) {
      const int64_t row = panel_.rows[i];
      const double below = std::min(head.views[row].spread, 2 * margin * head.score_bound(row) + 24);
      const double error =
          weight_error(head, row, below) + rises_[i] * (exponential_error + u) + summing_error(head) + 3 * u;
      const bool sees = head.views[row].count > 0;
      const V inverse = all(sees ? 1 / totals_[i] : 0), relative = all(sees ? margin * error : 0);
      const V weights_norm = all(std::sqrt(squares_[i])) * inverse;
      double* sums = sums_ + i * v.pitch;
      for (int64_t t = 0; t < v.columns; t += lanes) {
        const V value = load(sums + t) * inverse, largest = load(&v.largest[t]);
        const V mean = hn::MulAdd(faint, largest, hn::Min(largest, weights_norm * load(&v.column_norms[t])));
        store(value, sums + t);
        store(relative * (mean + hn::Abs(value)), errors + t);
      }
      result.round(row, sums, nullptr, errors);
    }
  }

 private:
  /// Corrects the sums so far of the rows whose top score rises.
  HWY_INLINE void raise_tops(int64_t i, const double* scores, int64_t keys) {
    const V before = load(&tops_[i]);
    V top = before;
    const auto score = [&](int64_t j) HWY_ATTR { return load(scores + j * width); };
    int64_t j = 0;
    for (; j + 4 <= keys; j += 4)
      top = hn::Max(top, hn::Max(hn::Max(score(j), score(j + 1)), hn::Max(score(j + 2), score(j + 3))));
    for (; j < keys; ++j) top = hn::Max(top, score(j));
    store(top, &tops_[i]);

    const Mask rises = hn::And(top > before, before > all(no_top));
    if (hn::AllFalse(d, rises)) return;
    const Head& head = panel_.head;
    const V factor = hn::IfThenElse(rises, weight_of(before, top, all(head.problem.scale)), all(1));
    store(load(&totals_[i]) * factor, &totals_[i]);
    store(load(&squares_[i]) * factor * factor, &squares_[i]);
    add_to(&rises_[i], hn::IfThenElseZero(rises, all(1)));
    double factors[lanes];
    store(factor, factors);
    for (int64_t lane = 0; lane < std::min(lanes, panel_.count - i); ++lane) {
      if (factors[lane] == 1) continue;
      double* sums = sums_ + (i + lane) * head.v.pitch;
      for (int64_t t = 0; t < head.v.columns; t += lanes)
        store(load(sums + t) * all(factors[lane]), sums + t);
    }
  }

  HWY_INLINE void weigh(int64_t i, double* scores, int64_t keys) {
    const V top = load(&tops_[i]), scale = all(panel_.head.problem.scale);
    // The squares start above the subnormals, which are slow.
    V total = all(0), squares = all(0x1p-200);
    for (double* score = scores; score < scores + keys * width; score += width) {
      const V weight = weight_of(load(score), top, scale);
      store(weight, score);
      total = total + weight;
      squares = hn::MulAdd(weight, weight, squares);
    }
    add_to(&totals_[i], total);
    add_to(&squares_[i], squares);
  }

  Panel panel_;
  Panel::Line tops_ = Panel::Line::filled(no_top), totals_{}, squares_{}, rises_{};
  double* queries_;  // transposed
  double* sums_;
};

/// The panels take turns at each block of keys, while it is in the cache.
void estimate_rows(const Head& head, int64_t first_row, int64_t past_row, Result& result) {
  const Blocks& blocks = head.problem.blocks;
  const int64_t count = ceil_div(past_row - first_row, blocks.rows), each = RunningValues::space_for(head);
  const sums::Scratch<double> space(count * each), tile(blocks.keys * width), errors(head.v.pitch);
  std::vector<RunningValues> panels;
  panels.reserve(count);
  for (int64_t i = 0; i < count; ++i)
    panels.emplace_back(head, first_row + i * blocks.rows, &space[i * each]);
  for (int64_t key = 0; key < head.k.rows; key += blocks.keys) {
    for (RunningValues& panel : panels) panel.add_keys(key, key + blocks.keys, tile.data());
  }
  for (const RunningValues& panel : panels) panel.finish(result, errors.data());
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

// The rounding norms are at least the norms, and no mask that counts is more than 2B + `farthest_score` below
// its top. So this bounds `weight_error`, with room for the sums of any length that fits in memory.
bool suits_first_tier(const Head& head) {
  return 32 * u * head.problem.scale * head.q.rounding_norm * head.k.rounding_norm < largest_error / 4;
}

void estimate_values(const Head& head, Result& values) {
  const int64_t rows = 4 * head.problem.blocks.rows;
  const Kernels kernels = head.problem.context.kernels;
  const auto estimate = HALFULP_DISPATCH(kernels, estimate_rows);
  parallel_for(ceil_div(head.q.rows, rows), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      estimate(head, i * rows, std::min((i + 1) * rows, head.q.rows), values);
  });
}

}  // namespace halfulp::kernels::attention
#endif
