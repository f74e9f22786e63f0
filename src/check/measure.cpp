// Asks two things of a tensor: whether it is this function, and how precisely it is computed.
#include "check/measure.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "check/budget/levels.hpp"
#include "check/causes/fit.hpp"
#include "check/discrete.hpp"
#include "check/shape/outliers.hpp"
#include "check/tally.hpp"
#include "check/ties.hpp"
#include "tensor/shape.hpp"

namespace halfulp::checking {
namespace {

/// The ensemble has no worst case. This far past the limit, an error is taken to be beyond it.
constexpr double far_past_limit = 256;
/// No narrower accumulator or operand makes this many times the error of eager code.
constexpr double beyond_imprecision = 8;
/// Below this relative error, the roundings to 16 bits are lost among those of f32.
constexpr double least_narrow_error = 0x1p-15;
/// For the fit of one tensor: about a fifth of a second.
constexpr double most_fitting_work = 1.5e8;
/// Errors up to this many times those of one rounding have no room for a direction.
constexpr double one_rounding = 1.1;

/// The most that the error may be, over the expected error, in a tensor with so many independent errors.
///
/// An f32 backend's order of summation and its functions are unknown, and only bounded. Roundings to a narrow
/// format outweigh both, and the ensemble makes them as a backend does. What is left then is a few more steps
/// than the textbook formula has, and chance: a lone number may be six standard deviations out.
double limit_of(bool is_narrow, bool fused, double freedom) {
  if (!is_narrow) return rms_z_limit * (1 + 1 / freedom);
  const double least = fused ? 1.2 : 1.65;
  return least + (6 - least) / std::sqrt(freedom);
}

/// The same where flipped levels outweigh the rounding of floats. The members flip at least as many as a
/// backend.
double limit_of_levels(double freedom) { return 2 + 4 / std::sqrt(freedom); }

/// The most that rounding in the reference leaves of a zero, in units of the backend's expected error.
double residue_of_zero(const Evidence& evidence) {
  // f64 has 29 bits more than the f32 in which sums are made. The other 9 are a margin.
  if (evidence.claim.dtype != f64) return 0x1p-20;
  return evidence.ideal ? 0x1p-100 : 1;
}

/// Moves the centre to the candidates that the backend took. Empty if they cannot be listed.
std::optional<TieFit> follow_ties(const Evidence& evidence, const Tensor& got, Tolerance& tolerance) {
  if (!evidence.estimate.candidates) return {};
  // Under `branches_as_noise` the budget holds the jumps, so the candidates' own ranges must do.
  const bool is_strict = evidence.state.effort == Effort::branches_as_noise ||
                         evidence.estimate.is_noiseless(evidence.state.members);
  // Narrow arithmetic makes near ties in most rows, which are too many to list. Its ensemble is accurate.
  const bool is_narrow = evidence.storage.precision < 24 && !is_strict;
  const auto allowed = [&, sigmas = is_narrow ? 5 : z_limit](std::int64_t i) {
    return is_strict ? 0
                     : std::min(tolerance.worst ? tolerance.worst->at(i) : infinity,
                                sigmas * tolerance.sigma.at(i));
  };
  const std::optional<TieFit> fit =
      fit_ties(evidence.estimate, evidence.state.arrays.wide(got), evidence.exact, allowed, is_narrow);
  if (!fit || fit->taken.empty()) return fit;
  std::vector<double> centre = tolerance.centre.values();
  for (const auto& [position, value] : fit->taken) centre[position] = static_cast<double>(value);
  tolerance.centre = Tensor::of(got.shape(), centre, f64);
  // Beside an element that took another way, one may have stayed within its tolerance by chance.
  Elements doubt = tolerance.doubt ? tolerance.doubt->values() : Elements(got.size());
  const std::int64_t columns = got.rank() > 0 ? got.shape().back() : 1;
  for (std::int64_t row = 0; is_narrow && row < got.size(); row += columns) {
    const auto next = fit->taken.lower_bound(row);
    if (next == fit->taken.end() || next->first >= row + columns) continue;
    for (std::int64_t i = row; i < row + columns; ++i)
      doubt[i] = std::max(std::abs(doubt[i]), 2 * tolerance.sigma.at(i));
  }
  tolerance.doubt = Tensor::of(got.shape(), doubt, f64);
  return fit;
}

class Judge {
 public:
  explicit Judge(const Evidence& evidence)
      : evidence_(evidence),
        got_(evidence.state.arrays.readable(evidence.got)),
        tolerance_(tolerance_of(evidence)),
        frozen_(tolerance_.centre),
        uncut_(evidence.uncut ? evidence.state.arrays.wide(*evidence.uncut) : frozen_) {}

