#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Parts of a self-contained HTML page, which has no script and loads nothing. A parameter named `text` is
// escaped here; one named `html` is not.
namespace halfulp::page {

/// Safe as the content of an HTML or SVG element, and inside a quoted attribute.
std::string escaped(std::string_view text);
/// A name from a model, in a fixed-width font.
std::string code(std::string_view text);

/// The whole page, in the shared style. The classes `good`, `unsure` and `bad` colour text and drawings.
std::string document(std::string_view title_text, std::string_view body_html);

/// Pairs of a heading's text and its value's HTML.
std::string facts(const std::vector<std::pair<std::string, std::string>>& rows);

struct Row {
  std::vector<std::string> cells_html;
  std::string id;  ///< may be empty
};
/// A heading that starts with '>' is that of a column of numbers.
std::string table(const std::vector<std::string>& headings_text, const std::vector<Row>& rows);

struct Mark {
  double value;
  std::string style;  ///< a class
  std::string tip_text;
  std::string link_id;  ///< may be empty
};
struct Chart {
  std::string x_text, y_text;
  /// The powers of ten at the ends of the vertical axis. Marks beyond them lie on the edges.
  int lowest, highest;
  /// A line across the chart, if its text is not empty.
  double threshold = 1;
  std::string threshold_text;
};
/// The marks from left to right, on a logarithmic axis.
std::string log_chart(const Chart& chart, const std::vector<Mark>& marks);

struct Bar {
  std::int64_t count;
  std::string label_text;
};
/// Heights are logarithmic, so that one element among millions shows. A small one has no labels but its tips.
std::string histogram(const std::vector<Bar>& bars, std::string_view style, bool small);

}  // namespace halfulp::page
