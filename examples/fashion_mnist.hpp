#pragma once

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <halfulp/halfulp.hpp>

// The data, the network and the training step that two examples share.
namespace fashion {

using namespace halfulp;

inline constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";
inline constexpr std::int64_t side = 28;

/// `--name value` pairs, over their defaults.
inline std::map<std::string, std::string> read_options(int argc, char** argv,
                                                       std::map<std::string, std::string> options) {
  std::string usage = "the options, with their defaults:";
  for (const auto& [name, value] : options) usage.append(" ").append(name).append(" '").append(value) += '\'';
  for (int i = 1; i < argc; i += 2) {
    if (!options.contains(argv[i]) || i + 1 == argc) throw std::runtime_error(usage);
    options[argv[i]] = argv[i + 1];
  }
  return options;
}

inline std::int64_t count_from(const std::string& text) {
  if (text.empty() || text.size() > 9 || text.find_first_not_of("0123456789") != std::string::npos) {
    throw std::runtime_error("expected a whole number, but got '" + text + "'");
  }
  return std::stoll(text);
}

/// The bytes after the header of an IDX file, which may be compressed.
inline std::vector<unsigned char> read_idx(const std::string& path, int header_bytes) {
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file)
    throw std::runtime_error("cannot read " + path + "; install dataset-fashion-mnist, or give --data");
  std::vector<unsigned char> bytes;
  std::vector<unsigned char> piece(1 << 20);
  gzread(file.get(), piece.data(), header_bytes);
  for (int count = 0; (count = gzread(file.get(), piece.data(), piece.size())) > 0;) {
    bytes.insert(bytes.end(), piece.begin(), piece.begin() + count);
  }
  int error = Z_OK;
  gzerror(file.get(), &error);
  if (error != Z_OK || bytes.empty()) throw std::runtime_error(path + " is damaged; install it again");
  return bytes;
}

class Dataset {
 public:
  /// `part` is "train" or "t10k".
  Dataset(const std::string& folder, const std::string& part)
      : pixels_(read_idx(folder + "/" + part + "-images-idx3-ubyte.gz", 16)),
        labels_(read_idx(folder + "/" + part + "-labels-idx1-ubyte.gz", 8)) {
    if (std::ssize(pixels_) != size() * side * side)
      throw std::runtime_error("the images and labels do not match");
  }

  std::int64_t size() const { return std::ssize(labels_); }

  /// The network's batch of examples from `first` on in `order`. Past the end it starts over.
  Feeds batch(const Network& network, const Tensor& order, std::int64_t first) const {
    const std::int64_t count = network.graph().node(network.graph().named("labels")).type.shape[0];
    std::vector<unsigned char> pixels;
    std::vector<std::int64_t> labels;
    for (std::int64_t i = first; i < first + count; ++i) {
      const std::int64_t example = order.integer_at(i % size());
      pixels.insert(pixels.end(), pixels_.begin() + example * side * side,
                    pixels_.begin() + (example + 1) * side * side);
      labels.push_back(labels_[example]);
    }
    return {
        {network["pixels"], Tensor::copy_of({u8, {count, 1, side, side}}, std::as_bytes(std::span(pixels)))},
        {network["labels"], Tensor::of_integers({count}, labels)}};
  }

 private:
  std::vector<unsigned char> pixels_;
  std::vector<unsigned char> labels_;
};

/// Two convolutions, of which the first has `width` channels, and two linear layers.
inline Network make_network(std::int64_t batch, std::int64_t width, const Seed& seed) {
  Tape tape;
  const auto weight = [&](const std::string& layer, const Shape& shape) {
    return tape.parameter(layer + ".weight", seed.fork(layer).kaiming_uniform(shape));
  };
  const auto bias = [&](const std::string& layer, std::int64_t size) {
    return tape.parameter(layer + ".bias", Tensor::filled({f32, {size}}, 0));
  };
  const auto block = [&](const std::string& layer, const Value& x, std::int64_t channels) {
    const Value filter = weight(layer, {channels, x.extent(1), 3, 3});
    const Value response =
        conv(x, filter, bias(layer, channels), {.pad_before = {1, 1}, .pad_after = {1, 1}});
    return relu(max_pool(response, {.size = {2, 2}, .stride = {2, 2}}));
  };
  const auto dense = [&](const std::string& layer, const Value& x, std::int64_t size) {
    const Value matrix = weight(layer, {size, x.extent(1)});
    return linear(x, matrix, bias(layer, size));
  };

  const Value image = cast(tape.input("pixels", {batch, 1, side, side}, u8), f32) / 255;
  const Value features = reshape(block("conv2", block("conv1", image, width), 2 * width), {batch, -1});
  const Value logits = dense("head", relu(dense("hidden", features, 4 * width)), 10);
  const Value labels = tape.input("labels", {batch}, i64);
  tape.output(cross_entropy(logits, labels), "loss");
  tape.output(equal(argmax(logits, 1), labels), "correct");
  return std::move(tape).seal();
}

/// Each batch depends on the seed and the step alone, so a checkpoint needs to hold nothing about the data.
class Trainer {
 public:
  Trainer(const Dataset& data, std::int64_t batch, std::int64_t width, const Seed& seed)
      : network(make_network(batch, width, seed.fork("weights"))),
        data_(data),
        batch_(batch),
        seed_(seed.fork("order")) {
    for (const NodeId id : network.graph().parameters()) weights_.push_back(network.graph().symbol(id));
  }

  std::int64_t steps_per_epoch() const { return (data_.size() + batch_ - 1) / batch_; }

  struct Step {
    Training training;
    double loss;
  };
  Step step(const Training& training, double rate, const Numerics& numerics = Exact{}) const {
    const Tensor order = seed_.fork(training.steps() / steps_per_epoch()).permutation(data_.size());
    const Feeds feeds = data_.batch(network, order, training.steps() % steps_per_epoch() * batch_);
    const Symbol loss = network["loss"];
    const Plan plan =
        network.plan({.roots = {loss}, .backward = true, .numerics = numerics, .wrt = weights_});
    const Run run = plan.run(training.parameters(), feeds);
    return {training.step(AdamW{.rate = rate}, run.backward(loss, weights_).parameters()),
            run.of(loss).item()};
  }

  const Network network;

 private:
  const Dataset& data_;
  std::int64_t batch_;
  Seed seed_;
  Symbols weights_;
};

/// On a terminal only.
inline void show_progress(std::int64_t done, std::int64_t total, double loss) {
  if (isatty(STDERR_FILENO) == 0) return;
  const std::string bar(done * 40 / total, '#');
  std::fprintf(stderr, "\r[%-40s] %ld/%ld  loss %.3f%s", bar.c_str(), done, total, loss,
               done == total ? "\n" : "");
}

}  // namespace fashion
