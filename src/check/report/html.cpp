#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "check/report/wording.hpp"
#include "render/page.hpp"
#include "tensor/shape.hpp"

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

/// The tensor as a matrix, shaded by its error. Its rows are named by their indices along the leading axes.
std::string map_of(const Finding& finding) {
  const Shape& shape = finding.type.shape;
  const Finding::Map& map = finding.map;
  if (map.cells.empty() || element_count(shape) == 1) return "";
  const Shape leading(shape.begin(), shape.end() - 1);
  const std::int64_t rows = std::ssize(map.cells) * map.rows_per_cell,
                     columns = std::ssize(map.cells[0]) * map.columns_per_cell;
  plot::Plot plot{"Where the error lies",
                  512,
                  std::clamp(16.0 * static_cast<double>(map.cells.size()), 24.0, 256.0),
                  {fmt::format("axis {}", leading.size()), 0, static_cast<double>(columns)},
                  {leading.empty()       ? ""
                   : leading.size() == 1 ? "axis 0"
                                         : fmt::format("axes 0 to {}", leading.size() - 1),
                   static_cast<double>(rows), 0}};
  for (std::int64_t column = 0; column < shape.back(); column += (shape.back() + 7) / 8)
    plot.x.ticks.push_back({static_cast<double>(column), std::to_string(column)});
  const std::int64_t count = element_count(leading);
  for (std::int64_t row = 0; !leading.empty() && row < count; row += (count + 7) / 8)
    plot.y.ticks.push_back({static_cast<double>(row),
                            leading.size() == 1 ? std::to_string(row) : to_string(index_of(row, leading))});
  double strongest = 0;
  for (const std::vector<double>& row : map.cells) strongest = std::max(strongest, std::ranges::max(row));
  plot.heat = map.cells;
  for (std::vector<double>& row : plot.heat) {
    for (double& cell : row)
      cell = std::log1p(cell * cell) / std::log1p(std::max(strongest * strongest, 1.0));
  }
  return page::figure(plot) +
         fmt::format("<span class=\"soft\">The deepest red is {} times the expected error.</span>",
                     number_text(strongest));
}

std::string card_of(const Finding& finding) {
  auto rows = checking::details(finding);
  for (auto& [heading, value] : rows) value = escaped(value);
  if (std::string map = map_of(finding); !map.empty()) rows.emplace_back("map", std::move(map));
  const std::string bars = histogram_of(finding, false);
  if (!bars.empty()) rows.emplace_back("elements by ULP", bars);
  return "<div class=\"card\">" + page::facts(rows) + "</div>\n";
}

/// As many names as fit, the first fault's among them. A long one keeps its end, which tells layers apart.
std::vector<plot::Axis::Tick> names_of(const std::vector<Finding>& findings) {
  constexpr std::size_t most_names = 32, most_letters = 36;
  const std::size_t step = (findings.size() + most_names - 1) / most_names;
  const std::size_t fault = std::ranges::find_if(findings, is_fault, &Finding::verdict) - findings.begin();
  std::vector<plot::Axis::Tick> ticks;
  for (std::size_t i = fault % step; i < findings.size(); i += step) {
    const std::string& name = findings[i].name;
    std::size_t start = name.size() > most_letters ? name.size() - most_letters : 0;
    while (start > 0 && (static_cast<unsigned char>(name[start]) & 0xc0) == 0x80)
      --start;  // inside a character
    ticks.push_back({static_cast<double>(i), (start > 0 ? "…" : "") + name.substr(start)});
  }
  return ticks;
}

/// The vertical axis spans at least the powers of ten from `lowest` to `highest`.
plot::Plot chart_of(const std::vector<Finding>& findings, double Finding::* measure, const std::string& title,
                    int lowest, int highest) {
  plot::Plot plot{title + " of each tensor",
                  820,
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
  plot.x.ticks = names_of(findings);
  plot.x.is_slanted = true;
  plot.y = plot::Axis::logarithmic(title, lowest, highest);
  return plot;
}

/// Of many tensors, only the first that did not pass are in view.
std::string tables_of(const std::vector<Finding>& findings) {
  constexpr std::size_t most_in_view = 40;
  std::vector<page::Row> rows, folded;
  for (const Finding& finding : findings) {
    const bool is_in_view =
        findings.size() <= most_in_view || (finding.verdict > Verdict::ok && rows.size() < most_in_view);
    const std::string id = fmt::format("t{}", rows.size() + folded.size());
    std::string name = page::code(finding.name);
    const std::string& note =
        finding.explanations.empty() ? finding.reason : finding.explanations[0].description;
    if (!note.empty()) name += "<br><span class=\"soft\">" + escaped(note) + "</span>";
    (is_in_view ? rows : folded)
        .push_back(
            {{name, escaped(finding.operation), badge(finding.verdict) + (finding.statistical ? "*" : ""),
              number_text(finding.budget_used), number_text(finding.local_error),
              number_text(finding.inherited_error), number_text(finding.total_error),
              is_in_view ? histogram_of(finding, true) : ""},
             id});
  }
  std::vector<std::string> headings{"tensor", "operator",   "verdict", ">budget used",
                                    ">local", ">inherited", ">total",  "ULP: ½, 1, 2, 4, …"};
  std::string html = rows.empty() ? "" : page::table(headings, rows);
  if (folded.empty()) return html;
  headings.back().clear();
  return fmt::format("{}<details><summary>{}: {}</summary>{}</details>\n", html,
                     rows.empty() ? "All tensors" : "The other tensors", folded.size(),
                     page::table(headings, folded));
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
          tables_of(findings);
  return page::document(heading, body);
}

}  // namespace halfulp
