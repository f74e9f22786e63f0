#include "check/hypotheses.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "check/region.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

namespace p = primitive;

template <class... Kinds>
bool is_any_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}
constexpr auto contracts = is_any_of<p::MatMul, p::Conv>;
constexpr auto sums = is_any_of<p::MatMul, p::Conv, p::Reduce, p::CumSum>;
constexpr auto computes =
    is_any_of<p::MatMul, p::Conv, p::Reduce, p::CumSum, p::Map, p::Zip, p::AddAll, p::Cast>;

bool is_erf(const Primitive& primitive) {
  return primitive == Primitive(p::Map{p::Unary::erf}) || primitive == Primitive(p::Map{p::Unary::erfc});
}

// Those that widen go from the mildest to the coarsest.
constexpr std::array table{
    Hypothesis{"tanh-gelu", "GELU in its tanh form, where the model has erf", true, is_erf,
               [](Assumptions& a) { a.tanh_gelu = true; }},
    Hypothesis{"unbiased-variance", "a variance divided by n - 1, where the model divides by n", true,
               is_any_of<p::Reduce>, [](Assumptions& a) { a.unbiased_variance = true; }},
    Hypothesis{"truncating-casts", "a cast that truncates, where it should round to nearest", true,
               is_any_of<p::Cast>, [](Assumptions& a) { a.truncates_casts = true; }},
    Hypothesis{"flushed-subnormals", "subnormal operands taken as zero", true, computes,
               [](Assumptions& a) { a.machine.flush_subnormals = true; }},
    Hypothesis{"one-pass-variance", "a variance computed as E[x^2] - E[x]^2, which cancels at a large mean",
               false, is_any_of<p::Reduce>, [](Assumptions& a) { a.one_pass_variance = true; }},
    Hypothesis{"truncation", "arithmetic that rounds toward zero", false, computes,
               [](Assumptions& a) { a.machine.rounding = Emulated::Rounding::truncate; }},
    Hypothesis{"winograd", "a convolution by Winograd's or Fourier's transform", false, is_any_of<p::Conv>,
               [](Assumptions& a) { a.winograd = true; }},
    Hypothesis{"tf32-operands", "factors rounded to 11 bits, as in TF32 or f16", false, contracts,
               [](Assumptions& a) { a.machine.operands = NumberFormat::tf32; }},
    Hypothesis{"f16-storage", "values held in f16", false, computes,
               [](Assumptions& a) { a.machine.storage = f16; }},
    Hypothesis{"f16-accumulation", "sums accumulated in f16", false, sums,
               [](Assumptions& a) { a.machine.accumulator = f16; }},
    Hypothesis{"bf16-operands", "factors rounded to bf16", false, contracts,
               [](Assumptions& a) { a.machine.operands = bf16; }},
    Hypothesis{"bf16-storage", "values held in bf16", false, computes,
               [](Assumptions& a) { a.machine.storage = bf16; }},
    Hypothesis{"bf16-accumulation", "sums accumulated in bf16", false, sums,
               [](Assumptions& a) { a.machine.accumulator = bf16; }},
    Hypothesis{"f32-storage", "values held in f32", false, computes,
               [](Assumptions& a) { a.machine.storage = f32; }},
};

class Diagnosis {
 public:
  Diagnosis(const Subject& subject, std::size_t claim, const Measurement& failure,
            const CheckOptions& options)
      : subject_(subject),
        claim_(claim),
        failure_(failure),
        options_(options),
        node_(subject.claims()[claim].node),
        region_(subject.region_of({node_})) {}

  std::vector<Finding::Explanation> run() {
    try_table(true);
    if (fits_.empty() && !failure_.scale && !subject_.is_deep(node_)) try_narrowed_operands();
    if (fits_.empty()) try_table(false);
    try_scale();
    std::stable_sort(fits_.begin(), fits_.end(),
                     [](const Fit& a, const Fit& b) { return a.misfit < b.misfit; });
    std::vector<Finding::Explanation> explanations;
    for (const Fit& fit : fits_) {
      if (explanations.size() < 3) explanations.push_back(fit.explanation);
    }
    return explanations;
  }

 private:
  struct Fit {
    Finding::Explanation explanation;
    double misfit;
  };

  Trial plain_trial() const {
    return {.arithmetic = options_.profile.data().arithmetic, .with_history = false};
  }
  Finding retried(const Trial& trial) const {
    return sweep(subject_, {claim_}, trial, options_).measurements.at(claim_).finding;
  }
  static bool passes(const Finding& finding) { return finding.verdict <= Verdict::ok; }

  void try_scale() {
    if (!failure_.scale) return;
    const double s = *failure_.scale;
    constexpr double last = 100;  // a named cause says more
    if (std::abs(1 + s) < 1e-9) {
      fits_.push_back({{"zeros", "zeros in place of the result"}, 0});
    } else if (std::abs(s) > 2 * format_of(working_dtype(subject_.graph(), node_)).unit()) {
      const std::string factor = std::abs(s) < 0.01
                                     ? fmt::format("1 {} {:.2e}", s < 0 ? '-' : '+', std::abs(s))
                                     : fmt::format("{:.5g}", 1 + s);
      fits_.push_back({{"scaled-result", "the right result times " + factor}, last});
    }
  }

