#include "render/page.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "tensor/text.hpp"

namespace halfulp::page {
namespace {

constexpr std::string_view style_sheet = R"(
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --line: #d8dee4; --paper: #fff; --card: #f6f8fa;
  --good: #0969a8; --unsure: #9a6700; --bad: #cf222e; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --soft: #9198a1; --line: #30363d; --paper: #0d1117;
  --card: #161b22; --good: #58a6ff; --unsure: #d29922; --bad: #ff7b72; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
p { margin: .4rem 0; overflow-wrap: anywhere; }
code { font: .9em ui-monospace, monospace; overflow-wrap: anywhere; unicode-bidi: isolate; }
.soft { color: var(--soft); } .good { color: var(--good); } .unsure { color: var(--unsure); } .bad { color: var(--bad); }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 6px; padding: 1rem; margin: 1rem 0; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .2rem 1rem; margin: 0; }
dt { color: var(--soft); } dd { margin: 0; overflow-wrap: anywhere; }
.scrolls { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: .88rem; }
th, td { text-align: left; padding: .25rem .5rem; border-bottom: 1px solid var(--line); }
td:first-child { min-width: 14rem; }
th { color: var(--soft); font-weight: 500; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
tr:target { background: var(--card); outline: 2px solid var(--soft); }
svg { display: block; } dd svg { max-width: 100%; } svg text { font-size: 12px; fill: var(--soft); }
svg circle, svg rect { fill: currentColor; } svg line { stroke: var(--line); }
svg .threshold { stroke: var(--ink); stroke-dasharray: 5 4; }
.chart { width: 100%; min-width: 40rem; } summary { cursor: pointer; }
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    const bool special = std::string_view("<>&\"'").find(c) != std::string_view::npos;
    html += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return html;
}

std::string code(std::string_view text) { return "<code>" + escaped(text) + "</code>"; }

std::string document(std::string_view title_text, std::string_view body_html) {
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
      "'unsafe-inline'\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{}</title>\n<style>{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      escaped(title_text), style_sheet, body_html);
}

std::string facts(const std::vector<std::pair<std::string, std::string>>& rows) {
  std::string html = "<dl>\n";
  for (const auto& [heading, value] : rows)
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", escaped(heading), value);
  return html + "</dl>\n";
}

std::string table(const std::vector<std::string>& headings_text, const std::vector<Row>& rows) {
  const auto is_number = [&](std::size_t column) { return headings_text.at(column).starts_with('>'); };
  const auto align = [&](std::size_t column) { return is_number(column) ? " class=\"number\"" : ""; };
  std::string html = "<div class=\"scrolls\"><table>\n<thead><tr>";
  for (std::size_t i = 0; i < headings_text.size(); ++i) {
    html += fmt::format("<th{}>{}</th>", align(i), escaped(headings_text[i].substr(is_number(i) ? 1 : 0)));
  }
  html += "</tr></thead>\n<tbody>\n";
  for (const Row& row : rows) {
    html += row.id.empty() ? "<tr>" : fmt::format("<tr id=\"{}\">", escaped(row.id));
    for (std::size_t i = 0; i < row.cells_html.size(); ++i) {
      html += fmt::format("<td{}>{}</td>", align(i), row.cells_html[i]);
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string log_chart(const Chart& chart, const std::vector<Mark>& marks) {
  constexpr double width = 1100, height = 300, left = 78, right = width - 10, top = 12, bottom = height - 34;
  const auto y_of = [&](double value) {
    const double power = std::isnan(value) ? chart.highest : std::log10(std::max(value, 1e-300));
    return bottom -
           (bottom - top) * std::clamp((power - chart.lowest) / (chart.highest - chart.lowest), 0.0, 1.0);
  };
  std::string svg = fmt::format(
      R"(<div class="scrolls"><svg class="chart" viewBox="0 0 {} {}" role="img" aria-label="{}">)", width,
      height, escaped(chart.y_text + ", by " + chart.x_text));
  for (int power = chart.lowest; power <= chart.highest; power += 1 + (chart.highest - chart.lowest) / 12) {
    const double value = std::pow(10.0, power);
    svg += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                       R"(<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{5}{4:g}</text>)",
                       left, right, y_of(value), left - 6, value, power == chart.lowest ? "≤" : "");
  }
  svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)"
                     R"svg(<text transform="translate(14 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
                     (left + right) / 2, height - 8, escaped(chart.x_text), (top + bottom) / 2,
                     escaped(chart.y_text));
  if (!chart.threshold_text.empty()) {
    svg += fmt::format(R"(<line class="threshold" x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                       R"(<text x="{1}" y="{2:.1f}" dy="-5" text-anchor="end">{3}</text>)",
                       left, right, y_of(chart.threshold), escaped(chart.threshold_text));
  }
  const double spacing = (right - left) / static_cast<double>(std::max<std::size_t>(marks.size(), 1));
  for (std::size_t i = 0; i < marks.size(); ++i) {
    const Mark& mark = marks[i];
    const std::string dot =
        fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="{:.1f}"><title>{}</title></circle>)",
                    escaped(mark.style), left + spacing * (static_cast<double>(i) + 0.5), y_of(mark.value),
                    mark.style == "bad" ? 5 : std::clamp(spacing, 2.0, 4.0), escaped(mark.tip_text));
    svg += mark.link_id.empty() ? dot : fmt::format("<a href=\"#{}\">{}</a>", escaped(mark.link_id), dot);
    svg += '\n';
  }
  return svg + "</svg></div>\n";
}

std::string histogram(const std::vector<Bar>& bars, std::string_view style, bool small) {
  const double pitch = small ? 6 : 48, tallest = small ? 18 : 80, above = small ? 0 : 16,
               below = small ? 1 : 20;
  const double width = pitch * static_cast<double>(bars.size()), floor = above + tallest;
  std::int64_t most = 1;
  for (const Bar& bar : bars) most = std::max(most, bar.count);
  std::string svg = fmt::format(R"(<svg class="{0}" width="{1}" height="{2}" viewBox="0 0 {1} {2}" )"
                                R"(role="img" aria-label="histogram">)"
                                R"(<line x2="{1}" y1="{3}" y2="{3}"/>)",
                                escaped(style), width, floor + below, floor + 0.5);
  for (std::size_t i = 0; i < bars.size(); ++i) {
    const double x = pitch * static_cast<double>(i), middle = x + pitch / 2;
    const double height =
        tallest * std::log1p(static_cast<double>(bars[i].count)) / std::log1p(static_cast<double>(most));
    const std::string label = escaped(bars[i].label_text);
    if (!small)
      svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", middle, floor + 15, label);
    if (bars[i].count == 0) continue;
    svg += fmt::format(R"(<rect x="{}" y="{:.1f}" width="{}" height="{:.1f}"><title>{}: {}</title></rect>)",
                       x, floor - height, pitch - (small ? 1 : 3), height, label, bars[i].count);
    if (small) continue;
    svg += fmt::format(
        R"(<text x="{}" y="{:.1f}" text-anchor="middle">{}</text>)", middle, floor - height - 4,
        bars[i].count < 100'000 ? std::to_string(bars[i].count) : fmt::format("{}k", bars[i].count / 1000));
  }
  return svg + "</svg>";
}

}  // namespace halfulp::page
