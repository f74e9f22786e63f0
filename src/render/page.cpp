#include "render/page.hpp"

#include <fmt/core.h>

#include "tensor/text.hpp"

namespace halfulp::page {
namespace {

constexpr std::string_view style_sheet = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem; }
p { margin: .4rem 0; overflow-wrap: anywhere; }
code { font: .9em ui-monospace, monospace; overflow-wrap: anywhere; unicode-bidi: isolate; }
.card { background: var(--card); border: 1px solid var(--line); border-radius: 6px; padding: 1rem; margin: 1rem 0; }
dl { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .2rem 1rem; margin: 0; }
dt { color: var(--soft); } dd { margin: 0; overflow-wrap: anywhere; }
.scrolls { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: .88rem; }
th, td { text-align: left; padding: .25rem .5rem; border-bottom: 1px solid var(--line); }
tr[id] td:first-child { min-width: 14rem; }
th { color: var(--soft); font-weight: 500; }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap; }
tr:target { background: var(--card); outline: 2px solid var(--soft); }
svg { display: block; } dd svg { max-width: 100%; } summary { cursor: pointer; }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); gap: .5rem 1.5rem; }
.panels figure { margin: 0; } .panels svg { width: 100%; }
.heat { display: block; padding: 0 .25rem; border-radius: 3px; }
)";

}  // namespace

const std::string_view drawing_style = R"(
:root { color-scheme: light dark; --ink: #1c2128; --soft: #59636e; --line: #d8dee4; --paper: #fff; --card: #f6f8fa;
  --good: #0969a8; --other: #8250df; --unsure: #9a6700; --bad: #cf222e; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6edf3; --soft: #9198a1; --line: #30363d; --paper: #0d1117;
  --card: #161b22; --good: #58a6ff; --other: #d2a8ff; --unsure: #d29922; --bad: #ff7b72; } }
.soft { color: var(--soft); } .good { color: var(--good); } .unsure { color: var(--unsure); } .bad { color: var(--bad); }
.other { color: var(--other); } .faint { opacity: .45; } .dashed { stroke-dasharray: 5 4; }
svg:root { background: var(--paper); font-family: sans-serif; } line { stroke: var(--line); }
text { font-size: 12px; fill: var(--soft); } circle, rect, text[class] { fill: currentColor; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.3; stroke-linejoin: round; }
)";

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
      "<title>{}</title>\n<style>{}{}</style>\n</head>\n<body>\n{}</body>\n</html>\n",
      escaped(title_text), drawing_style, style_sheet, body_html);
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

std::string section(std::string_view title_text, std::string_view note_html) {
  return fmt::format("<h2>{}</h2>\n<p class=\"soft\">{}</p>\n", escaped(title_text), note_html);
}

std::string figure(const plot::Plot& plot) {
  return "<div class=\"scrolls\">" + plot.svg(false) + "</div>\n";
}

}  // namespace halfulp::page
