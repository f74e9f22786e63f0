#pragma once

#include <string>
#include <vector>

// The plots of the reports, as SVG. All strings are plain text. A style is "good", "unsure", "bad", "other"
// or "soft", each a colour, and may add "faint" or "dashed".
namespace halfulp::plot {

/// What lies beyond its ends is drawn at them, and NaN at the high one.
struct Axis {
  struct Tick {
    double at;
    std::string label;
    bool has_line = true;
  };
  std::string title;
  double low = 0, high = 1;
  std::vector<Tick> ticks;
  bool is_logarithmic = false;
  /// The labels of a horizontal axis are slanted, as long names need.
  bool is_slanted = false;

  /// From 0 to `high`, with a tick at each multiple of `step`.
  static Axis linear(std::string title, double high, double step);
  /// Between two powers of ten.
  static Axis logarithmic(std::string title, int lowest, int highest);
};

struct Mark {
  double x, y;
  std::string style;
  /// Shown when pointed at; the id of the element that a click leads to; written above it.
  std::string tip, link, label;
};

struct Line {
  std::string style;
  std::vector<Mark> points;
  /// For the legend.
  std::string name;
};

struct Plot {
  std::string description;
  /// In pixels, without the axes.
  double width, height;
  Axis x, y;
  std::vector<Line> lines;
  std::vector<Mark> dots;
  /// Each is one unit of `x` wide.
  std::vector<Mark> bars;
  /// A heat map that fills the frame, its first row at the top. A cell's strength is from 0 to 1.
  std::vector<std::vector<double>> heat;

  /// A file that stands alone, with its own colours. Inside a report, the page gives them.
  std::string svg(bool stands_alone = true) const;
};

}  // namespace halfulp::plot