  Judgement judge() && {
    const std::optional<TieFit> ties = follow_ties(evidence_, got_, tolerance_);
    if (ties) {
      result_.flips = std::ssize(ties->taken);
    } else {
      follow_flips(evidence_, got_, tolerance_, result_);
    }
    if (evidence_.keeps_errors || may_be_narrow()) errors_ = std::make_shared<Errors>();
    tally_ = tally_of(evidence_, got_, tolerance_, uncut_, errors_.get());
    count_ = static_cast<double>(std::max<std::int64_t>(tally_.counted, 1));
    note_sizes();
    if (evidence_.keeps_errors) keep_errors();
    if (result_.is_narrow) examine_shape();
    finding_.budget_used = std::max({tally_.most_used, finding_.rms_z / limit_,
                                     outliers_.worst / outliers_.limit, direction_ ? direction_->excess : 0});
    finding_.smallest_visible = smallest_visible();
    decide();
    note_worst_element();
    if (ties) add_tie_verdict(*ties, got_, frozen_, finding_);
    if (evidence_.state.screens) {
      if (!passes_screening()) finding_.verdict = Verdict::inconclusive;
    } else if (is_fault(finding_.verdict)) {
      note_location();
    }
    return std::move(result_);
  }

 private:
  bool may_be_narrow() const { return evidence_.storage.precision < 24 && tolerance_.spread; }
  /// The size of the error over that of one rounding.
  double roundings() const { return std::sqrt(tally_.error_squares / tally_.rounding_squares); }

  /// See screening.hpp.
  bool passes_screening() const {
    // With fewer, the bound on the freedom would make the pass seem worth less than it is.
    constexpr double least_freedom = 8;
    // The f64 reference of k terms is within k^1.5 2^-53 sqrt(Q) of the real sum, and the expected error is
    // at least u sqrt(Q) / 4. So up to 2^16 terms, an element this far past half an ULP is not that of
    // `exact`.
    const double reference_error = 0x1p-27 / evidence_.storage.unit();
    return finding_.verdict == Verdict::ok && result_.is_narrow && tally_.numbers == got_.size() &&
           roundings() <= one_rounding && freedom_ >= least_freedom && tally_.past_half_ulp > reference_error;
  }

  void note_sizes() {
    finding_.statistical = evidence_.deep;
    finding_.local_error = tally_.specials > 0 ? infinity : tally_.local.over(tally_.size);
    finding_.inherited_error = tally_.inherited.over(tally_.size);
    finding_.total_error = tally_.specials > 0 ? infinity : tally_.total.over(tally_.size);
    finding_.fused_error = tally_.one_rounding.over(tally_.size);
    finding_.histogram.assign(tally_.histogram.begin(), tally_.histogram.end());
    while (!finding_.histogram.empty() && finding_.histogram.back() == 0) finding_.histogram.pop_back();
    result_.norms = {tally_.size.root(), tally_.specials > 0 ? infinity : tally_.local.root(),
                     tally_.inherited.root(), tally_.specials > 0 ? infinity : tally_.total.root()};
    result_.numbers = tally_.numbers;
    result_.has_nan = tally_.has_nan;

    if (may_be_narrow()) {
      Norm noise;
      noise.add(doubles_of(*tolerance_.spread));
      finding_.eager_error = noise.over(tally_.size);
      result_.is_narrow = finding_.eager_error > least_narrow_error && errors_->expected_squares > 0;
    }
    freedom_ = std::min(count_, tolerance_.freedom);
    by_levels_ =
        tolerance_.follows_levels && count_ > least_narrow_error * least_narrow_error * tally_.value_squares;
    limit_ = by_levels_ && !result_.is_narrow ? limit_of_levels(freedom_)
                                              : limit_of(result_.is_narrow, evidence_.state.fused, freedom_);
    finding_.rms_z =
        result_.is_narrow ? errors_->level_of(errors_->error) : std::sqrt(tally_.error_squares / count_);
  }

