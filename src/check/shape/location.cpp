#include "check/shape/location.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

namespace halfulp::checking {
namespace {

constexpr std::size_t most_listed_ranges = 8;
constexpr std::int64_t most_cells_across = 64;

using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;

/// The indices whose mean squares stand well above the others'. Empty if there is no such gap.
Ranges standing_out(const Elements& profile) {
  Elements sorted = profile;
  std::ranges::sort(sorted);
  const double honest = std::min(sorted[(sorted.size() - 1) / 4], 1.0);
  const double threshold = std::max({4 * honest, sorted.back() / 1e4, 1.0});
  Ranges ranges;
  double inside = 0, outside = 0, count = 0;
  for (std::int64_t i = 0; i < std::ssize(profile); ++i) {
    (profile[i] > threshold ? inside : outside) += profile[i];
    if (profile[i] <= threshold) continue;
    ++count;
    if (ranges.empty() || ranges.back().second != i - 1) ranges.emplace_back(i, i);
    ranges.back().second = i;
  }
  const double others = static_cast<double>(profile.size()) - count;
  const bool is_scattered = 3 * count > others && ranges.size() > most_listed_ranges;
  const bool has_gap = others > 0 && inside * others > 5 * outside * count;
  return has_gap && !is_scattered ? ranges : Ranges();
}

std::string listed(const Ranges& ranges) {
  std::vector<std::string> words;
  std::int64_t more = 0;
  for (const auto& [first, last] : ranges) {
    if (words.size() == most_listed_ranges) {
      more += last - first + 1;
    } else {
      words.push_back(first == last ? std::to_string(first) : fmt::format("{} to {}", first, last));
    }
  }
  return fmt::format("{}{}", fmt::join(words, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string where_text(const Shape& shape, const Elements& squares) {
  std::vector<std::string> parts;
  bool is_local = false;
  std::int64_t stride = std::ssize(squares);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t extent = shape[axis];
    stride /= extent;
    if (extent == 1) continue;
    Elements profile(extent);
    const double share = static_cast<double>(extent) / static_cast<double>(squares.size());
    for (std::int64_t i = 0; i < std::ssize(squares); ++i) profile[i / stride % extent] += squares[i] * share;
    const Ranges ranges = standing_out(profile);
    is_local = is_local || !ranges.empty();
    const std::size_t from_end = shape.size() - axis;
    const std::string noun = shape.size() == 1 ? "element"
                             : from_end == 1   ? "column"
                             : from_end == 2   ? "row"
                                               : "position";
    const bool is_one = ranges.size() == 1 && ranges[0].first == ranges[0].second;
    parts.push_back((ranges.empty() ? "every " + noun : noun + (is_one ? " " : "s ") + listed(ranges)) +
                    (from_end > 2 ? fmt::format(" of axis {}", axis) : ""));
  }
  return is_local ? fmt::format("{}", fmt::join(parts, "; ")) : "everywhere";
}

Finding::Map map_of(const Shape& shape, const Elements& squares) {
  const std::int64_t columns = shape.empty() ? 1 : shape.back(), rows = std::ssize(squares) / columns;
  const auto divided_up = [](std::int64_t a, std::int64_t b) { return (a + b - 1) / b; };
  Finding::Map map{divided_up(rows, most_cells_across), divided_up(columns, most_cells_across)};
  map.cells.assign(divided_up(rows, map.rows_per_cell), Elements(divided_up(columns, map.columns_per_cell)));
  for (std::int64_t i = 0; i < std::ssize(squares); ++i) {
    const std::int64_t down = i / columns / map.rows_per_cell, across = i % columns / map.columns_per_cell;
    const std::int64_t count = std::min(map.rows_per_cell, rows - down * map.rows_per_cell) *
                               std::min(map.columns_per_cell, columns - across * map.columns_per_cell);
    map.cells[down][across] += squares[i] / static_cast<double>(count);
  }
  for (Elements& row : map.cells) {
    for (double& cell : row) cell = std::round(std::sqrt(cell) * 100) / 100;
  }
  return map;
}

}  // namespace

void locate(const Shape& shape, const Elements& squares, Finding& finding) {
  if (squares.empty()) return;
  finding.where = where_text(shape, squares);
  finding.map = map_of(shape, squares);
}

}  // namespace halfulp::checking
