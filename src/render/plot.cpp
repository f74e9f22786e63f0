#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include <halfulp/plot.hpp>

#include "render/page.hpp"

namespace halfulp::plot {
namespace {

constexpr double letter_width = 7, line_height = 18;

/// From 0 at the low end to 1 at the high one.
double share_of(const Axis& axis, double value) {
  const auto scaled = [&](double at) { return axis.is_logarithmic ? std::log(std::max(at, 1e-300)) : at; };
  const double share = (scaled(value) - scaled(axis.low)) / (scaled(axis.high) - scaled(axis.low));
  return std::isnan(share) ? 1 : std::clamp(share, 0.0, 1.0);
}

std::string text_at(double x, double y, std::string_view anchor, std::string_view text,
                    std::string_view attributes = "") {
  if (text.empty()) return "";
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" {}>{}</text>)", x, y, anchor, attributes,
                     page::escaped(text));
}

std::string rule(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", x1, y1, x2, y2);
}

std::string shape(std::string_view tag, const Mark& mark, const std::string& geometry) {
  const std::string svg = fmt::format(R"(<{0} class="{1}" {2}><title>{3}</title></{0}>)", tag,
                                      page::escaped(mark.style), geometry, page::escaped(mark.tip));
  return (mark.link.empty() ? svg : fmt::format("<a href=\"#{}\">{}</a>", page::escaped(mark.link), svg)) +
         '\n';
}

}  // namespace

Axis Axis::linear(std::string title, double high, double step) {
  Axis axis{std::move(title), 0, high};
  for (int i = 0; step > 0 && i * step <= high; ++i)
    axis.ticks.push_back({i * step, fmt::format("{:g}", i * step)});
  return axis;
}

Axis Axis::logarithmic(std::string title, int lowest, int highest) {
  Axis axis{std::move(title), std::pow(10.0, lowest), std::pow(10.0, highest), {}, true};
  for (int power = lowest; power <= highest; power += 1 + (highest - lowest) / 12) {
    const double at = std::pow(10.0, power);
    axis.ticks.push_back({at, fmt::format("{}{:g}", power == lowest ? "≤" : "", at)});
  }
  return axis;
}

std::string Plot::svg(bool stands_alone) const {
  // The frame's top left corner is the origin, and the margins grow to hold what is written in them.
  const auto across = [&](double value) { return width * share_of(x, value); };
  const auto down = [&](double value) { return height * (1 - share_of(y, value)); };
  const double rim = x.ticks.empty() && y.ticks.empty() ? 1 : line_height;
  double left = 0, below = x.ticks.empty() ? 0 : line_height, legend = 0, overhang = 0;
  std::string svg = rule(0, height, width, height);
  for (const auto& [at, label, has_line] : x.ticks) {
    svg += has_line ? rule(across(at), 0, across(at), height) : "";
    if (!x.is_slanted) {
      svg += text_at(across(at), height + 15, "middle", label);
      continue;
    }
    const double length = letter_width * static_cast<double>(label.size());
    svg +=
        text_at(0, 0, "end", label,
                fmt::format("transform=\"translate({:.1f} {:.1f}) rotate(-35)\"", across(at), height + 12));
    below = std::max(below, 12 + 0.55 * length);
    overhang = std::max(overhang, 0.8 * length - across(at));
  }
  for (const auto& [at, label, has_line] : y.ticks) {
    svg += (has_line ? rule(0, down(at), width, down(at)) : "") + text_at(-8, down(at) + 4, "end", label);
    left = std::max(left, 12 + letter_width * static_cast<double>(label.size()));
  }
  if (!x.title.empty()) svg += text_at(width / 2, height + (below += line_height), "middle", x.title);
  if (!y.title.empty())
    svg += text_at(-height / 2, 14 - (left += line_height), "middle", y.title, "transform=\"rotate(-90)\"");
  left = std::max(left, overhang);

  for (std::size_t row = 0; row < heat.size(); ++row) {
    const double high = height / static_cast<double>(heat.size()),
                 wide = width / static_cast<double>(heat[row].size());
    for (std::size_t column = 0; column < heat[row].size(); ++column) {
      if (heat[row][column] <= 0) continue;
      svg += fmt::format(
          R"(<rect class="bad" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" opacity="{:.2f}" shape-rendering="crispEdges"/>)",
          wide * static_cast<double>(column), high * static_cast<double>(row), wide, high, heat[row][column]);
    }
  }
  for (const Line& line : lines) {
    std::string points;
    for (const Mark& point : line.points) {
      points += fmt::format("{:.1f},{:.1f} ", across(point.x), down(point.y));
      svg += text_at(across(point.x), down(point.y) - 5, "end", point.label);
    }
    const std::string style = fmt::format("class=\"{}\"", page::escaped(line.style));
    svg += fmt::format("<polyline {} points=\"{}\"/>\n", style, points);
    if (line.name.empty()) continue;
    svg += text_at(legend, -6, "start", "— " + line.name, style);
    legend += letter_width * static_cast<double>(line.name.size() + 6);
  }
  for (const Mark& bar : bars) {
    const double start = across(bar.x - 0.5), top = down(bar.y);
    svg += shape("rect", bar,
                 fmt::format(R"(x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}")", start, top,
                             0.9 * (across(bar.x + 0.5) - start), height - top)) +
           text_at(across(bar.x), top - 4, "middle", bar.label);
  }
  const double radius = std::clamp(width / static_cast<double>(dots.size() + 1), 2.5, 4.0);
  for (const Mark& dot : dots) {
    svg += shape("circle", dot,
                 fmt::format(R"(cx="{:.1f}" cy="{:.1f}" r="{:.1f}")", across(dot.x), down(dot.y),
                             dot.style == "bad" ? 5 : radius)) +
           text_at(across(dot.x), down(dot.y) - 8, "middle", dot.label);
  }
  if (stands_alone) svg += fmt::format("<style>{}</style>", page::drawing_style);
  return fmt::format(R"(<svg width="{0}" viewBox="{1} {2} {0} {3}" role="img" aria-label="{4}"{5}>{6}</svg>)",
                     left + width + rim, -left, -rim, rim + height + below + rim / 2,
                     page::escaped(description), stands_alone ? R"( xmlns="http://www.w3.org/2000/svg")" : "",
                     svg);
}

}  // namespace halfulp::plot
