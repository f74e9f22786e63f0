// Judges every claim quickly, and then gives each failure the benefit of every honest doubt.
#include <algorithm>
#include <limits>
#include <set>

#include <fmt/core.h>

#include "check/causes/diagnosis.hpp"
#include "check/coverage.hpp"
#include "check/hypotheses.hpp"
#include "check/names/dump.hpp"
#include "check/names/splitting.hpp"
#include "check/real_values.hpp"
#include "check/region.hpp"
#include "check/tolerance.hpp"
#include "engine/mapped_leaves.hpp"
#include "io/model.hpp"
#include "io/tensor_file.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/mapping.hpp"
#include "tensor/parallel.hpp"

namespace halfulp {
namespace checking {
namespace {

/// Diagnosis costs many runs of a region, and later failures mostly share the cause of the first.
constexpr int most_diagnoses = 6;
/// The regions of gradients overlap, so to count them all in full would be quadratic in the depth.
constexpr std::size_t most_counted_operands = 400;

class Checker {
 public:
  Checker(const Subject& subject, const CheckOptions& options, bool fused = false)
      : subject_(subject), options_(options), fused_(fused) {}

  void judge() {
    Claims claims;
    for (std::size_t i = 0; i < subject_.claims().size(); ++i) {
      if (subject_.has_shape(subject_.claims()[i])) claims.push_back(i);
    }
    judge(claims);
    confirm_zeros();
    if (options_.precision == Precision::fused) demand_fused();
  }

  void fill(Report& report) const {
    int diagnosed = 0;
    std::vector<bool> has_numbers;
    report.verdict = Verdict::exact;
    for (std::size_t i = 0; i < subject_.claims().size(); ++i) {
      const Claim& claim = subject_.claims()[i];
      Finding finding = finding_of(i);
      const bool is_first_of_its_kind =
          finding.verdict > std::max(report.verdict, Verdict::ok) && !report.first_bad;
      finding.region_size = region_size(claim, is_first_of_its_kind);
      if (is_fault(finding.verdict) && !report.first_bad) {
        report.first_bad = claim.name;
        report.failing_region = extract_region(subject_, claim);
      }
      const bool is_costly = subject_.is_deep(claim.node) && diagnosed > 0;
      if (options_.diagnose && is_fault(finding.verdict) && results_.contains(i) && !not_fused_.contains(i) &&
          is_floating(finding.type.dtype) && diagnosed < most_diagnoses && !is_costly) {
        explain(i, finding);
        ++diagnosed;
      }
      if (finding.verdict <= Verdict::ok) finding.same_function = true;
      has_numbers.push_back(finding.verdict > Verdict::ok || results_.at(i).numbers > 0);
      report.verdict = std::max(report.verdict, finding.verdict);
      report.findings.push_back(std::move(finding));
    }
    const std::vector<std::string> gaps = coverage_gaps(subject_, options_, report, has_numbers);
    if (!gaps.empty()) report.verdict = std::max(report.verdict, Verdict::inconclusive);
    report.warnings.insert(report.warnings.begin(), gaps.begin(), gaps.end());
  }

 private:
  Trial trial(Effort effort = Effort::quick) const {
    return {
        .assumptions = options_.profile.data().assumptions, .effort = effort, .fused = fused_, .fits = true};
  }

  void judge(const Claims& claims) {
    results_ = sweep(subject_, claims, trial(), options_).judgements;
    allow_for_branches();
    retry_carefully();
    retry_as_accepted();
  }

  /// A tensor that passed would have been excused more, had it failed, and its pass is worth no more than
  /// that.
  void allow_for_branches() {
    Claims claims;
    for (const auto& [claim, result] : results_) {
      if (result.may_branch && result.finding.verdict <= Verdict::ok && subject_.claims()[claim].is_gradient)
        claims.push_back(claim);
    }
    Trial loose = trial(Effort::branches_as_noise);
    loose.closest_miss = infinity;
    loose.fits = loose.with_history = false;
    const Sweep widest = sweep(subject_, claims, loose, options_);
    for (const auto& [claim, result] : widest.judgements) {
      double& floor = results_.at(claim).finding.smallest_visible;
      if (widest.untracked_flips) floor = std::max(floor, result.finding.smallest_visible);
    }
  }

  void demand_fused() {
    Claims claims;
    for (const auto& [claim, result] : results_) {
      if (!is_fault(result.finding.verdict) && is_floating(subject_.claims()[claim].dtype))
        claims.push_back(claim);
    }
    Checker strict(subject_, options_, true);
    strict.judge(claims);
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
      not_fused_.insert(claim);
    }
  }

  void explain(std::size_t claim, Finding& finding) const {
    const Judgement& failure = results_.at(claim);
    // With the branches that the backend took, if it took any otherwise.
    Trial again = trial(failure.flips + failure.kinks > 0 ? Effort::follow_branches : Effort::quick);
    again.closest_miss = infinity;
    Diagnosis diagnosis = diagnose(subject_, claim, again, options_);
    finding.is_diagnosed = true;
    if (diagnosis.explanations.empty()) return;
    finding.explanations = std::move(diagnosis.explanations);
    finding.same_function = !diagnosis.is_logic;
    if (diagnosis.is_logic) finding.verdict = Verdict::wrong;
    if (!diagnosis.is_logic && failure.is_narrow && finding.local_error < gross_error)
      finding.verdict = Verdict::imprecise;
  }

