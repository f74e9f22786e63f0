#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include <halfulp/nn.hpp>
#include <halfulp/run.hpp>

#include "support/tensors.hpp"

namespace halfulp::test {
namespace {

using List = std::vector<double>;

Run ideal_run(Tape& tape, const Ideal& ideal = {}, const Execution& execution = {}) {
  const Network network = std::move(tape).seal();
  return network.forward(network.parameters(), {}, ideal, execution);
}

Value named_function(const std::string& name, const Value& x) {
  if (name == "erf") return erf(x);
  if (name == "tanh") return tanh(x);
  if (name == "softplus") return softplus(x);
  if (name == "silu") return silu(x);
  if (name == "gelu") return gelu(x);
  if (name == "gelu_tanh") return gelu_tanh(x);
  if (name == "softmax") return softmax(x);
  if (name == "log_softmax") return log_softmax(x);
  if (name == "cross_entropy") return cross_entropy(x, x.constant(Tensor::scalar(4, i64)));
  if (name == "layer_norm") return layer_norm(x, {}, {}, 0.125);
  if (name == "rms_norm") return rms_norm(x, {}, 0.125);
  if (name == "variance") return variance(x);
  const Value rows = reshape(x, {1, 3, 2});
  if (name == "attention") return reshape(attention(rows, rows, rows), {6});
  const Value turned = reshape(rope(reshape(x, {1, 6}), 5.0), {6});
  return turned * turned;
}

// In f64 a constant such as 1/sqrt(2) would show if a recipe held it rounded.
TEST(Ideal, RecipesAndTheirDerivativesAreMpmathsToTheLastBitOfF64) {
  std::ifstream table("tests/data/real_gradients.txt");
  int rows = 0;
  for (std::string line; std::getline(table, line); ++rows) {
    std::istringstream words(line);
    std::string name;
    words >> name;
    List right;
    for (std::string word; words >> word;) right.push_back(std::strtod(word.c_str(), nullptr));

    Tape tape;
    const Value x = tape.parameter("x", Tensor::of({6}, {0.75, -1.25, 2.5, 0.125, -0.5, 1.5}, f64));
    const Value y = sum(named_function(name, x) * x.constant(Tensor::of({6}, {1, -2, 3, 5, -7, 11}, f64)));
    const Value hessian = tape.hessian(y, x);
    const Network network = std::move(tape).seal();
    const halfulp::Run run =
        network.interpret({.roots = {y, hessian}, .numerics = Ideal{}}, network.parameters());
    const Tensor slopes = run.backward(y, {x}).of(x);
    List got{run.of(y).item()};
    for (int i = 0; i < 6; ++i) got.push_back(slopes.at(i));
    for (int i = 0; i < 6; ++i) got.push_back(run.of(hessian).at(7 * i));
    EXPECT_TRUE(same_bits(Tensor::of({13}, got, f64), Tensor::of({13}, right, f64))) << name;
  }
  EXPECT_EQ(rows, 14);
}

TEST(Ideal, OnlyResultsAreRounded) {
  Tape tape;
  const Value x = tape.parameter("x", Tensor::of({2}, {0x1p-100, 0x1p100}));
  const Value absorbed = (x + 1) - 1;
  const Value overflowed = sqrt(x * x);
  const Value narrowed = cast(cast(x + 1, f16), f32) - 1;
  const halfulp::Run run = ideal_run(tape);
  EXPECT_TRUE(same_bits(run.of(absorbed), run.of(x)));
  EXPECT_TRUE(same_bits(run.of(overflowed), run.of(x)));
  EXPECT_EQ(run.of(narrowed).values(), (List{0, inf}));
}

TEST(Ideal, PrecisionRisesAsFarAsCancellationNeedsAndNoFurtherThanTheCap) {
  for (const int cap : {4096, 256}) {
    Tape tape;
    const Value x = tape.parameter("x", Tensor::scalar(0x1p-400, f64));
    const Value y = (1 - cos(x)) / (x * x);
    const halfulp::Run run = ideal_run(tape, {cap});
    const std::optional<Enclosure> enclosure = run.enclosure(y);
    ASSERT_EQ(enclosure.has_value(), cap == 256);
    EXPECT_TRUE(same_bits(run.of(y), Tensor::scalar(enclosure ? nan : 0.5, f64)));
    if (enclosure) {
      EXPECT_LE(enclosure->lower.item(), 0.5);
      EXPECT_GE(enclosure->upper.item(), 0.5);
    }
  }
}

TEST(Ideal, AGradientThatIsZeroByCancellationIsPositiveZero) {
  for (const DType dtype : {f32, f64}) {
    Tape tape;
    const Value shift = tape.parameter("shift", Tensor::scalar(0.3, dtype));
    const Value loss =
        sum(softmax(shift.constant(uniform({5}, 1, dtype)) + shift) * shift.constant(uniform({5}, 2, dtype)));
    const Gradients gradients = ideal_run(tape).backward(loss);
    EXPECT_TRUE(same_bits(gradients.of(shift), Tensor::scalar(0, dtype)));
    EXPECT_FALSE(gradients.enclosure(shift));
  }
}

TEST(Ideal, AGradientAtAKinkThatCannotBeLocatedIsUncertified) {
  Tape tape;
  const Value x = tape.parameter("x", Tensor::of({2}, {2, 3}));
  const Value loss = sum(relu(exp(log(x)) - 2));
  const halfulp::Run run = ideal_run(tape, {512});
  EXPECT_EQ(run.of(loss).item(), 1);
  const Gradients gradients = run.backward(loss);
  const std::optional<Enclosure> enclosure = gradients.enclosure(x);
  ASSERT_TRUE(enclosure);
  EXPECT_EQ(enclosure->uncertified.values(), (List{1, 0}));
  EXPECT_LE(enclosure->lower.at(0), 0);
  EXPECT_GE(enclosure->upper.at(0), 1);
  EXPECT_TRUE(same_bits(gradients.of(x), Tensor::of({2}, {nan, 1})));
}

TEST(Ideal, TiesBetweenEqualPixelsAreDecided) {
  Tape tape;
  const Value x = tape.parameter("x", Tensor::of({1, 1, 4}, {4, 4, 1, 4}));
  const Value pooled = sum(max_pool(log(x), {.size = {2}, .stride = {2}}));
  const Value largest = max(log(x));
  const halfulp::Run run = ideal_run(tape);
  EXPECT_EQ(run.backward(pooled).of(x).values(), (List{0.25, 0, 0, 0.25}));
  EXPECT_TRUE(
      same_bits(run.backward(largest).of(x), Tensor::of({1, 1, 4}, {1.0 / 12, 1.0 / 12, 0, 1.0 / 12})));
}

TEST(Ideal, ThreadsChangeNoBitAndProgressReachesItsTotal) {
  std::vector<Tensor> results;
  for (const int threads : {1, 4}) {
    Tape tape;
    const Value w = tape.parameter("w", uniform({24, 24}, 1));
    const Value y = softmax(matmul(tanh(w), w));
    double share = 0;
    const auto progress = [&](std::int64_t done, std::int64_t total) {
      share = static_cast<double>(done) / total;
    };
    results.push_back(ideal_run(tape, {}, {.threads = threads, .progress = progress}).of(y));
    EXPECT_EQ(share, 1);
  }
  EXPECT_TRUE(same_bits(results[0], results[1]));
}

TEST(Ideal, ErrorsAndTheTrapNameTheNode) {
  const auto run = [](double x, double index) {
    Tape tape;
    const Value root = sqrt(tape.parameter("x", Tensor::of({1}, {x})));
    const Tape::Scope scope = tape.label("lookup");
    log(gather(root, root.constant(Tensor::scalar(index, i64))) - 2);
    ideal_run(tape, {}, {.trap = true});
  };
  EXPECT_TRUE(refuses<ValueError>([&] { run(5, 3); }, "lookup"));
  EXPECT_TRUE(refuses<TrapError>([&] { run(3, 0); }, "lookup"));
  EXPECT_NO_THROW(run(5, 0));
}

}  // namespace
}  // namespace halfulp::test
