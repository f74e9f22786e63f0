#include <algorithm>
#include <cfenv>
#include <cmath>
#include <csignal>

#include <halfulp/halfulp.hpp>

#include "spec/sums.hpp"
#include "support/folder.hpp"
#include "support/tensors.hpp"
#include "tensor/formats.hpp"

namespace halfulp::test {
namespace {

/// From make_reference.py.
Tensor reference(const std::string& name) { return load_tensors("tests/data/training.safetensors").at(name); }

Parameters parameters_of(const Tensor& initial) {
  Tape tape;
  tape.parameter("w", initial);
  return std::move(tape).seal().parameters();
}
Parameters holding(const Parameters& like, const Tensor& tensor) { return like.with_named({{"w", tensor}}); }
const Tensor& only(const Parameters& parameters) { return parameters.field()[0].tensor; }

TEST(Optimisers, FollowPyTorchInFloat64) {
  const std::map<std::string, Optimizer> optimizers{
      {"sgd", Sgd{.rate = 0.1, .weight_decay = 0.01}}, {"momentum", Sgd{.rate = 0.1, .momentum = 0.9}},
      {"nesterov", Sgd{0.1, 0.8, 0.1, true}},          {"adam", Adam{}},
      {"adam_decay", Adam{0.1, 0.8, 0.9, 1e-3, 0.2}},  {"adamw", AdamW{.rate = 0.1}}};
  const Tensor gradients = reference("gradients");
  for (const auto& [name, optimizer] : optimizers) {
    Training training(parameters_of(reference("initial")));
    for (int step = 0; step < 6; ++step) {
      training = training.step(optimizer, holding(training.parameters(), gradients.view({7}, {1}, 7 * step)));
    }
    const Tensor expected = reference(name);
    for (int i = 0; i < 7; ++i) {
      EXPECT_NEAR(only(training.parameters()).at(i), expected.at(i), 1e-15 * (1 + std::abs(expected.at(i))))
          << name;
    }
  }
}

TEST(Optimisers, RoundOnce) {
  // The product, rounded to f32 first, would make a tie, and the tie would give 1.
  const Parameters one = parameters_of(Tensor::scalar(1));
  const Training after = Training(one).step(Sgd{.rate = 0x1.0000004p-24}, holding(one, Tensor::scalar(-1)));
  EXPECT_EQ(only(after.parameters()).item(), 1 + 0x1p-23);
}

TEST(Optimisers, AdamKeepsTheSquareOfASmallHalfGradient) {
  Training training(parameters_of(Tensor::scalar(1, f16)));
  const Parameters gradients = holding(training.parameters(), Tensor::scalar(0x1p-14, f16));
  for (int step = 0; step < 3; ++step) training = training.step(Adam{.rate = 0.125, .eps = 0}, gradients);
  EXPECT_EQ(only(training.parameters()).item(), 0.625);
}

TEST(Optimisers, RefuseWhatHasNoMeaning) {
  const Parameters w = parameters_of(Tensor::scalar(1));
  const Training training(w);
  EXPECT_TRUE(refuses<ValueError>([&] { return training.step(Adam{.beta2 = 1}, w); }, "beta2"));
  EXPECT_TRUE(refuses<ValueError>([&] { return training.step(Sgd{.rate = nan}, w); }, "rate"));
  EXPECT_TRUE(refuses<NameError>([&] { return training.step(Sgd{}, parameters_of(Tensor::scalar(1))); }, ""));
  EXPECT_TRUE(
      refuses<UsageError>([&] { return training.step(Sgd{}, w).step(Adam{}, w); }, "another optimiser"));
}

Network classifier() {
  const Seed seed(7);
  Tape tape;
  const Value x = tape.input("x", {8, 1, 6, 6}, f32);
  const Value features =
      gelu(conv(x, tape.parameter("filter", seed.fork("filter").kaiming_uniform({3, 1, 3, 3}))));
  const Value kept =
      reshape(max_pool(features, {{2, 2}, {2, 2}}), {8, 12}) * tape.input("mask", {8, 12}, f32);
  const Value logits =
      linear(layer_norm(kept), tape.parameter("head", seed.fork("head").xavier_uniform({8, 12})));
  tape.output(cross_entropy(logits, tape.input("labels", {8}, i64)), "loss");
  return std::move(tape).seal();
}

Training trained(const Network& network, Training training, std::int64_t until,
                 const Execution& execution = {}) {
  while (training.steps() < until) {
    const Seed seed = Seed(7).fork(training.steps());
    GradientAccumulator gradients(training.parameters());
    for (int part = 0; part < 3; ++part) {
      const Feeds feeds{{network["x"], seed.fork(part).normal({8, 1, 6, 6})},
                        {network["mask"], seed.fork("mask").fork(part).dropout_mask({8, 12}, 0.25)},
                        {network["labels"], seed.fork("labels").permutation(8)}};
      gradients.add(network.forward(training.parameters(), feeds, Exact{}, execution)
                        .backward(network["loss"])
                        .parameters());
    }
    training = training.step(AdamW{.rate = 0.01}, gradients.mean(), execution);
  }
  return training;
}

// Pins the bits against change, across compilers, processors and build types.
constexpr const char* digest_after_ten_steps =
    "93fdb9a72477fef8a9c3216938e86ea67f986e41255c4af2028a34f9022fe718";

TEST(Training, HasOneDigestForEveryKernelThreadCountAndRoundingMode) {
  const Network network = classifier();
  const Training start(network.parameters());
  for (const Kernels kernels : available_kernels()) {
    for (const int threads : {1, 8}) {
      EXPECT_EQ(digest(trained(network, start, 10, {kernels, threads}).parameters()), digest_after_ten_steps);
    }
  }
  std::fesetround(FE_UPWARD);
  const Network again = classifier();
  const std::string upward = digest(trained(again, Training(again.parameters()), 10).parameters());
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(upward, digest_after_ten_steps);
}

TEST(TrainingDeathTest, KilledMidwayAndResumedEndsOnTheSameDigest) {
  // The process that is killed starts this test afresh, and finds the path in its environment.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  std::optional<Folder> folder;
  if (std::getenv("HALFULP_CHECKPOINT") == nullptr)
    setenv("HALFULP_CHECKPOINT", (folder.emplace() / "a").c_str(), 1);
  const std::string path = std::getenv("HALFULP_CHECKPOINT");
  const Network network = classifier();
  const auto die_after_six_steps = [&] {
    const Training saved = trained(network, Training(network.parameters()), 4);
    saved.save(path);
    trained(network, saved, 6);
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(die_after_six_steps(), ::testing::KilledBySignal(SIGKILL), "");
  unsetenv("HALFULP_CHECKPOINT");

  const Training resumed = Training::load(path, network);
  EXPECT_EQ(resumed.steps(), 4);
  EXPECT_EQ(digest(trained(network, resumed, 10).parameters()),
            digest(trained(network, Training(network.parameters()), 10).parameters()));
}

TEST(Training, RefusesAFileThatIsNotItsCheckpoint) {
  const Folder folder;
  const Network network = classifier();
  Training(parameters_of(Tensor::scalar(1))).save(folder / "other");
  EXPECT_TRUE(refuses<FileError>([&] { Training::load(folder / "other", network); }, "it lacks \"filter\""));
  save_tensors(folder / "weights", network.parameters().named());
  EXPECT_TRUE(refuses<FileError>([&] { Training::load(folder / "weights", network); }, "not a checkpoint"));
}

/// Any bits; or a few binades, which gives ties; or the opposite of an earlier term, which cancels.
double hard_term(std::mt19937_64& random, DType dtype, int style, const std::vector<double>& earlier) {
  const NumberFormat& format = format_of(dtype);
  if (!earlier.empty() && random() % 3 == 0) return -earlier[random() % earlier.size()];
  const double small = static_cast<double>(random() % 9) - 4;
  switch (style) {
    case 0: return decode_float(random() >> (64 - 8 * size_of(dtype)), dtype);
    case 1: return round_to(std::ldexp(small, -format.precision * static_cast<int>(random() % 3)), dtype);
    case 2: return std::ldexp(small, format.min_exponent - format.precision + 1);
    case 3: return round_to(format.largest * (small / 4), dtype);
    default: return round_to(std::array{-0.0, -0.0, -0.0, 0.0, inf, 1.0}[random() % 6], dtype);
  }
}

TEST(GradientAccumulator, GivesTheExactSumAndMeanInAnyGrouping) {
  constexpr int size = 1000;
  std::mt19937_64 random(1);
  for (const DType dtype : {f64, f32, f16, bf16, f8e4m3fn, f8e5m2}) {
    const Parameters like = parameters_of(Tensor::filled({dtype, {size}}, 0));
    GradientAccumulator odd(like), even(like);
    std::vector<std::vector<double>> terms(size);
    for (int count = 1; count <= 7; ++count) {
      std::vector<double> gradient(size), sums(size), means(size);
      for (int i = 0; i < size; ++i) {
        terms[i].push_back(gradient[i] = hard_term(random, dtype, i % 5, terms[i]));
        sums[i] = spec::sum(terms[i], dtype);
        means[i] = spec::mean(terms[i], dtype);
      }
      (count % 2 == 1 ? odd : even).add(holding(like, Tensor::of({size}, gradient, dtype)));
      GradientAccumulator all = even;
      all.merge(odd);
      EXPECT_EQ(all.count(), count);
      EXPECT_TRUE(same_bits(only(all.sum()), Tensor::of({size}, sums, dtype)));
      EXPECT_TRUE(same_bits(only(all.mean()), Tensor::of({size}, means, dtype)));
    }
    odd.clear();
    EXPECT_TRUE(same_bits(only(odd.sum()), only(like)));
    EXPECT_THROW(odd.mean(), UsageError);
  }
}

TEST(GradientAccumulator, HoldsTheMostTermsOfTheLargestValue) {
  const Parameters largest = parameters_of(Tensor::scalar(-format_of(f32).largest));
  GradientAccumulator all(largest);
  all.add(largest);
  for (int doublings = 0; doublings < 62; ++doublings) all.merge(all);
  EXPECT_TRUE(same_bits(only(all.mean()), only(largest)));
  EXPECT_EQ(only(all.sum()).item(), -inf);
  EXPECT_THROW(all.merge(all), LimitError);
  EXPECT_THROW(all.add(parameters_of(Tensor::scalar(1))), NameError);
}

TEST(Seed, DrawsNumPysPhiloxStream) {
  EXPECT_TRUE(same_bits(Seed(42).uniform({22}, 0, 1, f64), reference("philox_42")));
  EXPECT_TRUE(same_bits(Seed(42).normal({11}), reference("normal_42")));
}

TEST(Seed, EachDistributionHasItsMeanAndVariance) {
  const auto expect_moments = [](const Tensor& sample, double mean, double variance) {
    const auto count = static_cast<double>(sample.size());
    double sum = 0, squares = 0;
    for (const double value : sample.values()) {
      sum += value;
      squares += (value - mean) * (value - mean);
    }
    EXPECT_NEAR(sum / count, mean, 4 * std::sqrt(variance / count));
    EXPECT_NEAR(squares / count, variance, 4 * variance * std::sqrt(2 / count));
  };
  const Seed seed(1);
  expect_moments(seed.uniform({20000}, -1, 5), 2, 3);
  expect_moments(seed.normal({20000}, 3, 2), 3, 4);
  expect_moments(seed.kaiming_uniform({100, 20, 3, 3}), 0, 2.0 / 180);
  expect_moments(seed.xavier_uniform({100, 20, 3, 3}), 0, 2.0 / 1080);
  expect_moments(seed.dropout_mask({20000}, 0.25), 1, 1.0 / 3);
  EXPECT_TRUE(same_bits(seed.dropout_mask({9}, 1), Tensor::filled({f32, {9}}, 0)));
  EXPECT_TRUE(same_bits(seed.dropout_mask({9}, 0), Tensor::filled({f32, {9}}, 1)));
  EXPECT_EQ(seed.normal({0, 3}).shape(), (Shape{0, 3}));
}

TEST(Seed, ForksGiveEveryPermutationEquallyOften) {
  std::map<std::vector<std::int64_t>, int> counts;
  for (int i = 0; i < 3000; ++i) {
    ++counts[Seed(1).fork(i).permutation(3).integers()];
    ++counts[Seed(1).fork(std::to_string(i)).permutation(3).integers()];
  }
  std::vector<std::int64_t> order{0, 1, 2};
  do {
    EXPECT_NEAR(counts[order], 1000, 4 * std::sqrt(6000.0 / 6 * 5 / 6));
  } while (std::next_permutation(order.begin(), order.end()));
  EXPECT_EQ(counts.size(), 6U);
}

}  // namespace
}  // namespace halfulp::test
