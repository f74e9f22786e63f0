#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <halfulp/plot.hpp>

// Parts of a self-contained HTML page, which has no script and loads nothing. A parameter named `text` is
// escaped here; one named `html` is not.
namespace halfulp::page {

/// Safe as the content of an HTML or SVG element, and inside a quoted attribute.
std::string escaped(std::string_view text);
/// A name from a model, in a fixed-width font.
std::string code(std::string_view text);

/// The whole page, in the shared style. The classes `good`, `unsure` and `bad` colour text and drawings.
std::string document(std::string_view title_text, std::string_view body_html);

/// The part of that style which a plot needs.
extern const std::string_view drawing_style;

/// A heading, and a remark under it.
std::string section(std::string_view title_text, std::string_view note_html);
/// A plot that keeps its size, and scrolls in a narrow window.
std::string figure(const plot::Plot& plot);

/// Pairs of a heading's text and its value's HTML.
std::string facts(const std::vector<std::pair<std::string, std::string>>& rows);

struct Row {
  std::vector<std::string> cells_html;
  std::string id;  ///< may be empty
};
/// A heading that starts with '>' is that of a column of numbers.
std::string table(const std::vector<std::string>& headings_text, const std::vector<Row>& rows);

}  // namespace halfulp::page
