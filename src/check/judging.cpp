#include "check/judging.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include <fmt/core.h>

#include "check/causes/diagnosis.hpp"
#include "check/causes/quantisers.hpp"
#include "check/hypotheses.hpp"
#include "check/real_values.hpp"
#include "check/regions/substitutes.hpp"
#include "check/screening.hpp"
#include "check/tolerance.hpp"

namespace halfulp::checking {
namespace {

class Checker {
 public:
  Checker(const Regions& regions, const CheckOptions& options, bool fused = false,
          Midpoints midpoints = Midpoints::as_branches)
      : regions_(regions), options_(options), fused_(fused), midpoints_(midpoints) {}

  std::vector<Judgement> run(const Uncut& uncut) && {
    Claims claims(regions_.claims.size());
    std::iota(claims.begin(), claims.end(), 0);
    if (!may_screen(regions_, options_)) {
      judge(claims, uncut);
    } else if (!passes_screening(claims, uncut)) {
      judge(claims, kept_uncut());
    }
    confirm_zeros();
    if (options_.precision == Precision::fused) demand_fused();
    std::vector<Judgement> judgements;
    judgements.reserve(results_.size());
    for (auto& [claim, result] : results_) judgements.push_back(std::move(result));
    return judgements;
  }

 private:
  Trial trial(Effort effort, const Uncut& uncut = {}) const {
    return {.assumptions = options_.profile.data().assumptions,
            .effort = effort,
            .fused = fused_,
            .midpoints = midpoints_,
            .uncut = uncut};
  }

  Uncut kept_uncut() const {
    return [this](std::size_t claim) {
      const auto found = uncut_.find(claim);
      return found != uncut_.end() ? std::optional(found->second) : std::nullopt;
    };
  }

  /// If not, only the uncut references are worth keeping.
  bool passes_screening(const Claims& claims, const Uncut& uncut) {
    Trial screening = trial(Effort::quick, uncut);
    screening.screens = true;
    screening.fits = false;
    Sweep screened = sweep(regions_, claims, screening, options_);
    results_ = std::move(screened.judgements);
    uncut_ = std::move(screened.uncut);
    return std::ranges::all_of(results_,
                               [](const auto& entry) { return entry.second.finding.verdict == Verdict::ok; });
  }

  void judge(const Claims& claims, const Uncut& uncut) {
    Sweep first = sweep(regions_, claims, trial(Effort::quick, uncut), options_);
    results_ = std::move(first.judgements);
    uncut_ = std::move(first.uncut);
    std::map<std::size_t, Judgement> quantised = judge_quantised();
    allow_for_branches();
    retry_carefully();
    retry_as_accepted();
    results_.merge(quantised);
  }

  /// Takes out the claims whose quantisers need another treatment, and judges them anew. Even a pass is,
  /// since it is worth no more than what that treatment would excuse.
  std::map<std::size_t, Judgement> judge_quantised() {
    std::map<Midpoints, Claims> by_treatment;
    for (const auto& [claim, result] : results_) {
      if (result.midpoints > midpoints_) by_treatment[result.midpoints].push_back(claim);
    }
    std::map<std::size_t, Judgement> judged;
    for (const auto& [treatment, claims] : by_treatment) {
      for (const std::size_t claim : claims) results_.erase(claim);
      Checker other(regions_, options_, fused_, treatment);
      other.judge(claims, kept_uncut());
      judged.merge(other.results_);
    }
    return judged;
  }

  /// A tensor that passed would have been excused more, had it failed, and its pass is worth no more than
  /// that.
  void allow_for_branches() {
    Claims claims;
    for (const auto& [claim, result] : results_) {
      if (result.may_branch && result.finding.verdict <= Verdict::ok && regions_.claims[claim].is_gradient)
        claims.push_back(claim);
    }
    Trial loose = trial(Effort::branches_as_noise);
    loose.closest_miss = infinity;
    loose.fits = false;
    const Sweep widest = sweep(regions_, claims, loose, options_);
    for (const auto& [claim, result] : widest.judgements) {
      double& floor = results_.at(claim).finding.smallest_visible;
      if (widest.untracked_flips) floor = std::max(floor, result.finding.smallest_visible);
    }
  }

