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

std::string histogram_of(const Finding& finding, bool small) {
  constexpr std::size_t bins = 24;
  if (finding.histogram.empty()) return "";
  std::vector<page::Bar> bars;
  for (std::size_t bin = 0; bin < (small ? bins : finding.histogram.size()); ++bin) {
    const std::int64_t most = (std::int64_t{1} << bin) / 2;
    std::string label = most < 1024 ? std::to_string(most) : fmt::format("{}K", most >> 10);
    if (most >= 1 << 20) label = fmt::format("{}M", most >> 20);
    label = bin + 1 == bins ? "more" : "≤" + (bin == 0 ? "½" : label);
    bars.push_back(
        {bin < finding.histogram.size() ? finding.histogram[bin] : 0, label + (small ? " ULP" : "")});
  }
  return page::histogram(bars, style_of(finding.verdict), small);
}

std::string card_of(const Finding& finding) {
  auto rows = checking::details(finding);
  for (auto& [heading, value] : rows) value = escaped(value);
  const std::string bars = histogram_of(finding, false);
  if (!bars.empty()) rows.emplace_back("elements by ULP", "<div class=\"scrolls\">" + bars + "</div>");
  return "<div class=\"card\">" + page::facts(rows) + "</div>\n";
}

std::string chart_of(const std::vector<Finding>& findings, double Finding::* measure, page::Chart chart) {
  std::vector<page::Mark> marks;
  for (std::size_t i = 0; i < findings.size(); ++i) {
    const Finding& finding = findings[i];
    const double value = finding.*measure;
    if (measure == &Finding::total_error &&
        (!is_floating(finding.type.dtype) || finding.smallest_visible >= 1)) {
      marks.push_back({0, "soft", finding.name + ": no relative error", fmt::format("t{}", i)});
      continue;
    }
    if (std::isfinite(value) && value > 0) {
      chart.highest =
          std::max(chart.highest, std::min(9, static_cast<int>(std::ceil(std::log10(value * 1.2)))));
    }
    marks.push_back({value, style_of(finding.verdict),
                     fmt::format("{} ({}): {}", finding.name, finding.operation, number_text(value)),
                     fmt::format("t{}", i)});
  }
  return page::log_chart(chart, marks);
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

  const std::string x_text = "tensors, in the order of computation";
  const bool all_f64 = std::all_of(findings.begin(), findings.end(), [](const Finding& finding) {
    return finding.type.dtype == f64 || !is_floating(finding.type.dtype);
  });
  body +=
      "<h2>Local error against its budget</h2>\n"
      "<p class=\"soft\">Each tensor is judged from the backend's own values before it. A dot leads to its "
      "row.</p>\n" +
      chart_of(findings, &Finding::budget_used, {x_text, "share of the budget", -3, 1, 1, "budget"});
  body +=
      "<h2>Total error</h2>\n<p class=\"soft\">Against the reference from the model's inputs: what a "
      "comparison with tolerances sees.</p>\n" +
      chart_of(findings, &Finding::total_error,
               {x_text, "relative error", all_f64 ? -18 : -9, all_f64 ? -14 : -5});
  body +=
      "<h2>Tensors</h2>\n<p class=\"soft\">Errors are relative norms. A star marks a statistical "
      "verdict.</p>\n" +
      table_of(findings);
  return page::document(heading, body);
}

}  // namespace halfulp
