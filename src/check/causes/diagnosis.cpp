// A cause is named only if it predicts the error, element by element.
#include "check/causes/diagnosis.hpp"

#include <algorithm>
#include <cmath>

#include "check/causes/fit.hpp"
#include "check/hypotheses.hpp"

namespace halfulp::checking {
namespace {

/// For each family of suspects: about two seconds.
constexpr double most_work = 1.5e9;
constexpr std::size_t most_refined = 4;
/// A cause that comes later must leave this much less of the squared error to be preferred.
constexpr double clearly_less = 0.85;

struct Cause {
  Finding::Explanation explanation;
  bool is_logic;
  double unexplained() const { return 1 - explanation.share + 1e-12; }
};

class Search {
 public:
  Search(const Regions& regions, std::size_t claim, const Trial& trial, const CheckOptions& options)
      : regions_(regions),
        claim_(claim),
        node_(regions.claims[claim].node),
        trial_(trial),
        options_(options),
        failure_(retried(trial)),
        errors_(*failure_.kept->errors),
        steps_(Steps::of(regions, node_, options)) {}

  Diagnosis run() {
    const Assumptions& allowed = trial_.assumptions;
    const DType dtype = regions_.facts[node_].storage.coarsest;
    try_hypotheses();
    // In a few rows, a factor on each one's variance cannot be told from a factor on the result.
    const bool has_few_rows = !errors_.shape.empty() && std::ssize(errors_.error) < 4 * errors_.shape.back();
    if (has_few_rows) try_one_pass_variance();
    if (has_few_rows && !causes_.empty()) return best();
    if (errors_.specials.empty()) {
      try_suspects(result_suspects(errors_, allowed.stored(regions_.claims[claim_].dtype),
                                   regions_.facts[node_].is_cast));
      if (steps_ && !is_explained(0.9999)) try_suspects(logic_suspects(*steps_));
      if (steps_ && !is_explained(failure_.is_narrow ? 0.9 : 0.995))
        try_suspects(precision_suspects(*steps_, failure_.finding.local_error, allowed.stored(dtype),
                                        allowed.working(dtype)));
    }
    if (causes_.empty() && !has_few_rows) try_one_pass_variance();
    return best();
  }

 private:
  Judgement retried(const Trial& trial) const {
    return std::move(sweep(regions_, {claim_}, trial, options_).judgements.at(claim_));
  }
  double squares_of(const Elements& part) const { return errors_.dot(part, part); }

  /// Whether this rest of the error is no more than honest rounding.
  bool is_noise(const Elements& rest) const { return failure_.kept->is_noise(rest); }
  bool is_explained(double share) const {
    return std::ranges::any_of(causes_, [&](const Cause& cause) { return cause.explanation.share > share; });
  }

  /// Those that change the reference, and are tried by judging again.
  void try_hypotheses() {
    for (const Hypothesis& hypothesis : hypotheses()) {
      if (hypothesis.kind == Hypothesis::Kind::widens || !touches(hypothesis)) continue;
      // Any rounding the other way matches a truncation half of the time.
      if (hypothesis.kind == Hypothesis::Kind::rounding && errors_.error.size() < 8 &&
          errors_.specials.empty())
        continue;
      Trial trial = trial_;
      hypothesis.assume(trial.assumptions);
      const Judgement again = retried(trial);
      if (again.finding.verdict > Verdict::ok) continue;
      const double share = errors_.specials.empty()
                               ? 1 - squares_of(again.kept->errors->error) / squares_of(errors_.error)
                               : 1;
      if (share > 0.5) name(hypothesis, share);
    }
  }

  bool touches(const Hypothesis& hypothesis) const {
    return std::ranges::any_of(region_of(regions_.graph(), {node_}).inside, [&](NodeId id) {
      return std::ranges::any_of(primitives_of(*regions_.graph().node(id).operation),
                                 [&](const Primitive* step) { return hypothesis.touches(*step); });
    });
  }
  void name(const Hypothesis& hypothesis, double share) {
    causes_.push_back({{std::string(hypothesis.name), std::string(hypothesis.description), {}, share},
                       hypothesis.kind == Hypothesis::Kind::logic});
  }

