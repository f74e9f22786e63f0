#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <halfulp/network.hpp>

// Training as pure data: the same bits on every machine. docs/training.md gives the formulas.
namespace halfulp {

// The settings mean what they do in PyTorch.
struct Sgd {
  double rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};
struct Adam {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;  ///< added to the gradient
};
struct AdamW {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;  ///< shrinks the parameter
};
using Optimizer = std::variant<Sgd, Adam, AdamW>;

/// Parameters, with what an optimiser remembers. Immutable.
class Training {
 public:
  explicit Training(Parameters initial) : parameters_(std::move(initial)) {}

  const Parameters& parameters() const { return parameters_; }
  std::int64_t steps() const { return steps_; }

  /// Runs in f64, and rounds each parameter and moment once. The settings may change from step to step.
  [[nodiscard]] Training step(const Optimizer& optimizer, const Parameters& gradients,
                              const Execution& execution = {}) const;

  /// A checkpoint in safetensors, written whole or not at all.
  void save(const std::string& path) const;
  static Training load(const std::string& path, const Network& network);

 private:
  Parameters parameters_;
  NamedTensors moments_;
  std::int64_t steps_ = 0;
};

/// The SHA-256 of the names, types and bits.
std::string digest(const Parameters& parameters);

/// Sums gradients with no rounding at all, so the order and grouping of the terms cannot show. For one thread
/// at a time.
class GradientAccumulator {
 public:
  /// Empty, for gradients of these parameters.
  explicit GradientAccumulator(Parameters like);

  void add(const Parameters& gradients);
  /// Adds all the terms of `other`.
  void merge(const GradientAccumulator& other);
  void clear();

  std::int64_t count() const { return count_; }
  /// Each rounded once.
  Parameters sum() const;
  Parameters mean() const;

 private:
  Parameters divided(std::int64_t divisor) const;

  Parameters like_;
  std::vector<std::vector<std::uint64_t>> sums_;
  std::int64_t count_ = 0;
};

/// The name of a stream of random numbers. It has no state: the same call gives the same tensor, so fork it
/// for each use.
class Seed {
 public:
  explicit Seed(std::uint64_t seed) : key_{seed, 0} {}

  /// An independent stream, such as one for each parameter or step.
  Seed fork(std::uint64_t number) const;
  Seed fork(std::string_view name) const;

  Tensor uniform(const Shape& shape, double low = 0, double high = 1, DType dtype = f32) const;
  Tensor normal(const Shape& shape, double mean = 0, double deviation = 1, DType dtype = f32) const;
  /// For a weight of shape [out, in, taps...]: uniform with variance 2 / fan-in.
  Tensor kaiming_uniform(const Shape& shape, DType dtype = f32) const;
  /// The same with variance 2 / (fan-in + fan-out).
  Tensor xavier_uniform(const Shape& shape, DType dtype = f32) const;
  /// 0 with probability `dropped`, else 1 / (1 - dropped). Feed it as an input, and multiply by it.
  Tensor dropout_mask(const Shape& shape, double dropped, DType dtype = f32) const;
  /// 0, ..., count - 1 in random order, as i64.
  Tensor permutation(std::int64_t count) const;

 private:
  Seed child(std::uint64_t number, std::uint64_t kind) const;
  /// The first words of the stream as f64 multiples of 2^-53 in [0, 1).
  Tensor fractions(const Shape& shape) const;

  std::array<std::uint64_t, 2> key_;
};

}  // namespace halfulp
