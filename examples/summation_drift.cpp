// Trains one network on the same batches several times, changing only the order in which f32 sums are added,
// and plots how far the weights drift from those of `exact`.
#include <cmath>
#include <fstream>

#include <halfulp/plot.hpp>

#include "fashion_mnist.hpp"

namespace fashion {
namespace {

struct Curve {
  const char* name;
  const char* style;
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

std::string svg_of(const std::vector<Curve>& curves, double steps) {
  plot::Plot drawing{"Drift of the weights, by summation order", 640, 330,
                     plot::Axis::linear("step", steps, std::ceil(steps / 6)),
                     plot::Axis::logarithmic("relative distance of the weights from exact training", -9, 0)};
  for (const Curve& curve : curves) {
    plot::Line& line = drawing.lines.emplace_back(plot::Line{.style = curve.style, .name = curve.name});
    for (const double drift : curve.drift)
      line.points.push_back({static_cast<double>(line.points.size() + 1), drift});
  }
  return drawing.svg();
}

void compare_orders(const std::map<std::string, std::string>& options) {
  using enum Emulated::Order;
  std::vector<Curve> curves{{"sequential", "good", {.order = sequential}},
                            {"pairwise", "bad", {.order = pairwise}},
                            {"8 lanes", "unsure", {.order = lanes, .ways = 8}},
                            {"split in 4", "other", {.order = split_k, .ways = 4}}};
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
  if (!(std::ofstream(out) << svg_of(curves, static_cast<double>(steps)) << std::flush))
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
