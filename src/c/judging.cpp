#include <fmt/core.h>

#include <halfulp/check.hpp>

#include "c/boundary.hpp"
#include "c/handles.hpp"
#include "tensor/text.hpp"

using namespace halfulp;
using namespace halfulp::c;

struct halfulp_report {
  explicit halfulp_report(Report made) : report(std::move(made)), text(report.text()), json(report.json()) {
    report.failing_region.reset();  // it holds tensors, and nothing here reads it
  }

  Report report;
  std::string text, json;
};

namespace {

halfulp_verdict to_c(Verdict verdict) {
  switch (verdict) {
    case Verdict::exact: return HALFULP_EXACT;
    case Verdict::ok: return HALFULP_OK;
    case Verdict::inconclusive: break;
    case Verdict::imprecise: return HALFULP_IMPRECISE;
    case Verdict::wrong: return HALFULP_WRONG;
  }
  return HALFULP_INCONCLUSIVE;
}

CheckOptions options_from(const halfulp_check_options& chosen) {
  CheckOptions options{.diagnose = chosen.no_diagnosis == 0,
                       .seed = chosen.seed,
                       .execution = {.threads = chosen.threads},
                       .precision = chosen.fused != 0 ? Precision::fused : Precision::eager,
                       .exact_shapes = chosen.exact_shapes != 0};
  if (chosen.grad != nullptr) options.grad = chosen.grad;
  if (chosen.cotangent != nullptr) options.cotangent = chosen.cotangent->tensor;
  if (options.cotangent && !options.grad) throw UsageError("the option `cotangent` needs `grad`");
  if (chosen.rename != nullptr) options.rename = load_renames(chosen.rename);
  if (chosen.profile != nullptr) {
    options.profile =
        *chosen.profile == '{' ? Profile::from_json(chosen.profile) : Profile::load(chosen.profile);
  }
  return options;
}

}  // namespace

const char* halfulp_verdict_name(halfulp_verdict verdict) {
  for (const Verdict each :
       {Verdict::exact, Verdict::ok, Verdict::inconclusive, Verdict::imprecise, Verdict::wrong}) {
    if (to_c(each) == verdict) return literal(name_of(each));
  }
  return "no verdict";
}

halfulp_status halfulp_check(const halfulp_model* model, const halfulp_tensors* inputs,
                             const halfulp_tensors* against, const halfulp_check_options* options,
                             halfulp_report** report) {
  return guarded([&] {
    auto& made = cleared(report, "report");
    const TensorFile& dump = given(against, "against").file;
    const CheckOptions chosen = options_from(options != nullptr ? *options : halfulp_check_options{});
    const Model::Bound bound = given(model, "model").fed_with(inputs);
    made =
        new halfulp_report(check_file(bound.network, bound.network.parameters(), bound.feeds, dump, chosen));
  });
}

void halfulp_report_free(halfulp_report* report) { delete report; }

halfulp_status halfulp_report_verdict(const halfulp_report* report, halfulp_verdict* verdict) {
  return guarded([&] {
    // Not cleared, since zero is a pass.
    given(verdict, "verdict") = HALFULP_INCONCLUSIVE;
    *verdict = to_c(given(report, "report").report.verdict);
  });
}

halfulp_status halfulp_report_first_bad(const halfulp_report* report, const char** name) {
  return guarded([&] {
    auto& result = cleared(name, "name");
    if (const auto& first = given(report, "report").report.first_bad) result = first->c_str();
  });
}

halfulp_status halfulp_report_text(const halfulp_report* report, const char** text) {
  return guarded([&] {
    given(text, "text") = "";
    *text = given(report, "report").text.c_str();
  });
}

halfulp_status halfulp_report_json(const halfulp_report* report, const char** json) {
  return guarded([&] {
    given(json, "json") = "";
    *json = given(report, "report").json.c_str();
  });
}

halfulp_status halfulp_report_finding(const halfulp_report* report, const char* name,
                                      halfulp_finding* finding) {
  return guarded([&] {
    given(finding, "finding") = {HALFULP_INCONCLUSIVE, "", "", 0, 0};
    const Finding* found = given(report, "report").report.find(text(name, "name"));
    if (found == nullptr) throw NameError(fmt::format("no tensor named {} was compared", in_quotes(name)));
    *finding = {to_c(found->verdict), found->reason.c_str(),
                found->explanations.empty() ? "" : found->explanations[0].hypothesis.c_str(),
                found->local_error, found->smallest_visible};
  });
}
