#include <algorithm>

#include <fmt/core.h>

#include "render/page.hpp"
#include "study/report.hpp"
#include "tensor/formats.hpp"

namespace halfulp::study {
namespace {

using page::escaped;

constexpr std::string_view style = R"(<style>
td:first-child { min-width: 0; }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); gap: .5rem 1.5rem; }
.panels figure { margin: 0; } .panels svg { width: 100%; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.3; stroke-linejoin: round; }
.faint { opacity: .45; } .heat { display: block; padding: 0 .25rem; border-radius: 3px; }
</style>
)";

/// A plot has no more points than this. Each stands for the weakest of some neighbouring tensors.
constexpr std::size_t most_points = 460;

int widest_precision(const Study& study) {
  int bits = 0;
  for (const Row& row : study.rows) {
    if (row.is_result) bits = std::max(bits, format_of(row.type.dtype).precision);
  }
  return bits > 0 ? bits : format_of(study.rows.back().type.dtype).precision;
}

/// A mask or a scale computed beside the main path, which would only put a spike in every curve.
bool is_untouched(const Row& row) {
  return !row.is_result &&
         std::all_of(row.under.begin(), row.under.end(),
                     [&](const Measurement& measurement) { return measurement.error == row.under[0].error; });
}

std::string heading(std::string_view title, std::string_view note_html) {
  return fmt::format("<h2>{}</h2>\n<p class=\"soft\">{}</p>\n", escaped(title), note_html);
}

std::string tip(const Row& row, std::size_t arithmetic) {
  return fmt::format("<title>{} ({}): {:.1f} bits</title>", escaped(row.name), escaped(row.operation),
                     row.under[arithmetic].bits);
}

std::string plain_table(const Section& section) {
  if (section.table.empty()) return "";
  std::vector<page::Row> rows;
  for (std::size_t i = 1; i < section.table.size(); ++i) {
    page::Row& row = rows.emplace_back();
    for (const std::string& cell : section.table[i]) row.cells_html.push_back(escaped(cell));
  }
  return page::table(section.table[0], rows);
}

/// One line for each arithmetic, with a dot for each result.
std::string results_plot(const Study& study, int precision) {
  constexpr double left = 70;
  constexpr double span = 1010;
  constexpr double pitch = 22;
  const double bottom = pitch * static_cast<double>(study.arithmetics.size());
  const auto x_of = [&](double bits) { return left + span * std::min(bits / precision, 1.0); };
  std::string svg = fmt::format(
      R"(<div class="scrolls"><svg class="chart" viewBox="0 0 1100 {}" role="img" aria-label="Bits of each result">)",
      bottom + 36);
  for (int bits = 0; bits <= precision; bits += precision > 30 ? 4 : 2) {
    svg += fmt::format(
        R"(<line x1="{0:.1f}" x2="{0:.1f}" y2="{1}"/><text x="{0:.1f}" y="{2}" text-anchor="middle">{3}</text>)",
        x_of(bits), bottom, bottom + 15, bits);
  }
  svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">bits that survive</text>)", left + span / 2,
                     bottom + 32);
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    const double y = pitch * (static_cast<double>(k) + 0.5);
    svg += fmt::format(R"(<text x="{}" y="{}" dy="4" text-anchor="end">{}</text>)", left - 12, y,
                       escaped(study.arithmetics[k].name));
    // Backwards, so that the few outputs lie on top of the many gradients.
    for (auto row = study.rows.rbegin(); row != study.rows.rend(); ++row) {
      if (!row->is_result || row->is_noise()) continue;
      svg +=
          fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{}" r="4">{}</circle>)",
                      row->is_backward ? "unsure faint" : "good", x_of(row->under[k].bits), y, tip(*row, k));
    }
    svg += '\n';
  }
  return svg + "</svg></div>\n";
}

/// The bits of each tensor in the order of computation, under one arithmetic and under `exact`.
class CoursePlot {
 public:
  CoursePlot(const Study& study, int precision) : study_(study), precision_(precision) {}