  void keep_errors() {
    const auto is_noise = [errors = errors_, is_narrow = result_.is_narrow, limit = limit_, count = count_,
                           is_gradient = evidence_.claim.is_gradient,
                           format = format_of(evidence_.claim.dtype)](const Elements& part) {
      if (!is_narrow) return errors->dot(part, part) <= count * limit * limit;
      Errors rest = *errors;
      rest.error = part;
      // What is left of a fault that is far larger may have the few roundings that come with it.
      const double level = errors->level_of(part),
                   most = 10 * level < errors->level_of(errors->error) ? limit : 0.5 + limit / 3;
      return level <= most && !outliers_in(rest, format, is_gradient).are_found();
    };
    result_.kept = std::make_shared<const Judgement::Kept>(Judgement::Kept{errors_, is_noise});
  }

  /// Fits the error to the directions that faults take, and then looks for parts that stand out.
  void examine_shape() {
    const NumberFormat& format = evidence_.state.assumptions.stored(evidence_.claim.dtype);
    const bool has_direction =
        roundings() > one_rounding && finding_.rms_z < beyond_imprecision && tally_.specials == 0;
    if (evidence_.steps && has_direction) {
      Suspects suspects = result_suspects(*errors_, format, false);
      const std::optional<Steps> steps = evidence_.steps();
      if (steps) {
        std::ranges::move(logic_suspects(*steps), std::back_inserter(suspects));
        const auto share =
            static_cast<double>(got_.size()) / static_cast<double>(element_count(evidence_.claim.whole));
        keep_affordable(suspects, steps->work(), share * most_fitting_work);
      }
      direction_ = fault_among(suspects, evidence_.storage, evidence_.estimate.shrinkage,
                               steps ? steps->probe() : std::nullopt, *errors_);
      finding_.rms_z = errors_->level_of(errors_->error);
    }
    if (!tally_.all_rounded_right && !evidence_.state.fused)
      outliers_ = outliers_in(*errors_, format, evidence_.claim.is_gradient);
    if (outliers_.are_found())
      outliers_ = outliers_in(*errors_, format, evidence_.claim.is_gradient, errors_from_exact());
    const double rest =
        finding_.rms_z *
        std::sqrt(direction_ && direction_->explanation.figure ? 1 - direction_->explanation.share : 1);
    const double level = outliers_.are_found() ? std::min(outliers_.own_level, rest) : rest;
    const double own_roundings = finding_.rms_z > 0 ? roundings() * level / finding_.rms_z : 0;
    finding_.precision = own_roundings <= one_rounding ? "fused"
                         : level < 0.5                 ? "between"
                         : level <= limit_             ? "eager"
                                                       : "worse than eager";
  }

  Elements errors_from_exact() const {
    Elements errors = evidence_.state.arrays.added(got_, evidence_.exact, -1).values();
    for (std::size_t i = 0; i < errors.size(); ++i) {
      if (!std::isfinite(errors[i])) errors[i] = errors_->error[i];
    }
    return errors;
  }