  /// Rounds the region's own inputs, all together and then each alone, and asks for a pass at the usual
  /// budget.
  void try_narrowed_operands() {
    std::vector<NodeId> floats;
    for (const NodeId id : region_.boundary) {
      if (is_floating(subject_.graph().node(id).type.dtype) && id != node_) floats.push_back(id);
    }
    if (floats.empty() || floats.size() > 6) return;
    std::vector<std::vector<NodeId>> choices;
    choices.reserve(floats.size() + 2);
    for (const NodeId id : floats) choices.push_back({id});
    // The factors of a product without its addend: the two largest.
    std::stable_sort(floats.begin(), floats.end(),
                     [&](NodeId a, NodeId b) { return size_of_node(a) > size_of_node(b); });
    if (floats.size() > 2) choices.push_back({floats[0], floats[1]});
    if (floats.size() > 1) choices.push_back(floats);

    for (const NumberFormat& precision :
         {format_of(f16), NumberFormat::tf32, format_of(bf16), format_of(f32)}) {
      const std::string_view format = precision.names.own;
      if (precision.precision >= format_of(working_dtype(subject_.graph(), node_)).precision &&
          fits_narrower(precision))
        continue;
      for (const bool truncates : {false, true}) {
        const auto explains = [&](const std::vector<NodeId>& nodes) {
          Trial trial = plain_trial();
          trial.narrowing = {nodes, precision, truncates};
          const Finding finding = retried(trial);
          if (!passes(finding)) return false;
          const std::string name = boundary_name(subject_, nodes[0]);
          const std::string which = nodes.size() > 1
                                        ? "the operands"
                                        : (name.empty() ? "a constant" : "the operand " + in_quotes(name));
          fits_.push_back({{fmt::format("{}-operands", format),
                            fmt::format("{} {} to {}", which, truncates ? "truncated" : "rounded",
                                        format == "tf32" ? "TF32" : format)},
                           finding.rms_z});
          return true;
        };
        if (std::any_of(choices.begin(), choices.end(), explains)) break;
      }
    }
  }

  /// Whether no input of the region is wider than `precision`.
  bool fits_narrower(const NumberFormat& precision) const {
    return std::none_of(region_.boundary.begin(), region_.boundary.end(), [&](NodeId id) {
      const DType dtype = subject_.graph().node(id).type.dtype;
      return is_floating(dtype) && format_of(dtype).precision > precision.precision;
    });
  }

  std::int64_t size_of_node(NodeId id) const { return element_count(subject_.graph().node(id).type.shape); }

  bool touches_region(const Hypothesis& hypothesis) const {
    return std::any_of(region_.inside.begin(), region_.inside.end(), [&](NodeId id) {
      const std::vector<const Primitive*> steps = primitives_of(*subject_.graph().node(id).operation);
      return std::any_of(steps.begin(), steps.end(),
                         [&](const Primitive* step) { return hypothesis.touches(*step); });
    });
  }

  void try_table(bool sharp) {
    for (const Hypothesis& hypothesis : table) {
      if (hypothesis.is_sharp != sharp || !touches_region(hypothesis)) continue;
      Trial trial = plain_trial();
      hypothesis.assume(trial.arithmetic);
      const Assumptions& assumed = trial.arithmetic;
      if (assumed.truncates() && failure_.bias > -0.3 * failure_.finding.rms_z) continue;
      // Of the causes that widen, only these two can look like one factor.
      if (!sharp && failure_.scale && !assumed.truncates() && !assumed.one_pass_variance) continue;
      if (assumed.machine.storage && fits_narrower(*assumed.machine.storage)) continue;
      const Finding finding = retried(trial);
      const std::string name(hypothesis.name), description(hypothesis.description);
      if (sharp) {
        if (passes(finding)) fits_.push_back({{name, description}, finding.rms_z});
      } else if (assumed.one_pass_variance) {
        // Its budget has no bound where the variance may come out negative.
        if (!is_fault(finding.verdict)) return fits_.push_back({{name, description}, 0});
      } else if (passes(finding) && finding.rms_z > 0.05) {
        // Any wide budget passes. It explains only errors of the size that it expects.
        const double misfit =
            assumed.truncates() || assumed.winograd ? 0 : std::abs(std::log(finding.rms_z / 0.7));
        fits_.push_back({{name, "errors of the size of " + description}, misfit});
        // Each trial of a deep region costs as much as the check.
        if (subject_.is_deep(node_)) return;
      }
    }
  }

  const Subject& subject_;
  std::size_t claim_;
  const Measurement& failure_;
  const CheckOptions& options_;
  NodeId node_;
  RegionNodes region_;
  std::vector<Fit> fits_;
};

}  // namespace

std::span<const Hypothesis> hypotheses() { return table; }

std::vector<Finding::Explanation> diagnose(const Subject& subject, std::size_t claim,
                                           const Measurement& failure, const CheckOptions& options) {
  return Diagnosis(subject, claim, failure, options).run();
}

}  // namespace halfulp::checking
