#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/attention/panel.hpp"
#include "kernels/attention/product.hpp"
#include "kernels/attention/tiers.hpp"
#include "kernels/dispatch.hpp"
#include "tensor/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/backward.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/weights-inl.hpp"
#include "kernels/elementwise/double_double-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

constexpr int64_t width = Panel::width;
constexpr int64_t none = -1;

/// Sums over some of the rows, for each key: dK / c and dV, and lane by lane the errors of their left
/// factors.
struct KeySums {
  static int64_t space_for(const Head& head) {
    return head.k.rows * (head.k.pitch + head.cotangent.pitch + 2 * most_lanes);
  }
  KeySums(const Head& head, double* space)
      : keys(space),
        values(keys + head.k.rows * head.k.pitch),
        share_errors(values + head.k.rows * head.cotangent.pitch),
        weight_errors(share_errors + head.k.rows * most_lanes) {}

  double *keys, *values, *share_errors, *weight_errors;
};

/// What is kept of each row.
struct RowFacts {
  std::vector<MeanSlope> means;
  /// The top key of a confident row, whose weight is 1 less a little. dV would then be a plain sum of
  /// cotangents, often a tie, but for digits that f64 loses. So the 1 is left out of the product, and added
  /// exactly at the end.
  std::vector<int64_t> confident_in;
};

/// Rounds `factor` times a row of sums whose left factors err by `error` in all.
void round_product(Result& result, int64_t row, double* sums, double factor, double error,
                   const Matrix& right, double* errors) {
  for (int64_t t = 0; t < right.columns; t += lanes) {
    store(load(sums + t) * all(factor), sums + t);
    store(hn::MulAdd(load(&right.largest[t]), all(margin * error), all(0x1p-1000)), errors + t);
  }
  result.round(row, sums, nullptr, errors);
}

/// A panel's part of the gradients. It holds its scores and slopes for all keys, so none is computed twice.
///
/// A weight P_j, a sum over the keys and a sum over the rows have a relative error of e together. A slope
/// errs by η. The slopes are centred on the top key's, as g_j, so that a confident row does not cancel. With
/// A = Σ P_j·|g_j|, their mean then errs by e·A. The slopes' own errors move dP_j - D by 2η·(1 - P_j) at
/// most, and not at all if they are equal. So dS_j errs by e·|dS_j| + P_j·(e·A + 2η·(1 - P_j)).
class PanelGradients {
 public:
  static int64_t space_for(const Head& head) {
    return width * (2 * head.k.rows + head.q.columns + head.cotangent.columns + head.k.pitch) + head.k.pitch;
  }

  PanelGradients(const Head& head, int64_t first_row, double* space)
      : panel_(head, first_row),
        head_(head),
        has_slopes_(head.v.rows > 0),
        queries_(space),
        cotangents_(queries_ + width * head.q.columns),
        sums_(cotangents_ + width * head.cotangent.columns),
        errors_(sums_ + width * head.k.pitch),
        weights_(errors_ + head.k.pitch),
        shares_(weights_ + width * head.k.rows) {}

  void run(const KeySums& key_sums, RowFacts& facts, Result* query_gradient) {
    panel_.transpose(head_.q, queries_);
    if (has_slopes_) panel_.transpose(head_.cotangent, cotangents_);
    std::vector<Keys> seen;
    const int64_t block = head_.problem.blocks.keys;
    for (int64_t key = panel_.begin; key < panel_.end; key += block) {
      const Keys keys{key, std::min(key + block, panel_.end)};
      if (score(keys)) seen.push_back(keys);
    }
    for (const Keys keys : seen) weigh(keys);
    for (int64_t i = 0; i < panel_.count; ++i) conclude(i, facts);
    std::fill_n(sums_, panel_.count * head_.k.pitch, 0.0);
    for (const Keys keys : seen) {
      share(keys, key_sums);
      multiply_out(keys, key_sums);
    }
    for (int64_t i = 0; has_slopes_ && i < panel_.count; ++i) finish(i, *query_gradient);
  }