  /// The least relative error that cannot pass: as even noise, as noise in proportion, or as a factor.
  double smallest_visible() const {
    const double mean_square =
        std::pow(tally_.size.root(), 2) / static_cast<double>(std::max<std::int64_t>(tally_.numbers, 1));
    if (tally_.value_squares == 0) return 0;
    // The backend's own error may cancel a part, where the elements are few.
    const double own = 2 * finding_.local_error / std::sqrt(freedom_);
    if (!result_.is_narrow) {
      // A failure is tried again with the real order of its sums, which may widen the budget by this much.
      constexpr double retried = 1.75;
      const double least =
          limit_ * std::sqrt(count_ / std::fmin(tally_.value_squares, tally_.unit_squares * mean_square));
      if (by_levels_) return 1.2 * std::max(least, by_flips()) + (is_within_budget() ? own : 0);
      return std::max(retried * least, by_flips());
    }
    const double even_squares =
        sum_over(got_.size(), [size = std::sqrt(mean_square), weight = errors_->weight.data()](
                                  std::int64_t i) { return (size * weight[i]) * (size * weight[i]); });
    const double by_size =
        1.1 * limit_ /
        std::min(errors_->level_of(errors_->centre), std::sqrt(even_squares / errors_->expected_squares));
    const double excused = 2.1 * (rounded_number * evidence_.storage.unit() + evidence_.estimate.shrinkage);
    return std::max(by_size + excused / std::sqrt(freedom_), excused) + (is_within_budget() ? own : 0);
  }

  /// Even noise would show beside the elements that no flip reaches, but a fault that moves levels need not.
  double by_flips() const {
    if (evidence_.state.midpoints != Midpoints::noise) return 0;
    Norm noise;
    for (const double sigma : tolerance_.sigma.values()) noise.add(sigma);
    return limit_ * noise.over(tally_.size);
  }

  bool is_within_budget() const { return tally_.specials + tally_.beyond == 0 && finding_.budget_used <= 1; }

  void give(Verdict verdict, std::string reason) {
    finding_.verdict = verdict;
    finding_.reason = std::move(reason);
  }

  void decide() {
    if (tally_.same_as_exact && !evidence_.state.fused) {
      give(Verdict::exact, "");
    } else if (is_within_budget()) {
      decide_on_pass();
    } else {
      decide_on_fault();
    }
    // One rounding to fp8 may be a gross error itself.
    const double most_hidden = std::max(gross_error, 2.5 * finding_.fused_error);
    if (finding_.verdict > Verdict::ok || is_zero() || finding_.smallest_visible <= most_hidden) return;
    // The reference may have taken other levels than `exact`, and so be far from a backend that has its bits.
    const bool has_exact_levels =
        finding_.verdict == Verdict::exact && evidence_.state.midpoints == Midpoints::noise;
    if (finding_.local_error <= passing_share * most_hidden || has_exact_levels) {
      finding_.smallest_visible = most_hidden;
    } else if (!tally_.all_rounded_right) {
      result_.is_lost_in_rounding = true;
      give(
          Verdict::inconclusive,
          fmt::format(
              "it is off by {}, but rounding alone could make it so, up to {}; supply more intermediates, or "
              "choose inputs that cancel less",
              percent_text(finding_.local_error), percent_text(finding_.smallest_visible)));
    }
  }

  /// A value that is zero in real arithmetic has no size to be held against, only its terms.
  bool is_zero() const { return std::min(tally_.value_squares, tally_.uncut_squares) < residue(); }
  double residue() const { return count_ * std::pow(residue_of_zero(evidence_), 2); }

  void decide_on_pass() {
    const std::int64_t size = got_.size();
    // Noise that stands for a jump excuses any error of that size, and not only the jump.
    if (evidence_.state.effort == Effort::branches_as_noise && !evidence_.claim.is_gradient &&
        tally_.largest_error > tally_.largest_value * gross_error)
      return give(Verdict::inconclusive, std::string(unfollowed_branch));
    if (2 * tally_.unjudged > size)
      return give(Verdict::inconclusive,
                  count_text(tally_.unjudged, size) + " without a finite budget, or without a derivative");
    result_.passes_as_zero = tally_.value_squares < residue() && result_.flips + result_.kinks == 0 &&
                             evidence_.state.effort != Effort::branches_as_noise;
    give(Verdict::ok, tally_.unjudged > 0 ? count_text(tally_.unjudged, size) + " not judged"
                      : by_levels_        ? "levels near a midpoint may go either way, and count as noise"
                                          : "");
  }

