// Has a subject's claims judged, and makes the report of them.
#include <algorithm>
#include <limits>
#include <set>

#include <fmt/core.h>

#include "check/causes/units.hpp"
#include "check/coverage.hpp"
#include "check/hypotheses.hpp"
#include "check/judging.hpp"
#include "check/names/dump.hpp"
#include "check/names/splitting.hpp"
#include "check/region.hpp"
#include "check/regions/jobs.hpp"
#include "check/regions/merge.hpp"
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

class Reporter {
 public:
  Reporter(const Subject& subject, const CheckOptions& options)
      : subject_(subject),
        options_(options),
        tiled_(tiled(subject, options)),
        results_(subject.claims().size()) {
    std::vector<Judgement> judgements = judge_all(tiled_, options);
    for (std::size_t i = 0; i < judgements.size(); ++i) {
      Result& result = results_[tiled_.claims[i].claim];
      result.positions.push_back(i);
      result.has_numbers = result.has_numbers || judgements[i].numbers > 0;
      result.has_nan = result.has_nan || judgements[i].has_nan;
      result.parts.push_back({tiled_.claims[i].box, std::move(judgements[i])});
    }
  }

  void fill(Report& report) const {
    int diagnosed = 0;
    bool has_tried_pass = false;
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
      if (options_.diagnose && is_fault(finding.verdict) && diagnosed < most_diagnoses && !is_costly &&
          diagnose(claim, results_[i], finding))
        ++diagnosed;
      if (options_.diagnose && !has_tried_pass && finding.verdict == Verdict::ok &&
          passes_may_show_unit(subject_, claim, options_.profile)) {
        has_tried_pass = true;
        name_unit(claim, finding);
      }
      if (finding.verdict <= Verdict::ok) finding.same_function = true;
      has_numbers.push_back(finding.verdict > Verdict::ok || results_[i].has_numbers);
      report.verdict = std::max(report.verdict, finding.verdict);
      report.findings.push_back(std::move(finding));
    }
    const std::vector<std::string> gaps = coverage_gaps(subject_, options_, report, has_numbers);
    if (!gaps.empty()) report.verdict = std::max(report.verdict, Verdict::inconclusive);
    report.warnings.insert(report.warnings.begin(), gaps.begin(), gaps.end());
  }

 private:
  /// Of one of the subject's claims. One of the wrong shape has no parts.
  struct Result {
    std::vector<JudgedPart> parts;
    /// Of those among the regions' claims.
    std::vector<std::size_t> positions;
    bool has_numbers = false, has_nan = false;
  };

  CheckOptions for_diagnosis() const {
    CheckOptions options = options_;
    // It can be stopped, but its length is not known.
    if (options_.execution.progress)
      options.execution.progress = [&](std::int64_t, std::int64_t) {
        options_.execution.progress(progress_steps - 1, progress_steps);
      };
    return options;
  }

  bool name_unit(const Claim& claim, Finding& finding) const {
    const std::optional<Finding::Explanation> unit = unit_behind(subject_, claim, for_diagnosis().execution);
    if (unit) finding.explanations.insert(finding.explanations.begin(), *unit);
    return unit.has_value();
  }

  /// By its worst part. False if there is no cause to look for.
  bool diagnose(const Claim& claim, const Result& result, Finding& finding) const {
    if (result.parts.empty()) return false;
    const std::size_t lead = leading_part(result.parts);
    if (result.parts[lead].judgement.is_not_fused) return false;
    if (may_show_unit(subject_, claim) && name_unit(claim, finding)) {
      finding.is_diagnosed = true;
      finding.same_function = true;
      if (finding.local_error < gross_error) finding.verdict = Verdict::imprecise;
      return true;
    }
    explain(tiled_.regions.of_claims({result.positions[lead]}), result.parts[lead].judgement, for_diagnosis(),
            finding);
    return true;
  }

  RegionNodes region_of(const Claim& claim, bool in_full) const {
    return in_full ? subject_.region_of({claim.node})
                   : subject_.region_of({claim.node}, most_counted_operands);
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
    const Result& result = results_[position];
    if (!result.parts.empty()) {
      finding = merged(node.type.shape, result.parts);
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
    if (finding.verdict <= Verdict::ok && (claim.is_output || claim.is_gradient) && !result.has_numbers &&
        result.has_nan) {
      finding.verdict = Verdict::inconclusive;
      finding.reason =
          "it is NaN on both sides, so no number was compared; choose inputs at which the model gives finite "
          "results";
    }
    return finding;
  }

  const Subject& subject_;
  const CheckOptions& options_;
  TiledSubject tiled_;
  std::vector<Result> results_;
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
    checking::Reporter(subject, options).fill(report);
    if (options.execution.progress)
      options.execution.progress(checking::progress_steps, checking::progress_steps);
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