 private:
  struct Keys {
    int64_t first, past;
  };
  int64_t place_of(int64_t key) const { return (key - panel_.begin) * width; }

  /// Also finds the top keys.
  bool score(Keys keys) {
    if (!panel_.score(queries_, keys.first, keys.past, weights_ + place_of(keys.first))) return false;
    if (const Matrix& v = head_.v; has_slopes_) {
      multiply(head_.problem.context.kernels,
               {keys.past - keys.first, panel_.count, v.columns, v.row(keys.first), v.pitch, 1, cotangents_,
                width, shares_ + place_of(keys.first), width, false});
    }
    for (int64_t i = 0; i < panel_.count; i += lanes) {
      V top = load(&tops_[i]), top_key = load(&top_keys_[i]), key = index(keys.first);
      for (int64_t j = keys.first; j < keys.past; ++j, key = key + all(1)) {
        const V score = load(weights_ + place_of(j) + i);
        top_key = hn::IfThenElse(score > top, key, top_key);
        top = hn::Max(top, score);
      }
      store(top, &tops_[i]);
      store(top_key, &top_keys_[i]);
    }
    for (int64_t i = 0; has_slopes_ && i < panel_.count; ++i) {
      const auto top_key = static_cast<int64_t>(top_keys_[i]);
      if (top_key >= keys.first) top_slopes_[i] = shares_[place_of(top_key) + i];
    }
    return true;
  }

  void weigh(Keys keys) {
    const V scale = all(head_.problem.scale);
    const bool has_slopes = has_slopes_;
    for (int64_t i = 0; i < panel_.count; i += lanes) {
      const V top = load(&tops_[i]), top_key = load(&top_keys_[i]), top_slope = load(&top_slopes_[i]);
      V others = all(0), mean = all(0), size = all(0), key = index(keys.first);
      double* weights = weights_ + place_of(keys.first) + i;
      const double* slopes = shares_ + place_of(keys.first) + i;
      for (int64_t j = 0; j < (keys.past - keys.first) * width; j += width, key = key + all(1)) {
        const V weight = weight_of(load(weights + j), top, scale);
        store(weight, weights + j);
        others = others + hn::IfThenZeroElse(key == top_key, weight);
        if (!has_slopes) continue;
        const V term = weight * (load(slopes + j) - top_slope);
        mean = mean + term;
        size = size + hn::Abs(term);
      }
      add_to(&others_[i], others);
      add_to(&means_[i], mean);
      add_to(&sizes_[i], size);
    }
  }

  void conclude(int64_t i, RowFacts& facts) {
    const int64_t row = panel_.rows[i];
    const View& view = head_.views[row];
    if (view.count == 0) return;
    // A row's term meets the roundings of its panel, of the panels after it, and of joining the parts.
    const int64_t panels = ceil_div(head_.q.rows, head_.problem.blocks.rows);
    const double error = 2 * weight_error(head_, row, view.spread) + 2 * summing_error(head_) +
                         u * static_cast<double>(width + panels + 16);
    const double inverse = 1 / (1 + others_[i]), others = others_[i] * inverse;
    const bool is_confident = others < 0x1p-10 && !head_.problem.context.fast;
    if (is_confident) facts.confident_in[row] = static_cast<int64_t>(top_keys_[i]);
    relative_errors_[i] = error;
    inverses_[i] = inverse;
    top_weights_[i] = is_confident ? -others : inverse;
    if (!has_slopes_) return;

    means_[i] *= inverse;
    const double mean_error = error * sizes_[i] * inverse;
    const double slope_error = u * head_.cotangent.rounding_norms[row] * head_.v.rounding_norm;
    const double uneven_error = head_.has_equal_slopes(row) ? 0 : 2 * slope_error;
    slope_errors_[i] = mean_error + uneven_error;
    top_slope_errors_[i] = mean_error + uneven_error * others;
    // The sum here, and the difference later, each round by no more than a slope does.
    facts.means[row] = {top_slopes_[i] + means_[i], 2 * mean_error + 6 * slope_error};
  }