  void decide_on_fault() {
    const std::int64_t size = got_.size();
    const bool is_gross = finding_.local_error >= gross_error, is_spread = finding_.rms_z > limit_;
    const auto give_other_function = [&](std::string reason) {
      finding_.same_function = false;
      give(Verdict::wrong, std::move(reason));
    };
    if (tally_.specials > 0)
      return give_other_function(count_text(tally_.specials, size) + " NaN or infinite on one side only");
    if (direction_ && !direction_->explanation.hypothesis.starts_with("truncat")) {
      return give_other_function(
          fmt::format("{} of its squared error lies along one direction, which rounding does not do",
                      percent_text(direction_->explanation.share)));
    }
    if (direction_) return give(Verdict::imprecise, "its errors all point toward zero");
    if (outliers_.are_found()) {
      return give_other_function(fmt::format(
          "a part of it errs {:.3g} times as much as the backend does elsewhere, and {:.2g} times is allowed",
          outliers_.worst, outliers_.limit));
    }
    if (tally_.beyond > 0 && !(result_.is_narrow && is_spread && count_ >= 8))
      return give(Verdict::wrong,
                  count_text(tally_.beyond, size) + " outside the worst case of any rounding");
    const bool is_far = result_.is_narrow ? finding_.rms_z >= beyond_imprecision || !is_spread
                                          : evidence_.deep && finding_.budget_used > far_past_limit;
    const std::string_view expected = by_levels_              ? "what levels near a midpoint make"
                                      : !result_.is_narrow    ? "the expected rounding error"
                                      : evidence_.state.fused ? "that of a fused kernel"
                                                              : "that of eager code";
    give(is_gross || is_far ? Verdict::wrong : Verdict::imprecise,
         fmt::format("the error{} is {:.3g} times {}, and {:.2g} times is allowed",
                     is_spread ? "" : " of one element",
                     is_spread ? finding_.rms_z : tally_.most_used * z_limit, expected,
                     is_spread ? limit_ : z_limit));
    if (is_gross) finding_.same_function = false;
  }

  void note_worst_element() {
    if (tally_.most_used < 0) return;
    const std::int64_t at = tally_.its_position;
    const double centre = tolerance_.centre.at(at), ulp = format_of(evidence_.claim.dtype).ulp(centre);
    const auto in_ulps = [&](double x) {
      return x == 0 || (tally_.most_used == 0 && std::isnan(x)) ? 0 : std::abs(x) / ulp;
    };
    // A tensor that is screened has no true worst case.
    const double budget = evidence_.state.screens ? z_limit * tolerance_.sigma.at(at) : tally_.its_budget;
    finding_.worst = {
        index_of(at, got_.shape()),    got_.at(at),     centre,
        in_ulps(got_.at(at) - centre), in_ulps(budget), in_ulps(frozen_.at(at) - uncut_.at(at))};
  }

  void note_location() {
    if (!errors_) tally_of(evidence_, got_, tolerance_, uncut_, (errors_ = std::make_shared<Errors>()).get());
    Elements squares(errors_->error.size());
    for (std::size_t i = 0; i < squares.size(); ++i) {
      const double error = errors_->error[i];
      const double z = outliers_.are_found() && error != 0 ? error / std::sqrt(outliers_.variance[i])
                                                           : error * errors_->weight[i];
      squares[i] = std::min(z * z, 1e12);
    }
    for (const std::int64_t position : errors_->specials) squares[position] = 1e12;
    result_.location = Location(evidence_.claim.whole, {evidence_.claim.start, errors_->shape}, squares);
  }

  const Evidence& evidence_;
  Tensor got_;
  Tolerance tolerance_;
  /// The reference with every branch as it falls in real arithmetic, from the cuts and from the model's
  /// inputs.
  Tensor frozen_, uncut_;
  Judgement result_;
  Finding& finding_ = result_.finding;

