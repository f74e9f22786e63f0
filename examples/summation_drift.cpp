// Trains one network on the same batches several times, changing only the order in which f32 sums are added,
// and plots how far the weights drift from those of `exact`.
#include <cmath>
#include <fstream>
#include <sstream>

#include "fashion_mnist.hpp"

namespace fashion {
namespace {

struct Curve {
  const char* name;
  const char* colour;
  Emulated arithmetic;
  std::vector<double> drift;  ///< after each step
};

/// The Euclidean distance, relative to the length of `reference`.
double distance(const Parameters& weights, const Parameters& reference) {
  double apart = 0;
  double length = 0;
  for (const auto& [symbol, tensor] : reference.field()) {
    const std::vector<double> ours = weights.of(symbol).values();
    const std::vector<double> theirs = tensor.values();
    for (std::size_t i = 0; i < ours.size(); ++i) {
      apart += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
      length += theirs[i] * theirs[i];
    }
  }
  return std::sqrt(apart / length);
}

/// An SVG with the steps across, and the drift upwards on a logarithmic scale.
std::string plot(const std::vector<Curve>& curves, std::int64_t steps) {
  constexpr int decades = 9;
  const auto x = [&](std::int64_t step) {
    return 80 + 540 * static_cast<double>(step) / static_cast<double>(steps);
  };
  const auto y = [](double drift) { return 50 - 36 * std::clamp<double>(std::log10(drift), -decades, 0); };
  std::ostringstream svg;
  const auto text = [&](double across, double down, const std::string& style, const std::string& words) {
    svg << "<text x='" << across << "' y='" << down << "' " << style << ">" << words << "</text>\n";
  };
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 760 430' font-family='sans-serif' "
         "font-size='13'>\n"
      << "<rect width='760' height='430' fill='white'/>\n";
  text(80, 28, "font-size='16'", "Relative distance of the weights from exact training, by summation order");
  for (int decade = 0; decade <= decades; ++decade) {
    const double level = y(std::pow(10.0, -decade));
    svg << "<path d='M80 " << level << "h540' stroke='#ddd'/>\n";
    text(72, level + 4, "text-anchor='end'", decade == 0 ? "1" : "1e-" + std::to_string(decade));
  }
  for (std::int64_t step = 0; step <= steps; step += (steps + 5) / 6) {
    text(x(step), 394, "text-anchor='middle'", std::to_string(step));
  }
  text(350, 418, "text-anchor='middle'", "step");
  double legend = 40;
  for (const Curve& curve : curves) {
    svg << "<polyline fill='none' stroke-width='2' stroke='" << curve.colour << "' points='";
    for (std::int64_t step = 0; step < steps; ++step)
      svg << x(step + 1) << ',' << y(curve.drift[step]) << ' ';
    svg << "'/>\n";
    text(634, legend += 22, std::string("fill='") + curve.colour + "'", curve.name);
  }
  return svg.str() + "</svg>\n";
}

void compare_orders(const std::map<std::string, std::string>& options) {
  using enum Emulated::Order;
  std::vector<Curve> curves{{"sequential", "#0072b2", {.order = sequential}},
                            {"pairwise", "#d55e00", {.order = pairwise}},
                            {"8 lanes", "#009e73", {.order = lanes, .ways = 8}},
                            {"split in 4", "#cc79a7", {.order = split_k, .ways = 4}}};
  const std::int64_t steps = std::max<std::int64_t>(count_from(options.at("--steps")), 1);
  const Dataset examples(options.at("--data"), "train");
  // Emulated sums are slow, so the network is narrow.
  constexpr std::int64_t batch = 8;
  constexpr std::int64_t width = 4;
  const Trainer trainer(examples, batch, width, Seed(1));

  constexpr double rate = 0.01;
  Training exact(trainer.network.parameters());
  std::vector<Training> emulated(curves.size(), exact);
  while (exact.steps() < steps) {
    const auto [next, loss] = trainer.step(exact, rate);
    exact = next;
    for (std::size_t i = 0; i < curves.size(); ++i) {
      emulated[i] = trainer.step(emulated[i], rate, curves[i].arithmetic).training;
      curves[i].drift.push_back(distance(emulated[i].parameters(), exact.parameters()));
    }
    show_progress(exact.steps(), steps, loss);
  }

  for (const Curve& curve : curves) {
    std::printf("%-10s  %.1e after one step, %.1e after %ld\n", curve.name, curve.drift.front(),
                curve.drift.back(), steps);
  }
  const std::string& out = options.at("--out");
  if (!(std::ofstream(out) << plot(curves, steps) << std::flush))
    throw std::runtime_error("cannot write " + out);
  std::printf("the plot is in %s\n", out.c_str());
}

}  // namespace
}  // namespace fashion

int main(int argc, char** argv) try {
  fashion::compare_orders(fashion::read_options(
      argc, argv, {{"--data", fashion::debian_folder}, {"--steps", "600"}, {"--out", "drift.svg"}}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "summation_drift: %s\n", error.what());
  return 2;
}