  /// Turns the slopes into dS, and the weights into P.
  void share(Keys keys, const KeySums& key_sums) {
    const bool has_slopes = has_slopes_;
    for (int64_t i = 0; i < panel_.count; i += lanes) {
      const V top_key = load(&top_keys_[i]), top_slope = load(&top_slopes_[i]), mean = load(&means_[i]);
      const V inverse = load(&inverses_[i]), top_weight = load(&top_weights_[i]);
      const V relative = load(&relative_errors_[i]);
      const V slope_error = load(&slope_errors_[i]), top_slope_error = load(&top_slope_errors_[i]);
      V errors = all(0), key = index(keys.first);
      double* weights = weights_ + place_of(keys.first) + i;
      double* shares = shares_ + place_of(keys.first) + i;
      double* weight_errors = key_sums.weight_errors + keys.first * most_lanes;
      double* share_errors = key_sums.share_errors + keys.first * most_lanes;
      for (int64_t j = 0; j < keys.past - keys.first; ++j, key = key + all(1)) {
        const Mask is_top = key == top_key;
        const V weight = load(weights + j * width) * inverse;
        const V factor = hn::IfThenElse(is_top, top_weight, weight);
        store(factor, weights + j * width);
        add_to(weight_errors + j * most_lanes, relative * hn::Abs(factor));
        if (!has_slopes) continue;
        const V share = weight * ((load(shares + j * width) - top_slope) - mean);
        store(share, shares + j * width);
        const V error = hn::MulAdd(relative, hn::Abs(share),
                                   weight * hn::IfThenElse(is_top, top_slope_error, slope_error));
        add_to(share_errors + j * most_lanes, error);
        errors = errors + error;
      }
      add_to(&share_errors_[i], errors);
    }
  }

  void multiply_out(Keys keys, const KeySums& key_sums) const {
    const Kernels kernels = head_.problem.context.kernels;
    const int64_t count = keys.past - keys.first, place = place_of(keys.first);
    const auto over_rows = [&](const double* left, const Matrix& right, double* sums) {
      multiply(kernels, {count, right.columns, panel_.count, left, width, 1, right.row(panel_.rows[0]),
                         right.pitch, sums + keys.first * right.pitch, right.pitch, true});
    };
    over_rows(weights_ + place, head_.cotangent, key_sums.values);
    if (!has_slopes_) return;
    over_rows(shares_ + place, head_.q, key_sums.keys);
    const Matrix& k = head_.k;
    multiply(kernels, {panel_.count, k.columns, count, shares_ + place, 1, width, k.row(keys.first), k.pitch,
                       sums_, k.pitch, true});
  }

  void finish(int64_t i, Result& result) const {
    const View& view = head_.views[panel_.rows[i]];
    // A row's shares add up to zero, so equal keys give it no gradient.
    const double factor =
        view.count == 0 || head_.k.is_constant(view.begin, view.end) ? 0 : head_.problem.scale;
    round_product(result, panel_.rows[i], sums_ + i * head_.k.pitch, factor,
                  factor * share_errors_[i] + head_.dropped_shares(), head_.k, errors_);
  }

  Panel panel_;
  Panel::Line tops_ = Panel::Line::filled(no_top), top_keys_ = Panel::Line::filled(none), top_slopes_{};
  Panel::Line others_{}, means_{}, sizes_{};  // sums of p_j but the top's, of p_j·g_j, and of p_j·|g_j|
  Panel::Line inverses_{}, top_weights_{};
  Panel::Line relative_errors_{}, slope_errors_{}, top_slope_errors_{}, share_errors_{};
  const Head& head_;
  bool has_slopes_;
  double *queries_, *cotangents_;  // transposed
  double *sums_, *errors_;         // of dQ
  double *weights_, *shares_;      // which begin as the scores and the slopes
};

/// Whether a weight may have been dropped, or its product with a cotangent underflow.
bool has_faint_weights(const Head& head) {
  return std::ranges::any_of(head.views, [&](const View& view) {
    return view.drops() || (view.count > 1 && view.spread + 2 * head.score_bound() > 400);
  });
}

