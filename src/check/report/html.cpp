#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "check/report/wording.hpp"
#include "render/page.hpp"

namespace halfulp {
namespace {

using checking::number_text;
using page::escaped;

const char* style_of(Verdict verdict) {
  if (is_fault(verdict)) return "bad";
  return verdict == Verdict::inconclusive ? "unsure" : "good";
}

std::string badge(Verdict verdict) {
  return fmt::format("<span class=\"{}\">{}</span>", style_of(verdict), name_of(verdict));
}

/// Heights are logarithmic, so that one element among millions shows. A small one has no labels but its tips.
std::string histogram_of(const Finding& finding, bool small) {
  constexpr std::size_t bins = 24;
  if (finding.histogram.empty()) return "";
  const auto shown = static_cast<double>(small ? bins : finding.histogram.size());
  plot::Plot plot{"Elements by their error in ULP",
                  shown * (small ? 6 : 48),
                  small ? 18.0 : 80.0,
                  {"", -0.5, shown - 0.5}};
  for (std::size_t bin = 0; bin < finding.histogram.size(); ++bin) {
    const std::int64_t most = (std::int64_t{1} << bin) / 2, count = finding.histogram[bin];
    std::string label = most < 1024 ? std::to_string(most) : fmt::format("{}K", most >> 10);
    if (most >= 1 << 20) label = fmt::format("{}M", most >> 20);
    label = bin + 1 == bins ? "more" : "≤" + (bin == 0 ? "½" : label);
    const double x = static_cast<double>(bin), height = std::log1p(static_cast<double>(count));
    if (!small) plot.x.ticks.push_back({x, label, false});
    if (count == 0) continue;
    plot.y.high = std::max(plot.y.high, height);
    plot.bars.push_back({x, height, style_of(finding.verdict), fmt::format("{} ULP: {}", label, count)});
    if (!small)
      plot.bars.back().label = count < 100'000 ? std::to_string(count) : fmt::format("{}k", count / 1000);
  }
  return plot.svg(false);
}

std::string card_of(const Finding& finding) {
  auto rows = checking::details(finding);
  for (auto& [heading, value] : rows) value = escaped(value);
  const std::string bars = histogram_of(finding, false);
  if (!bars.empty()) rows.emplace_back("elements by ULP", bars);
  return "<div class=\"card\">" + page::facts(rows) + "</div>\n";
}

/// The vertical axis spans at least the powers of ten from `lowest` to `highest`.
plot::Plot chart_of(const std::vector<Finding>& findings, double Finding::* measure, const std::string& title,
                    int lowest, int highest) {
  plot::Plot plot{title + " of each tensor",
                  1020,
                  250,
                  {"tensors, in the order of computation", -0.5, static_cast<double>(findings.size()) - 0.5}};
  for (const Finding& finding : findings) {
    const double value = finding.*measure, x = static_cast<double>(plot.dots.size());
    const std::string row = fmt::format("t{}", plot.dots.size());
    if (measure == &Finding::total_error &&
        (!is_floating(finding.type.dtype) || finding.smallest_visible >= 1)) {
      plot.dots.push_back({x, 0, "soft", finding.name + ": no relative error", row});
      continue;
    }
    if (std::isfinite(value) && value > 0) {
      highest = std::max(highest, std::min(9, static_cast<int>(std::ceil(std::log10(value * 1.2)))));
    }
    plot.dots.push_back({x, value, style_of(finding.verdict),
                         fmt::format("{} ({}): {}", finding.name, finding.operation, number_text(value)),
                         row});
  }
  plot.y = plot::Axis::logarithmic(title, lowest, highest);
  return plot;
}

std::string table_of(const std::vector<Finding>& findings) {
  std::vector<page::Row> rows;
  for (const Finding& finding : findings) {
    std::string name = page::code(finding.name);
    const std::string& note =
        finding.explanations.empty() ? finding.reason : finding.explanations[0].description;
    if (!note.empty()) name += "<br><span class=\"soft\">" + escaped(note) + "</span>";
    rows.push_back(
        {{name, escaped(finding.operation), badge(finding.verdict) + (finding.statistical ? "*" : ""),
          number_text(finding.budget_used), number_text(finding.local_error),
          number_text(finding.inherited_error), number_text(finding.total_error),
          histogram_of(finding, true)},
         fmt::format("t{}", rows.size())});
  }
  return page::table({"tensor", "operator", "verdict", ">budget used", ">local", ">inherited", ">total",
                      "ULP: ½, 1, 2, 4, …"},
                     rows);
}

std::string list_of(std::string_view heading, const std::vector<std::string>& names) {
  if (names.empty()) return "";
  std::string html = fmt::format("<details><summary>{}: {}</summary><p>", heading, names.size());
  for (const std::string& name : names) html += page::code(name) + (&name == &names.back() ? "" : ", ");
  return html + "</p></details>\n";
}

}  // namespace

std::string Report::html(std::string_view title) const {
  const std::string heading = title.empty() ? "halfulp check" : "halfulp check: " + std::string(title);
  std::string body = fmt::format("<p class=\"soft\">{}</p>\n<h1>{}: {}</h1>\n", escaped(heading),
                                 badge(verdict), escaped(checking::headline(*this)));
  if (const Finding* lead = checking::leading_finding(*this)) body += card_of(*lead);
  body += "<p>" + escaped(checking::counts_text(*this)) + ".";
  for (const std::string& remark : checking::remarks(*this)) body += " " + escaped(remark);
  body += "</p>\n";
  for (const std::string& warning : warnings) body += "<p class=\"unsure\">" + escaped(warning) + "</p>\n";
  body += list_of("Not supplied, so not checked", unchecked) + list_of("Not in the model", unknown);
  if (findings.empty()) return page::document(heading, body);

  const bool all_f64 = std::all_of(findings.begin(), findings.end(), [](const Finding& finding) {
    return finding.type.dtype == f64 || !is_floating(finding.type.dtype);
  });
  plot::Plot local = chart_of(findings, &Finding::budget_used, "share of the budget", -3, 1);
  local.lines.push_back({"dashed", {{local.x.low, 1}, {.x = local.x.high, .y = 1, .label = "budget"}}});
  body +=
      page::section("Local error against its budget",
                    "Each tensor is judged from the backend's own values before it. A dot leads to its row.");
  body += page::figure(local);
  body +=
      page::section("Total error",
                    "Against the reference from the model's inputs: what a comparison with tolerances sees.");
  body += page::figure(
      chart_of(findings, &Finding::total_error, "relative error", all_f64 ? -18 : -9, all_f64 ? -14 : -5));
  body += page::section("Tensors", "Errors are relative norms. A star marks a statistical verdict.") +
          table_of(findings);
  return page::document(heading, body);
}

}  // namespace halfulp
