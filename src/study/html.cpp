#include <algorithm>

#include <fmt/core.h>

#include "render/page.hpp"
#include "study/report.hpp"

namespace halfulp::study {
namespace {

using page::escaped;
using page::section;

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

/// A tensor's place in the order of computation, and its bits.
plot::Mark mark_of(const Study& study, const Row& row, std::size_t arithmetic, const char* style = "") {
  const double bits = row.under[arithmetic].bits;
  return {static_cast<double>(&row - study.rows.data()), bits, style,
          fmt::format("{} ({}): {:.1f} bits", row.name, row.operation, bits)};
}

std::string plain_table(const Section& part) {
  if (part.table.empty()) return "";
  std::vector<page::Row> rows;
  for (std::size_t i = 1; i < part.table.size(); ++i) {
    page::Row& row = rows.emplace_back();
    for (const std::string& cell : part.table[i]) row.cells_html.push_back(escaped(cell));
  }
  return page::table(part.table[0], rows);
}

/// One line for each arithmetic, with a dot for each result.
plot::Plot results_plot(const Study& study, int precision) {
  const auto count = static_cast<double>(study.arithmetics.size());
  plot::Plot plot{"Bits of each result",
                  1010,
                  22 * count,
                  plot::Axis::linear("bits that survive", precision, precision > 30 ? 4 : 2),
                  {"", count - 0.5, -0.5}};
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    const auto y = static_cast<double>(k);
    plot.y.ticks.push_back({y, label_of(study.arithmetics[k]), false});
    // Backwards, so that the few outputs lie on top of the many gradients.
    for (auto row = study.rows.rbegin(); row != study.rows.rend(); ++row) {
      if (!row->is_result || row->is_noise()) continue;
      plot.dots.push_back(
          {row->under[k].bits, y, row->is_backward ? "unsure faint" : "good", mark_of(study, *row, k).tip});
    }
  }
  return plot;
}

plot::Line curve(const Study& study, std::size_t arithmetic, const char* style) {
  const std::size_t group = (study.rows.size() + most_points - 1) / most_points;
  plot::Line line{style};
  for (std::size_t begin = 0; begin < study.rows.size(); begin += group) {
    const Row* weakest = nullptr;
    for (std::size_t i = begin; i < std::min(begin + group, study.rows.size()); ++i) {
      const Row& row = study.rows[i];
      if (row.is_noise() || is_untouched(row)) continue;
      if (weakest == nullptr || row.under[arithmetic].bits < weakest->under[arithmetic].bits) weakest = &row;
    }
    if (weakest != nullptr) line.points.push_back(mark_of(study, *weakest, arithmetic));
  }
  return line;
}

/// The bits of each tensor in the order of computation, under one arithmetic and under `exact`.
plot::Plot course_plot(const Study& study, std::size_t arithmetic, int precision) {
  const auto count = static_cast<double>(study.rows.size());
  const auto forward =
      static_cast<double>(std::ranges::find_if(study.rows, &Row::is_backward) - study.rows.begin());
  plot::Plot plot{"Bits along the graph",
                  500,
                  110,
                  {"", -0.5, count - 0.5, {{forward / 2, "forward", false}}},
                  plot::Axis::linear("", precision, precision > 30 ? 16 : (precision > 11 ? 8 : 2)),
                  {curve(study, 0, "soft faint"), curve(study, arithmetic, "good")}};
  if (forward < count) {
    plot.x.ticks.push_back({(forward + count) / 2, "backward", false});
    plot.lines.push_back({"dashed", {{forward, 0}, {forward, plot.y.high}}});
  }
  for (const Row* row : study.amplifiers(listed_amplifiers))
    plot.dots.push_back(mark_of(study, *row, arithmetic, "unsure"));
  if (const Row* row = study.first_divergence(arithmetic))
    plot.dots.push_back(mark_of(study, *row, arithmetic, "bad"));
  return plot;
}

std::string courses(const Study& study, int precision) {
  std::string html = "<div class=\"panels\">\n";
  for (std::size_t k = 0; k < study.arithmetics.size(); ++k) {
    const Arithmetic& arithmetic = study.arithmetics[k];
    html += fmt::format("<figure><figcaption>{} <span class=\"soft\">{}</span></figcaption>{}</figure>\n",
                        escaped(label_of(arithmetic)), page::code(settings_of(arithmetic)),
                        course_plot(study, k, precision).svg(false));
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

std::string Study::html(std::string_view model, bool every_tensor) const {
  const int precision = widest_precision(*this);
  const Section summary = overview(*this);
  const Section amplifiers = amplification(*this);
  const Section bits = surviving_bits(*this, false);
  std::string body = fmt::format("<h1>How much of {} is rounding?</h1>\n", page::code(model));
  body +=
      section("Results", R"(Each <span class="good">output</span> and <span class="unsure">gradient</span>, )"
                         "under each arithmetic. Point at a dot for its name.");
  body += page::figure(results_plot(*this, precision));
  body += section(summary.title, escaped(summary.note)) + plain_table(summary);
  body += section(
      "Along the graph",
      R"(The bits of each tensor under <span class="good">the arithmetic</span>, with exact in grey. )"
      R"(Dots mark <span class="bad">where it leaves exact</span> and )"
      R"(<span class="unsure">the nodes that amplify error</span>.)");
  body += courses(*this, precision);
  body += section(amplifiers.title, escaped(amplifiers.note)) + plain_table(amplifiers);
  body += section(bits.title, escaped(bits.note)) + heat_table(*this, false);
  if (every_tensor)
    body += fmt::format("<details><summary>All {} tensors</summary>\n{}</details>\n", rows.size(),
                        heat_table(*this, true));
  return page::document(fmt::format("halfulp study: {}", model), body);
}

}  // namespace halfulp::study