void finish_values(const Head& head, const KeySums& sums, const RowFacts& facts, Result& result) {
  const Matrix& cotangent = head.cotangent;
  // For each key, a list of the rows that are confident in it.
  std::vector<int64_t> first(head.k.rows, none), next(cotangent.rows);
  for (int64_t row = 0; row < cotangent.rows; ++row) {
    if (const int64_t key = facts.confident_in[row]; key != none) next[row] = std::exchange(first[key], row);
  }
  const double faint = has_faint_weights(head) ? head.dropped_weights() : 0;
  const sums::Scratch<double> wholes(cotangent.pitch), errors(cotangent.pitch);
  for (int64_t key = 0; key < head.k.rows; ++key) {
    double* rest = sums.values + key * cotangent.pitch;
    const double weight_error = total_of(load(sums.weight_errors + key * most_lanes)) + faint;
    if (first[key] == none) {
      round_product(result, key, rest, 1, weight_error, cotangent, errors.data());
      continue;
    }
    for (int64_t t = 0; t < cotangent.columns; t += lanes) {
      V whole = all(0), lost = all(0), lost_error = all(0), size = all(0);
      for (int64_t row = first[key]; row != none; row = next[row]) {
        const V term = load(cotangent.row(row) + t);
        const vectors::Pair sum = vectors::exact_sum(whole, term);
        whole = sum.high;
        lost = lost + sum.low;
        lost_error = hn::MulAdd(hn::Abs(lost), all(2 * u), lost_error);
        size = size + hn::Abs(term);
      }
      const V low = load(rest + t) + lost;
      const V error = hn::MulAdd(load(&cotangent.largest[t]), all(margin * weight_error), lost_error) +
                      hn::IfThenElseZero(hn::And(whole == all(0), low < all(0)), size * all(unresolved));
      store(whole, &wholes[t]);
      store(low, rest + t);
      store(error + hn::IfThenElseZero(all(faint) > all(0), all(0x1p-1000)), &errors[t]);
    }
    result.round(key, wholes.data(), rest, errors.data());
  }
}

void finish_keys(const Head& head, const KeySums& sums, Result& result) {
  const sums::Scratch<double> errors(head.k.pitch);
  const double scale = head.problem.scale;
  for (int64_t key = 0; key < head.k.rows; ++key) {
    const double error = scale * total_of(load(sums.share_errors + key * most_lanes)) + head.dropped_shares();
    round_product(result, key, sums.keys + key * head.k.pitch, scale, error, head.q, errors.data());
  }
}

std::vector<MeanSlope> estimate_all(const Head& head, const Results& results) {
  const int64_t rows = head.q.rows, step = head.problem.blocks.rows;
  const int64_t parts = head.problem.parts_for(ceil_div(rows, step)), each = KeySums::space_for(head);
  const sums::Scratch<double> sums(parts * each);
  RowFacts facts{std::vector<MeanSlope>(rows), std::vector(rows, none)};
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    const sums::Scratch<double> space(PanelGradients::space_for(head));
    for (int64_t part = begin; part < end; ++part) {
      std::fill_n(&sums[part * each], each, 0.0);
      for (int64_t row = part * step; row < rows; row += parts * step)
        PanelGradients(head, row, space.data())
            .run({head, &sums[part * each]}, facts, results.query_gradient);
    }
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t t = 0; t < each; t += lanes) add_to(&sums[t], load(&sums[part * each + t]));
  }
  finish_values(head, {head, sums.data()}, facts, *results.value_gradient);
  if (results.key_gradient != nullptr) finish_keys(head, {head, sums.data()}, *results.key_gradient);
  return std::move(facts.means);
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {

std::vector<MeanSlope> estimate_gradients(const Head& head, const Results& results) {
  const Kernels kernels = head.problem.context.kernels;
  return HALFULP_DISPATCH(kernels, estimate_all)(head, results);
}

}  // namespace halfulp::kernels::attention
#endif