  RegionNodes region_of(const Claim& claim, bool in_full) const {
    return in_full ? subject_.region_of({claim.node})
                   : subject_.region_of({claim.node}, most_counted_operands);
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
      const bool is_float = is_floating(subject_.graph().node(subject_.claims()[claim].node).type.dtype);
      closest = std::min(closest, is_float ? results_.at(claim).finding.budget_used : 0);
    }
    // A fragile branch may be most of the miss, and the order of a sum the rest.
    if (effort == Effort::branches_as_noise) closest = 0;
    Trial careful = trial(effort);
    careful.closest_miss = closest;
    return sweep(subject_, claims, careful, options_);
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
      const NodeId node = subject_.claims()[claim].node;
      if (result.passes_as_zero && subject_.graph().node(node).operation) nodes.push_back(node);
    }
    const std::set<NodeId> refuted = surely_not_zero(subject_, nodes, options_.execution);
    for (auto& [claim, result] : results_) {
      if (!result.passes_as_zero || !refuted.contains(subject_.claims()[claim].node)) continue;
      result.finding.verdict = Verdict::inconclusive;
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
      trial.with_history = false;
      for (const Hypothesis* hypothesis : choice) hypothesis->assume(trial.assumptions);
      for (auto& [claim, result] : sweep(subject_, failures(), trial, options_).judgements) {
        Finding& finding = result.finding;
        if (is_fault(finding.verdict)) continue;
        finding.inherited_error = results_.at(claim).finding.inherited_error;
        finding.total_error = results_.at(claim).finding.total_error;
        if (finding.verdict == Verdict::ok) finding.reason = "the profile accepts what explains it";
        for (const Hypothesis* hypothesis : choice) {
          finding.explanations.push_back(
              {std::string(hypothesis->name), std::string(hypothesis->description)});
        }
        results_[claim] = std::move(result);
      }
    }
  }

  std::int64_t region_size(const Claim& claim, bool in_full) const {
    std::set<const void*> sources;
    for (const NodeId id : region_of(claim, in_full).inside) {
      const Node& inner = subject_.graph().node(id);
      sources.insert(inner.label ? static_cast<const void*>(inner.label.get()) : &inner);
    }
    return std::ssize(sources);
  }

  Finding finding_of(std::size_t position) const {
    const Claim& claim = subject_.claims()[position];
    const Graph& graph = subject_.graph();
    const Node& node = graph.node(claim.node);
    Finding finding;
    if (const auto found = results_.find(position); found != results_.end()) {
      finding = found->second.finding;
    } else {
      finding.verdict = Verdict::wrong;
      finding.same_function = false;
      finding.budget_used = std::numeric_limits<double>::infinity();
      finding.reason = fmt::format("its shape is {}, and the model's is {}",
                                   to_string(claim.tensor.type.shape), to_string(node.type.shape));
    }
    finding.name = claim.name;
    finding.type = node.type;
    constexpr std::array leaf_names{"constant", "parameter", "input"};
    finding.operation =
        node.operation ? node.operation->name() : leaf_names.at(static_cast<std::size_t>(node.kind));
    if (node.label) finding.node = node.label->name;
    if (node.label && !node.label->kind.empty()) finding.operation = node.label->kind;
    if (claim.is_gradient && !finding.operation.ends_with("gradient")) finding.operation = "gradient";
    // An intermediate may be NaN by design, as the side of a `where` that is not taken.
    if (finding.verdict <= Verdict::ok && (claim.is_output || claim.is_gradient) &&
        results_.at(position).numbers == 0 && results_.at(position).has_nan) {
      finding.verdict = Verdict::inconclusive;
      finding.reason =
          "it is NaN on both sides, so no number was compared; choose inputs at which the model gives finite "
          "results";
    }
    return finding;
  }

  const Subject& subject_;
  const CheckOptions& options_;
  bool fused_;
  std::map<std::size_t, Judgement> results_;
  std::set<std::size_t> not_fused_;
};

void add_warnings(const Subject& subject, const CheckOptions& options, Report& report) {
  std::vector<std::string> narrower;
  for (const Claim& claim : subject.claims()) {
    const DType own = claim.dtype, given = claim.tensor.type.dtype;
    if (is_floating(own) && is_floating(given) &&
        format_of(given).precision < options.profile.data().assumptions.stored(own).precision) {
      narrower.push_back(claim.name);
    }
  }
  if (!narrower.empty()) {
    report.warnings.push_back(fmt::format(
        "Supplied in a narrower dtype than the model's: {}. If the backend works in it, say so in a profile.",
        io::name_list(narrower)));
  }
}

}  // namespace
}  // namespace checking

Report check_file(const Network& network, const Parameters& parameters, const Feeds& feeds,
                  TensorFile against, const CheckOptions& options) {
  const checking::Dump dump(network.graph(), std::move(against), options);
  const DefaultFloatEnvironment environment;
  Report report;
  report.profile = options.profile.name();
  with_threads(options.execution.threads, [&] {
    const checking::Subject subject(network, parameters, feeds, dump.tensors(), options, report);
    checking::add_warnings(subject, options, report);
    checking::Checker checker(subject, options);
    checker.judge();
    checker.fill(report);
  });
  require_leaves_unchanged(network.graph(), parameters, feeds);
  checking::suggest_splits(network.graph(), dump.tensors(), options, report);
  dump.annotate(report);
  return report;
}

Report check(const Network& network, const Parameters& parameters, const Feeds& feeds,
             const NamedTensors& against, const CheckOptions& options) {
  Report report = check_file(network, parameters, feeds, TensorFile::of(against), options);
  for (const auto& named : against) require_unchanged(named.second);
  return report;
}

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 5> names{"exact", "ok", "inconclusive", "imprecise", "wrong"};
  return names.at(static_cast<std::size_t>(verdict));
}

const Finding* Report::find(std::string_view name) const {
  const auto found = std::find_if(findings.begin(), findings.end(),
                                  [&](const Finding& finding) { return finding.name == name; });
  return found == findings.end() ? nullptr : &*found;
}

}  // namespace halfulp