  Tally tally_;
  std::shared_ptr<Errors> errors_;
  double count_ = 1, freedom_ = 1, limit_ = 0;
  bool by_levels_ = false;
  Outliers outliers_;
  std::optional<Direction> direction_;
};

/// Of integers or flags that follow from a quantiser's levels.
Judgement measure_variants(const Evidence& evidence) {
  const auto& [state, claim, got, exact] =
      std::tie(evidence.state, evidence.claim, evidence.got, evidence.exact);
  if (!evidence.estimate.levels.is_whole) {
    Estimate estimate = evidence.estimate;
    for (const auto& [channel, variant] : estimate.variants)
      estimate.alternatives.push_back({variant, 1, false, false});
    estimate.candidates = nullptr;
    return measure_discrete({state, claim, evidence.deep, evidence.storage, got, estimate, exact});
  }
  TileClaim of_floats = claim;
  of_floats.dtype = f64;
  const Estimate numbers = as_numbers(state.arrays, evidence.estimate);
  const Evidence as_floats{state, of_floats, true, format_of(f64), got, numbers, exact, {}, evidence.uncut};
  Judgement result = Judge(as_floats).judge();
  result.passes_as_zero = false;
  result.finding.statistical = evidence.deep;
  if (is_fault(result.finding.verdict)) {
    result.finding.verdict = Verdict::wrong;
    result.finding.reason = "it differs by more than the levels near a midpoint could make it";
  }
  return result;
}

}  // namespace

Judgement measure_exact(const Arrays& arrays, const Tensor& got, const std::optional<Tensor>& uncut) {
  Judgement result;
  Finding& finding = result.finding;
  finding.verdict = Verdict::exact;
  result.numbers = got.size();
  if (!is_floating(got.dtype()) || got.size() == 0) return result;
  finding.histogram = {got.size()};
  const Tensor given = arrays.readable(got);
  const BlockReader values(given), references(uncut ? arrays.readable(*uncut) : given);
  struct Part {
    Norm size, error;
    std::int64_t specials = 0;
    bool has_nan = false;
  };
  std::vector<Part> parts((got.size() + block_size - 1) / block_size);
  for_blocks(got.size(), [&](std::int64_t first, std::int64_t count) {
    Block spare_x, spare_y, sizes, errors;
    const double *x = values.read(first, count, spare_x), *y = references.read(first, count, spare_y);
    Part& part = parts[first / block_size];
    on_vectors([&] {
      for_lanes(count, [&, x, y](std::int64_t i) {
        const double size = x[i], error = size - y[i];
        sizes[i] = std::abs(error) < infinity ? size : 0;
        errors[i] = std::abs(error) < infinity ? error : 0;
      });
      part.specials = count_of(count, [x](std::int64_t i) { return !(std::abs(x[i]) < infinity); });
    });
    part.has_nan = part.specials > 0 && std::any_of(x, x + count, [](double a) { return std::isnan(a); });
    part.size.add(std::span(sizes).first(count));
    part.error.add(std::span(errors).first(count));
  });
  Norm size, error;
  for (const Part& part : parts) {
    size.add(part.size);
    error.add(part.error);
    result.numbers -= part.specials;
    result.has_nan = result.has_nan || part.has_nan;
  }
  finding.inherited_error = finding.total_error = error.over(size);
  result.norms = {size.root(), 0, error.root(), error.root()};
  return result;
}

Judgement measure(const Evidence& evidence) {
  Judgement result = is_floating(evidence.claim.dtype)    ? Judge(evidence).judge()
                     : evidence.estimate.variants.empty() ? measure_discrete(evidence)
                                                          : measure_variants(evidence);
  result.midpoints = std::max(evidence.state.midpoints, treatment_of(evidence.estimate.levels));
  result.has_unfollowed_flips |= evidence.claim.is_gradient || evidence.estimate.jumps == Jumps::entangled;
  result.may_branch = evidence.estimate.may_branch;
  result.passes_as_zero &= result.finding.verdict == Verdict::ok;
  return result;
}

std::string percent_text(double share) {
  return share < 9.995 ? fmt::format("{:.3g}%", 100 * share) : fmt::format("{:.3g} times its size", share);
}

std::string count_text(std::int64_t count, std::int64_t of) {
  return of == 1 ? "the value is" : fmt::format("{} of {} elements {}", count, of, count == 1 ? "is" : "are");
}

}  // namespace halfulp::checking
