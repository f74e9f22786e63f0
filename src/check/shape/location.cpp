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

std::string where_text(const Shape& shape, const std::vector<Elements>& by_axis) {
  std::vector<std::string> parts;
  bool is_local = false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t extent = shape[axis];
    if (extent == 1) continue;
    Elements profile = by_axis[axis];
    const double share = static_cast<double>(extent) / static_cast<double>(element_count(shape));
    for (double& sum : profile) sum *= share;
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

/// The cells of a tensor's map, with all its axes but the last as the rows.
struct Grid {
  explicit Grid(const Shape& shape)
      : columns(shape.empty() ? 1 : shape.back()),
        rows(element_count(shape) / columns),
        rows_per_cell(divided_up(rows, most_cells_across)),
        columns_per_cell(divided_up(columns, most_cells_across)),
        down(divided_up(rows, rows_per_cell)),
        across(divided_up(columns, columns_per_cell)) {}

  static std::int64_t divided_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
  std::int64_t columns, rows, rows_per_cell, columns_per_cell, down, across;
};

Finding::Map map_of(const Grid& grid, const Elements& sums) {
  Finding::Map map{grid.rows_per_cell, grid.columns_per_cell, {}};
  for (std::int64_t down = 0; down < grid.down; ++down) {
    Elements& row = map.cells.emplace_back();
    for (std::int64_t across = 0; across < grid.across; ++across) {
      const std::int64_t count = std::min(map.rows_per_cell, grid.rows - down * map.rows_per_cell) *
                                 std::min(map.columns_per_cell, grid.columns - across * map.columns_per_cell);
      row.push_back(
          std::round(std::sqrt(sums[down * grid.across + across] / static_cast<double>(count)) * 100) / 100);
    }
  }
  return map;
}

}  // namespace

Location::Location(const Shape& shape) : cells(Grid(shape).down * Grid(shape).across) {
  for (const std::int64_t extent : shape) by_axis.emplace_back(extent);
}

Location::Location(const Shape& shape, const Box& box, const Elements& squares) {
  if (squares.empty()) return;
  std::int64_t stride = std::ssize(squares);
  for (const std::int64_t extent : box.shape) {
    stride /= extent;
    Elements& sums = by_axis.emplace_back(extent);
    for (std::int64_t i = 0; i < std::ssize(squares); ++i) sums[i / stride % extent] += squares[i];
  }
  const Grid grid(shape);
  cells.resize(grid.down * grid.across);
  const std::int64_t columns = shape.empty() ? 1 : box.shape.back();
  for (std::int64_t first = 0; first < std::ssize(squares); first += columns) {
    const std::int64_t position = box.position_in(shape, first);
    double* row = &cells[position / grid.columns / grid.rows_per_cell * grid.across];
    for (std::int64_t i = 0; i < columns; ++i)
      row[(position % grid.columns + i) / grid.columns_per_cell] += squares[first + i];
  }
}

void Location::add(const Location& part, const Shape& start) {
  for (std::size_t axis = 0; axis < by_axis.size(); ++axis) {
    for (std::size_t i = 0; i < part.by_axis[axis].size(); ++i)
      by_axis[axis][start[axis] + i] += part.by_axis[axis][i];
  }
  for (std::size_t i = 0; i < cells.size(); ++i) cells[i] += part.cells[i];
}

void Location::describe(const Shape& shape, Finding& finding) const {
  finding.where = where_text(shape, by_axis);
  finding.map = map_of(Grid(shape), cells);
}

}  // namespace halfulp::checking