  void try_suspects(Suspects suspects) {
    if (steps_) keep_affordable(suspects, steps_->work(), most_work);
    std::vector<Fit> fits;
    for (const Suspect& suspect : suspects) {
      Fit fit(suspect, errors_);
      if (suspect.kind == Suspect::Kind::factor) most_by_a_factor_ = std::max(most_by_a_factor_, fit.share);
      if (suspect.kind == Suspect::Kind::factor ? fit.share < 0.2 : !fit.predicts(errors_)) continue;
      // A factor on the scores is one on the queries and on the keys too. The first says it best.
      const auto is_alike = [&](const Fit& other) {
        const double along = errors_.dot(fit.direction, other.direction);
        return other.suspect->kind == suspect.kind &&
               along * along > (1 - 1e-9) * squares_of(fit.direction) * squares_of(other.direction);
      };
      if (suspect.kind == Suspect::Kind::factor && std::ranges::any_of(fits, is_alike)) continue;
      fits.push_back(std::move(fit));
      if (fits.size() > most_refined)
        fits.erase(std::ranges::min_element(fits.rbegin(), fits.rend(), {}, &Fit::share).base() - 1);
    }
    // What has nothing to fit says more than a factor that does as well.
    std::ranges::stable_partition(fits,
                                  [](const Fit& fit) { return fit.suspect->kind != Suspect::Kind::factor; });
    for (Fit& fit : fits) {
      const Suspect::Kind kind = fit.suspect->kind;
      const Elements rest =
          kind == Suspect::Kind::factor ? refined(fit) : plus(errors_.error, -1, fit.direction);
      // An emulation also predicts the honest roundings, and may have a bias. So it must explain more than
      // their share, and more than any factor does.
      const bool is_emulated = kind == Suspect::Kind::rounding &&
                               fit.share > std::max(std::pow(failure_.finding.rms_z, -2), most_by_a_factor_);
      if (fit.predicts(errors_) && (is_emulated || is_noise(rest)))
        causes_.push_back({fit.explanation(), kind == Suspect::Kind::factor || kind == Suspect::Kind::logic});
    }
  }

  /// A large factor does not act as its slope does, so this follows the secant. It gives the rest.
  Elements refined(Fit& fit) const {
    double last_amount = 0;
    Elements last(errors_.error.size()), rest;
    for (int round = 0;; ++round) {
      Elements predicted = fit.suspect->predict(fit.amount);
      rest = plus(errors_.error, -1, predicted);
      const Elements secant = plus(predicted, -1, last);
      const double step = errors_.dot(rest, secant) / squares_of(secant) * (fit.amount - last_amount);
      const double gain = std::pow(errors_.dot(rest, secant), 2) / squares_of(secant);
      if (round == 8 || !(gain > 0.01 * squares_of(rest))) break;
      last_amount = std::exchange(fit.amount, fit.amount + step);
      last = std::move(predicted);
    }
    fit.share = 1 - squares_of(rest) / squares_of(errors_.error);
    return rest;
  }

  /// Its error cannot be predicted, but its form can: each row is off as if by a factor on its own variance.
  void try_one_pass_variance() {
    const Hypothesis& hypothesis = *std::ranges::find(hypotheses(), "one-pass-variance", &Hypothesis::name);
    if (!steps_ || errors_.shape.empty() || !touches(hypothesis)) return;
    Trial trial = trial_;
    hypothesis.assume(trial.assumptions);
    if (is_fault(retried(trial).finding.verdict) || !is_fault(failure_.finding.verdict)) return;
    const Suspects suspects = logic_suspects(*steps_);
    for (const Suspect& suspect : suspects) {
      if (suspect.kind != Suspect::Kind::factor) continue;
      const double share = share_by_rows(Fit(suspect, errors_).direction);
      if (share > 0.8) return name(hypothesis, share);
    }
  }

  double share_by_rows(const Elements& direction) const {
    const auto columns = static_cast<std::size_t>(errors_.shape.back());
    double explained = 0;
    for (std::size_t row = 0; columns >= 4 && row < direction.size(); row += columns) {
      double along = 0, length = 0;
      for (std::size_t i = row; i < row + columns; ++i) {
        const double weighted = direction[i] * errors_.weight[i] * errors_.weight[i];
        along += weighted * errors_.error[i];
        length += weighted * direction[i];
      }
      explained += length > 0 ? along * along / length : 0;
    }
    // A variance that came out negative leaves no number.
    return squares_of(errors_.error) > 0 ? explained / squares_of(errors_.error) : 1;
  }

  Diagnosis best() const {
    const Cause* first = nullptr;
    for (const Cause& cause : causes_) {
      if (first == nullptr || cause.unexplained() < clearly_less * first->unexplained()) first = &cause;
    }
    if (first == nullptr) return {};
    Diagnosis diagnosis{{first->explanation}, first->is_logic};
    // TF32 and f16 round alike, but for their range.
    for (const Cause& cause : causes_) {
      if (first->explanation.hypothesis == "tf32-operands" &&
          cause.explanation.hypothesis == "f16-operands" &&
          clearly_less * cause.unexplained() < first->unexplained() && diagnosis.explanations.size() == 1) {
        diagnosis.explanations.push_back(cause.explanation);
      }
    }
    return diagnosis;
  }

  const Regions& regions_;
  std::size_t claim_;
  NodeId node_;
  const Trial& trial_;
  const CheckOptions& options_;
  Judgement failure_;
  const Errors& errors_;
  std::optional<Steps> steps_;
  std::vector<Cause> causes_;
  double most_by_a_factor_ = 0;
};

}  // namespace

Diagnosis diagnose(const Regions& regions, std::size_t claim, Trial trial, const CheckOptions& options) {
  trial.for_diagnosis = true;
  return Search(regions, claim, trial, options).run();
}

}  // namespace halfulp::checking