  std::string draw(std::size_t arithmetic) const {
    std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="Bits along the graph">)",
                                  left + span + 8, top + height + 20);
    for (int bits = 0; bits <= precision_; bits += precision_ > 30 ? 16 : precision_ > 11 ? 8 : 2) {
      svg += fmt::format(R"(<line x1="{0}" x2="{1}" y1="{2:.1f}" y2="{2:.1f}"/>)"
                         R"(<text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>)",
                         left, left + span, y_of(bits), left - 6, bits);
    }
    const auto backward =
        std::find_if(study_.rows.begin(), study_.rows.end(), [](const Row& row) { return row.is_backward; });
    svg += fmt::format(R"(<text x="{}" y="{}">forward</text>)", left, top + height + 15);
    if (backward != study_.rows.end()) {
      svg += fmt::format(R"(<line class="threshold" x1="{0:.1f}" x2="{0:.1f}" y1="{1}" y2="{2}"/>)"
                         R"(<text x="{3}" y="{4}" text-anchor="end">backward</text>)",
                         x_of(*backward), top, top + height, left + span, top + height + 15);
    }
    svg += curve(0, "soft faint") + curve(arithmetic, "good");
    for (const Row* row : study_.amplifiers(listed_amplifiers)) svg += dot(*row, arithmetic, "unsure");
    if (const Row* row = study_.first_divergence(arithmetic)) svg += dot(*row, arithmetic, "bad");
    return svg + "</svg>";
  }

 private:
  static constexpr double left = 28, span = 500, top = 8, height = 110;

  double x_of(const Row& row) const {
    return left + span * (static_cast<double>(&row - study_.rows.data()) + 0.5) /
                      static_cast<double>(study_.rows.size());
  }
  double y_of(double bits) const { return top + height * (1 - std::min(bits / precision_, 1.0)); }

  std::string curve(std::size_t arithmetic, std::string_view classes) const {
    const std::size_t group = (study_.rows.size() + most_points - 1) / most_points;
    std::string points;
    for (std::size_t begin = 0; begin < study_.rows.size(); begin += group) {
      const Row* weakest = nullptr;
      for (std::size_t i = begin; i < std::min(begin + group, study_.rows.size()); ++i) {
        const Row& row = study_.rows[i];
        if (row.is_noise() || is_untouched(row)) continue;
        if (weakest == nullptr || row.under[arithmetic].bits < weakest->under[arithmetic].bits)
          weakest = &row;
      }
      if (weakest != nullptr)
        points += fmt::format("{:.1f},{:.1f} ", x_of(*weakest), y_of(weakest->under[arithmetic].bits));
    }
    return fmt::format(R"(<polyline class="{}" points="{}"/>)", classes, points);
  }

  std::string dot(const Row& row, std::size_t arithmetic, std::string_view classes) const {
    return fmt::format(R"(<circle class="{}" cx="{:.1f}" cy="{:.1f}" r="3.5">{}</circle>)", classes,
                       x_of(row), y_of(row.under[arithmetic].bits), tip(row, arithmetic));
  }

  const Study& study_;
  int precision_;
};

std::string courses(const Study& study, int precision) {
  std::string html = "<div class=\"panels\">\n";
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    const Arithmetic& arithmetic = study.arithmetics[k];
    html += fmt::format("<figure><figcaption>{} <span class=\"soft\">{}</span></figcaption>{}</figure>\n",
                        escaped(arithmetic.name), page::code(settings_of(arithmetic)),
                        CoursePlot(study, precision).draw(k));
  }
  return html + "</div>\n";
}

/// The redder a cell, the more of its dtype's bits are lost.
std::string heat_table(const Study& study, bool all) {
  std::vector<std::string> headings{"tensor"};
  for (const Arithmetic& arithmetic : study.arithmetics) headings.push_back(">" + arithmetic.name);
  std::vector<page::Row> rows;
  for (const Row& row : study.rows) {
    if (!all && !row.is_result) continue;
    std::vector<std::string>& cells = rows.emplace_back().cells_html;
    cells.push_back(page::code(row.name) + (row.is_noise() ? " *" : "") +
                    (all ? " <span class=\"soft\">" + escaped(row.operation) + "</span>" : ""));
    for (const Measurement& measurement : row.under) {
      const double lost = 1 - measurement.bits / format_of(row.type.dtype).precision;
      cells.push_back(fmt::format(R"(<span class="heat" style="background:#e5484d{:02x}">{}</span>)",
                                  static_cast<int>(170 * lost), bits_text(measurement)));
    }
  }
  return page::table(headings, rows);
}

}  // namespace

std::string Study::html(std::string_view model) const {
  const int precision = widest_precision(*this);
  const Section summary = overview(*this);
  const Section amplifiers = amplification(*this);
  const Section bits = surviving_bits(*this, false);
  std::string body(style);
  body += fmt::format("<h1>How much of {} is rounding?</h1>\n", page::code(model));
  body +=
      heading("Results", R"(Each <span class="good">output</span> and <span class="unsure">gradient</span>, )"
                         "under each arithmetic. Point at a dot for its name.");
  body += results_plot(*this, precision);
  body += heading(summary.title, escaped(summary.note)) + plain_table(summary);
  body += heading(
      "Along the graph",
      R"(The bits of each tensor under <span class="good">the arithmetic</span>, with exact in grey. )"
      R"(Dots mark <span class="bad">where it leaves exact</span> and )"
      R"(<span class="unsure">the nodes that amplify error</span>.)");
  body += courses(*this, precision);
  body += heading(amplifiers.title, escaped(amplifiers.note)) + plain_table(amplifiers);
  body += heading(bits.title, escaped(bits.note)) + heat_table(*this, false);
  body += fmt::format("<details><summary>All {} tensors</summary>\n{}</details>\n", rows.size(),
                      heat_table(*this, true));
  return page::document(fmt::format("halfulp study: {}", model), body);
}

}  // namespace halfulp::study