  void demand_fused() {
    Claims claims;
    for (const auto& [claim, result] : results_) {
      if (!is_fault(result.finding.verdict) && is_floating(regions_.claims[claim].dtype))
        claims.push_back(claim);
    }
    Checker strict(regions_, options_, true);
    strict.judge(claims, kept_uncut());
    for (const auto& [claim, result] : strict.results_) {
      Finding &finding = results_.at(claim).finding, tight = result.finding;
      if (std::max(tight.verdict, finding.verdict) <= Verdict::ok)
        finding.smallest_visible = tight.smallest_visible;
      if (!is_fault(tight.verdict)) continue;
      tight.verdict = tight.local_error < gross_error ? Verdict::imprecise : Verdict::wrong;
      tight.reason = "it is not as precise as a fused kernel: " + tight.reason;
      tight.same_function = finding.verdict <= Verdict::ok ? std::optional(true) : std::nullopt;
      tight.precision = finding.precision;
      tight.eager_error = finding.eager_error;
      finding = std::move(tight);
      results_.at(claim).is_not_fused = true;
      results_.at(claim).location = result.location;
    }
  }

  Claims failures() const {
    Claims claims;
    for (const auto& [claim, result] : results_) {
      if (is_fault(result.finding.verdict)) claims.push_back(claim);
    }
    return claims;
  }

  Sweep sweep_failures(Effort effort) const {
    Claims claims = failures();
    if (effort == Effort::branches_as_noise)
      std::erase_if(claims, [&](std::size_t claim) { return !results_.at(claim).has_unfollowed_flips; });
    double closest = std::numeric_limits<double>::infinity();
    for (const std::size_t claim : claims) {
      // An index or a flag that differs does not tell by how much its branch was missed.
      const bool is_float = is_floating(regions_.graph().node(regions_.claims[claim].node).type.dtype);
      closest = std::min(closest, is_float ? results_.at(claim).finding.budget_used : 0);
    }
    // A fragile branch may be most of the miss, and the order of a sum the rest.
    if (effort == Effort::branches_as_noise) closest = 0;
    Trial careful = trial(effort, kept_uncut());
    careful.closest_miss = closest;
    return sweep(regions_, claims, careful, options_);
  }

  void retry_carefully() {
    Sweep fitted = sweep_failures(Effort::follow_branches);
    for (auto& [claim, result] : fitted.judgements) {
      if (result.finding.verdict == Verdict::ok && result.kinks > 0) {
        result.finding.reason = "it has another valid gradient where no derivative exists";
      } else if (result.finding.verdict == Verdict::ok && result.flips > 0) {
        result.finding.reason = fmt::format("{} fragile branch{} went the other way, as rounding allows",
                                            result.flips, result.flips == 1 ? "" : "es");
      }
      results_[claim] = std::move(result);
    }
    if (!fitted.untracked_flips) return;

    for (auto& [claim, result] : sweep_failures(Effort::branches_as_noise).judgements) {
      Finding& finding = result.finding;
      if (is_fault(finding.verdict)) continue;
      const double before = results_.at(claim).finding.smallest_visible;
      const bool is_blind = finding.statistical && finding.smallest_visible > std::max(0.05, 8 * before);
      if (finding.verdict != Verdict::inconclusive)
        finding.reason = fmt::format(
            "too many branches are fragile to follow each{}",
            finding.statistical ? ": an error would show only from " + percent_text(finding.smallest_visible)
                                : ", so either way was allowed");
      if (is_blind) finding.verdict = Verdict::inconclusive;
      results_[claim] = std::move(result);
    }
  }

  /// f64 cannot tell a zero from a value that is 2^-53 of its terms. Real arithmetic can.
  void confirm_zeros() {
    std::vector<NodeId> nodes;
    for (const auto& [claim, result] : results_) {
      const NodeId node = regions_.claims[claim].node;
      if (result.passes_as_zero && regions_.graph().node(node).operation) nodes.push_back(node);
    }
    const std::set<NodeId> refuted = surely_not_zero(regions_, nodes, options_.execution);
    for (auto& [claim, result] : results_) {
      if (!result.passes_as_zero || !refuted.contains(regions_.claims[claim].node)) continue;
      result.finding.verdict = Verdict::inconclusive;
      result.is_lost_in_rounding = true;
      result.finding.reason =
          "the values are not zero, but lie far below their rounding error; choose inputs that cancel less";
    }
  }

