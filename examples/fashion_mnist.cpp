// Trains a small CNN on Fashion-MNIST. The weights' digest is the same on every machine, and also if the
// program is killed and started again with the same --checkpoint.
#include "fashion_mnist.hpp"

namespace fashion {
namespace {

constexpr std::int64_t batch = 100;
constexpr std::int64_t width = 16;

double accuracy(const Network& network, const Parameters& parameters, const Dataset& data) {
  const Plan plan = network.plan({.roots = {network["correct"]}});
  const Tensor order = Seed(0).permutation(data.size());
  std::int64_t correct = 0;
  for (std::int64_t first = 0; first < data.size(); first += batch) {
    const Tensor hits = plan.run(parameters, data.batch(network, order, first)).of("correct");
    for (std::int64_t i = 0; i < std::min(batch, data.size() - first); ++i) correct += hits.integer_at(i);
  }
  return static_cast<double>(correct) / static_cast<double>(data.size());
}

void train(const std::map<std::string, std::string>& options) {
  const Dataset examples(options.at("--data"), "train");
  const Dataset test(options.at("--data"), "t10k");
  const Trainer trainer(examples, batch, width, Seed(count_from(options.at("--seed"))));
  const std::int64_t steps = count_from(options.at("--epochs")) * trainer.steps_per_epoch();

  const std::string& checkpoint = options.at("--checkpoint");
  const bool resumes = access(checkpoint.c_str(), F_OK) == 0;
  Training training =
      resumes ? Training::load(checkpoint, trainer.network) : Training(trainer.network.parameters());
  if (resumes) std::fprintf(stderr, "resuming after step %ld\n", training.steps());

  while (training.steps() < steps) {
    const double remaining = static_cast<double>(steps - training.steps()) / static_cast<double>(steps);
    const auto [next, loss] = trainer.step(training, 0.005 * remaining);
    training = next;
    show_progress(training.steps(), steps, loss);
    if (!checkpoint.empty() && (training.steps() % 10 == 0 || training.steps() == steps))
      training.save(checkpoint);
  }
  std::printf("test accuracy: %.2f%%\nweights: %s\n",
              100 * accuracy(trainer.network, training.parameters(), test),
              digest(training.parameters()).c_str());
}

}  // namespace
}  // namespace fashion

int main(int argc, char** argv) try {
  fashion::train(fashion::read_options(
      argc, argv,
      {{"--data", fashion::debian_folder}, {"--epochs", "2"}, {"--seed", "1"}, {"--checkpoint", ""}}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
  return 2;
}
