#include "io/table.hpp"

#include <algorithm>

namespace halfulp::io {
namespace {

std::size_t width_of(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; });
}

}  // namespace

std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view indent) {
  // One long name does not widen every line.
  constexpr std::size_t widest = 72;
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (width_of(row[i]) <= widest) widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    text += indent;
    for (std::size_t i = 0; i < row.size(); ++i) {
      text.append(row[i]).append(widths[i] - std::min(widths[i], width_of(row[i])) + 2, ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

}  // namespace halfulp::io