  /// Under each hypothesis that the profile accepts, and then under all of them.
  void retry_as_accepted() {
    const Profile::Data& profile = options_.profile.data();
    std::vector<std::vector<const Hypothesis*>> choices;
    choices.reserve(profile.accepted.size() + 1);
    for (const Hypothesis* hypothesis : profile.accepted) choices.push_back({hypothesis});
    if (choices.size() > 1) choices.push_back(profile.accepted);
    for (const std::vector<const Hypothesis*>& choice : choices) {
      Trial trial = this->trial(Effort::follow_branches);
      for (const Hypothesis* hypothesis : choice) hypothesis->assume(trial.assumptions);
      for (auto& [claim, result] : sweep(regions_, failures(), trial, options_).judgements) {
        Finding& finding = result.finding;
        if (is_fault(finding.verdict)) continue;
        finding.inherited_error = results_.at(claim).finding.inherited_error;
        finding.total_error = results_.at(claim).finding.total_error;
        result.norms.inherited = results_.at(claim).norms.inherited;
        result.norms.total = results_.at(claim).norms.total;
        if (finding.verdict == Verdict::ok) finding.reason = "the profile accepts what explains it";
        for (const Hypothesis* hypothesis : choice) {
          finding.explanations.push_back(
              {std::string(hypothesis->name), std::string(hypothesis->description)});
        }
        results_[claim] = std::move(result);
      }
    }
  }

  const Regions& regions_;
  const CheckOptions& options_;
  bool fused_;
  Midpoints midpoints_;
  std::map<std::size_t, Judgement> results_;
  std::map<std::size_t, Tensor> uncut_;
};

/// Of two faults, the one that is nearer says more.
bool is_better(const Finding& a, const Finding& b) {
  return is_fault(a.verdict) && is_fault(b.verdict) ? a.local_error < b.local_error : a.verdict < b.verdict;
}

/// Of the only claim.
double local_error_in(const Regions& regions, const CheckOptions& options) {
  const Trial trial{.assumptions = options.profile.data().assumptions, .fits = false};
  return sweep(regions, {0}, trial, options).judgements.at(0).finding.local_error;
}

}  // namespace

std::vector<Judgement> judge(const Regions& regions, const Uncut& uncut, const CheckOptions& options) {
  const std::optional<Regions> substituted = with_substitutes(regions);
  if (!substituted) return Checker(regions, options).run(uncut);
  // A backend may take the substitutes that recipes declare, or leave them.
  std::vector<std::optional<Tensor>> references(regions.claims.size());
  std::vector<Judgement> judgements =
      Checker(*substituted, options).run([&](std::size_t claim) { return references[claim] = uncut(claim); });
  Claims open;
  for (std::size_t claim = 0; claim < judgements.size(); ++claim) {
    if (judgements[claim].finding.verdict > Verdict::ok) open.push_back(claim);
  }
  if (open.empty()) return judgements;
  const Regions rest = regions.of_claims(open);
  std::vector<Judgement> plain =
      Checker(rest, options).run([&](std::size_t claim) { return references[open[claim]]; });
  for (std::size_t i = 0; i < open.size(); ++i) {
    if (is_better(plain[i].finding, judgements[open[i]].finding)) judgements[open[i]] = std::move(plain[i]);
  }
  return judgements;
}

void explain(const Regions& given, const Judgement& failure, const CheckOptions& options, Finding& finding) {
  const std::optional<Regions> substituted = with_substitutes(given);
  const bool substitutes =
      substituted && local_error_in(*substituted, options) < local_error_in(given, options);
  const Regions& regions = substitutes ? *substituted : given;
  // With the branches that the backend took, if it took any otherwise.
  const Trial again{.assumptions = options.profile.data().assumptions,
                    .effort = failure.flips + failure.kinks > 0 ? Effort::follow_branches : Effort::quick,
                    .closest_miss = infinity,
                    .midpoints = failure.midpoints};
  // An emulation that predicts whole levels says more than a factor that is fitted to them.
  Diagnosis diagnosis = quantisation_fault(regions, options);
  if (diagnosis.explanations.empty()) {
    if (!is_floating(finding.type.dtype)) return;
    diagnosis = diagnose(regions, 0, again, options);
  }
  finding.is_diagnosed = true;
  if (diagnosis.explanations.empty()) return;
  finding.explanations = std::move(diagnosis.explanations);
  finding.same_function = !diagnosis.is_logic;
  if (diagnosis.is_logic) finding.verdict = Verdict::wrong;
  if (!diagnosis.is_logic && failure.is_narrow && failure.finding.local_error < gross_error)
    finding.verdict = Verdict::imprecise;
}

}  // namespace halfulp::checking
