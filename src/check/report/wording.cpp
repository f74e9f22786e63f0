#include "check/report/wording.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "check/measure.hpp"
#include "io/model.hpp"
#include "tensor/text.hpp"

namespace halfulp::checking {
namespace {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// With enough digits to tell neighbours of the dtype apart.
std::string value_text(double x, DType dtype) {
  if (!is_floating(dtype) || dtype == f64) return fmt::format("{}", x);
  return fmt::format("{:.{}g}", x, dtype == f32 ? 9 : 5);
}

}  // namespace

std::string number_text(double x) {
  return x >= 999.5 && x < 1e6 ? fmt::format("{:.0f}", x) : fmt::format("{:.3g}", x);
}

std::string few_names(const std::vector<std::string>& names) {
  constexpr std::size_t most_letters = 80;
  std::vector<std::string> shown;
  for (std::size_t letters = 0; shown.size() < names.size() && letters < most_letters;) {
    letters += shown.emplace_back(in_quotes(names[shown.size()])).size() + 2;
  }
  const std::size_t more = names.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

const Finding* leading_finding(const Report& report) {
  if (report.first_bad) return report.find(*report.first_bad);
  const auto open = std::find_if(report.findings.begin(), report.findings.end(), [](const Finding& finding) {
    return finding.verdict == Verdict::inconclusive;
  });
  return open == report.findings.end() ? nullptr : &*open;
}

bool is_weak_pass(const Finding& finding) {
  // Beside a value that is zero in real arithmetic, a relative error says nothing.
  return finding.verdict == Verdict::ok && finding.statistical && finding.smallest_visible >= 0.01 &&
         finding.smallest_visible < 1;
}

std::string headline(const Report& report) {
  if (report.first_bad) {
    const std::optional<bool> same = report.find(*report.first_bad)->same_function;
    return "the first bad tensor is " + in_quotes(*report.first_bad) +
           (!same   ? ""
            : *same ? ", which is this function, computed too coarsely"
                    : ", which is not this function");
  }
  if (const Finding* open = leading_finding(report)) return in_quotes(open->name) + " cannot be judged";
  if (report.verdict == Verdict::inconclusive) return "not all that was asked for was compared";
  const std::string all = counted(report.findings.size(), "tensor");
  return all +
         (report.verdict == Verdict::exact ? " with the bits of exact" : " within what rounding explains");
}

std::vector<std::pair<std::string, std::string>> details(const Finding& finding) {
  std::vector<std::pair<std::string, std::string>> rows;
  const std::string operation = printable(finding.operation);
  rows.emplace_back(
      "node", finding.node.empty() ? operation : fmt::format("{} ({})", in_quotes(finding.node), operation));
  rows.emplace_back("type", to_string(finding.type));
  if (finding.region_size > 1) {
    const std::string remedy = finding.sharpened_by.empty() ? ""
                                                            : "; to narrow it down, supply tensors such as " +
                                                                  io::name_list(finding.sharpened_by);
    rows.emplace_back("region", fmt::format("{} nodes{}", finding.region_size, remedy));
  }
  rows.emplace_back(name_of(finding.verdict), printable(finding.reason));
  for (const Finding::Explanation& explanation : finding.explanations) {
    rows.emplace_back(
        &explanation == finding.explanations.data() ? "cause" : "or",
        fmt::format("{} ({}); that explains {} of the squared error", printable(explanation.description),
                    explanation.hypothesis, percent_text(explanation.share)));
  }
  if (finding.explanations.empty() && finding.is_diagnosed)
    rows.emplace_back("cause", "no known cause predicts this error");
  if (!finding.where.empty()) rows.emplace_back("where", finding.where);
  if (!finding.precision.empty() &&
      (finding.precision != "worse than eager" || finding.same_function != false)) {
    rows.emplace_back("precision",
                      fmt::format("{}; rounding makes from {} (fused) to {} (eager)", finding.precision,
                                  percent_text(finding.fused_error), percent_text(finding.eager_error)));
  }
  if (const auto& worst = finding.worst) {
    const DType dtype = finding.type.dtype;
    rows.emplace_back("worst",
                      fmt::format("at {}: got {}, expected {}", to_string(worst->index),
                                  value_text(worst->got, dtype), value_text(worst->expected, dtype)));
    if (is_floating(dtype) && std::isfinite(worst->error_ulps)) {
      rows.emplace_back("there", fmt::format("{} ULP of local error against a budget of {}; {} ULP inherited",
                                             number_text(worst->error_ulps), number_text(worst->budget_ulps),
                                             number_text(worst->inherited_ulps)));
      rows.emplace_back(
          "overall",
          fmt::format("relative error {} local, {} inherited, {} in total", number_text(finding.local_error),
                      number_text(finding.inherited_error), number_text(finding.total_error)));
    }
  }
  return rows;
}

std::string counts_text(const Report& report) {
  std::string text = counted(report.findings.size(), "tensor") + " compared";
  const char* separator = ": ";
  for (const Verdict verdict :
       {Verdict::exact, Verdict::ok, Verdict::inconclusive, Verdict::imprecise, Verdict::wrong}) {
    const auto count = std::count_if(report.findings.begin(), report.findings.end(),
                                     [&](const Finding& finding) { return finding.verdict == verdict; });
    if (count > 0) text += fmt::format("{}{} {}", std::exchange(separator, ", "), count, name_of(verdict));
  }
  return text + fmt::format(" (profile {})", printable(report.profile));
}

std::vector<std::string> remarks(const Report& report) {
  std::vector<std::string> lines;
  const Finding *last = nullptr, *bluntest = nullptr, *weakest = nullptr;
  std::size_t statistical = 0;
  for (const Finding& finding : report.findings) {
    // Beside a value that is zero in real arithmetic, a relative error says nothing.
    const bool has_size = !finding.histogram.empty() && finding.smallest_visible < 1 &&
                          (finding.worst || finding.total_error < 1);
    if (has_size) last = &finding;
    if (finding.verdict == Verdict::ok && !finding.explanations.empty() && finding.explanations[0].share == 1)
      lines.push_back(
          fmt::format("In {}, {}.", in_quotes(finding.name), finding.explanations[0].description));
    statistical += finding.statistical ? 1 : 0;
    // A pass with a larger floor than any dtype's is that of a zero.
    if (has_size && finding.verdict <= Verdict::ok && finding.smallest_visible <= 0.25 &&
        finding.smallest_visible > (bluntest != nullptr ? bluntest->smallest_visible : 0)) {
      bluntest = &finding;
    }
    if (is_weak_pass(finding) && !finding.sharpened_by.empty() &&
        (weakest == nullptr || finding.smallest_visible > weakest->smallest_visible)) {
      weakest = &finding;
    }
  }
  if (statistical > 0) {
    lines.push_back(fmt::format("The verdict on {} is statistical: a deep region has no useful worst case.",
                                counted(statistical, "tensor")));
  }
  if (bluntest != nullptr) {
    lines.push_back(fmt::format("No tensor that passed could hide an error of {}; the least sharp is {}.",
                                percent_text(bluntest->smallest_visible), in_quotes(bluntest->name)));
  }
  if (weakest != nullptr && !report.first_bad) {
    lines.push_back(fmt::format("To sharpen the verdict on {}, supply tensors such as {}.",
                                in_quotes(weakest->name), io::name_list(weakest->sharpened_by)));
  }
  if (last != nullptr) {
    lines.push_back(fmt::format("From the model's inputs on, {} is off by a relative {}.",
                                in_quotes(last->name), number_text(last->total_error)));
  }
  return lines;
}

}  // namespace halfulp::checking
