// Large narrow products are judged by shorter ways, which must say what the long way does.
#include <algorithm>
#include <cmath>
#include <random>

#include "check/support.hpp"

namespace halfulp::test {
namespace {

constexpr std::int64_t rows = 128, depth = 256, columns = 288;

/// `y` is a product of the supplied `h` with a weight.
Network layer(DType dtype, const Tensor& x, bool has_bias = false) {
  return network_of([=](Builder& net) {
    const Value h = net.named("h", tanh(net.given("x", x)));
    const Value w = net.given("w", uniform({columns, depth}, 2, dtype));
    const std::optional<Value> bias =
        has_bias ? std::optional(net.given("b", uniform({columns}, 3, dtype))) : std::nullopt;
    net.output("z", -net.named("y", linear(h, w, bias)));
  });
}
Network layer(DType dtype, bool has_bias = false) {
  return layer(dtype, uniform({1, rows, depth}, 1, dtype), has_bias);
}

/// Sums in f32, rounded once.
NamedTensors honest(const Network& network) {
  NamedTensors dump = dump_of(network, loop_for(bf16), Dump::everything);
  dump.erase("z");
  return dump;
}

NamedTensors with(NamedTensors dump, const std::function<double(std::int64_t, double)>& change) {
  const Tensor y = dump.at("y");
  std::vector<double> values = y.values();
  for (std::int64_t i = 0; i < y.size(); ++i) values[i] = change(i, values[i]);
  dump.insert_or_assign("y", Tensor::of(y.shape(), values, y.dtype()));
  return dump;
}

Finding of_y(const Network& network, const NamedTensors& dump, const CheckOptions& options = {}) {
  CheckOptions quick = options;
  quick.diagnose = false;
  return *checked(network, dump, quick).find("y");
}

/// Storage in f32 is no narrower than the model's, but a profile that names one is not screened.
CheckOptions in_full() { return {.profile = Profile::from_json(R"({"storage": "f32"})")}; }

TEST(Screening, GivesTheFiguresOfTheEnsemble) {
  for (const auto& [dtype, has_bias] : {std::pair(bf16, false), std::pair(f16, true)}) {
    const Network network = layer(dtype, has_bias);
    const NamedTensors dump = honest(network);
    const Finding got = of_y(network, dump), expected = of_y(network, dump, in_full());
    ASSERT_EQ(got.verdict, Verdict::ok);
    ASSERT_EQ(expected.verdict, Verdict::ok);
    EXPECT_NE(got.eager_error, expected.eager_error) << "it was not screened";
    EXPECT_NEAR(got.eager_error, expected.eager_error, 0.02 * expected.eager_error);
    EXPECT_EQ(got.local_error, expected.local_error);
    EXPECT_EQ(got.total_error, expected.total_error);
    EXPECT_EQ(got.precision, "fused");
    EXPECT_GE(got.smallest_visible, expected.smallest_visible);
    EXPECT_LE(got.smallest_visible, 1.5 * expected.smallest_visible);
  }
}

TEST(Screening, TakesAProductInTiles) {
  const Network network = network_of([](Builder& net) {
    const Value h = net.named("h", tanh(net.given("x", uniform({1, 64, 512}, 1, bf16))));
    net.output("y", linear(h, net.given("w", uniform({1024, 512}, 2, bf16))));
  });
  const NamedTensors dump = honest(network);
  const Finding got = of_y(network, dump, {.largest_value = 1 << 17}), expected = of_y(network, dump);
  EXPECT_EQ(got.verdict, Verdict::ok);
  EXPECT_NEAR(got.eager_error, expected.eager_error, 1e-6 * expected.eager_error);
}

TEST(Screening, StatesAnErrorThatDoesNotPass) {
  const Network network = layer(bf16);
  const NamedTensors dump = honest(network);
  const double visible = of_y(network, dump).smallest_visible;
  std::mt19937 random(1);
  EXPECT_TRUE(is_fault(of_y(network, with(dump, [&](auto, double y) { return y * (1 + visible); })).verdict));
  EXPECT_TRUE(is_fault(
      of_y(network,
           with(dump, [&](auto, double y) { return y * (random() % 2 ? 1 + visible : 1 - visible); }))
          .verdict));
}

TEST(Screening, PassesNoElementOutsideItsWorstCase) {
  // Each sum has one term that matters, so an error of 4 ULP is too large, and yet far below 32 sigma.
  std::vector<double> x = uniform({1, rows, depth}, 1, bf16, -1e-3, 1e-3).values();
  for (std::int64_t row = 0; row < rows; ++row) x[row * depth + row] = 1 + 0.01 * static_cast<double>(row);
  const Network network = layer(bf16, Tensor::of({1, rows, depth}, x, bf16));
  const NamedTensors dump = honest(network);
  ASSERT_LE(of_y(network, dump).verdict, Verdict::ok);
  const std::vector<double> y = dump.at("y").values();
  const auto at = std::ranges::find_if(y, [](double a) { return a > 0.5; }) - y.begin();
  const Finding found = of_y(network, with(dump, [&](auto i, double a) { return i == at ? a + 0x1p-6 : a; }));
  EXPECT_EQ(found.verdict, Verdict::wrong);
  EXPECT_EQ(found.worst->index[2], at % columns);
}

TEST(Screening, LeavesNanAndExactBitsToTheFullJudgement) {
  const Network network = layer(bf16);
  EXPECT_EQ(of_y(network, dump_of(network, Exact{}, Dump::everything)).verdict, Verdict::exact);
  const NamedTensors dump =
      with(honest(network), [](auto i, double y) { return i == 777 ? std::nan("") : y; });
  EXPECT_EQ(of_y(network, dump).verdict, Verdict::wrong);
}

TEST(Screening, DoesNotDependOnTheThreads) {
  const Network network = layer(bf16);
  for (const NamedTensors& dump : {honest(network), dump_of(network, Fast{}, Dump::outputs)}) {
    EXPECT_EQ(checked(network, dump, {.execution = {.threads = 1}}).json(),
              checked(network, dump, {.execution = {.threads = 3}}).json());
  }
}

TEST(LargeProducts, HaveTheEnsembleOfSmallOnes) {
  // In tiles the products are small, and are taken in f64.
  const Network network = network_of([](Builder& net) {
    const Value a = tanh(net.given("a", uniform({rows, depth}, 1, bf16)));
    const Value b = tanh(net.given("b", uniform({depth, columns}, 2, bf16)));
    net.output("y", matmul_add(a, b, exp(net.given("c", uniform({rows, columns}, 3, bf16, 0, 3)))));
  });
  const NamedTensors dump = dump_of(network, Fast{}, Dump::outputs);
  const Finding got = of_y(network, dump), expected = of_y(network, dump, {.largest_value = 4096});
  EXPECT_EQ(got.verdict, Verdict::ok);
  EXPECT_NEAR(got.eager_error, expected.eager_error, 0.02 * expected.eager_error);
}

TEST(LargeProducts, StateAnErrorThatDoesNotPassNearUnderflow) {
  // The errors of `h` are too small for f32, and those of the product are not.
  const Network network = network_of([](Builder& net) {
    const Value h = net.given("x", uniform({rows, depth}, 1, bf16, -4e-37, 4e-37)) * 1.3;
    net.output("y", linear(h, net.given("w", uniform({columns, depth}, 2, bf16, -1e20, 1e20))));
  });
  const NamedTensors dump = dump_of(network, Fast{}, Dump::outputs);
  const Finding found = of_y(network, dump);
  ASSERT_EQ(found.verdict, Verdict::ok);
  std::mt19937 random(1);
  const auto noisy = [&](auto, double y) {
    return y * (1 + (random() % 2 ? 1 : -1) * found.smallest_visible);
  };
  EXPECT_GT(of_y(network, with(dump, noisy)).verdict, Verdict::ok);
}

TEST(Screening, LeavesErrorsWhoseSquaresUnderflowToTheFullJudgement) {
  const Network network = layer(bf16, uniform({1, rows, depth}, 1, bf16, -1e-25, 1e-25));
  const NamedTensors dump = honest(network);
  const Finding got = of_y(network, dump), expected = of_y(network, dump, in_full());
  EXPECT_EQ(got.verdict, Verdict::ok);
  EXPECT_NEAR(got.eager_error, expected.eager_error, 0.02 * expected.eager_error);
}

TEST(Probes, KeepAFaultOfLogicThatTheErrorFollows) {
  // One small term of each sum is left out. That is about as large as the rounding, so only its direction
  // shows.
  const auto model = [](double last) {
    std::vector<double> sizes(depth, 1);
    sizes.back() = 0.06;
    std::vector<double> kept(depth, 1);
    kept.back() = last;
    return network_of([=](Builder& net) {
      std::vector<double> x = uniform({4 * rows, depth}, 1, bf16).values();
      for (std::size_t i = 0; i < x.size(); ++i) x[i] *= sizes[i % depth] * kept[i % depth];
      const Value h = tanh(net.given("x", Tensor::of({4 * rows, depth}, x, bf16)));
      net.output("y", matmul(h, net.given("w", uniform({depth, columns}, 2, bf16))));
    });
  };
  const Finding found = of_y(model(1), dump_of(model(0), Exact{}, Dump::outputs));
  EXPECT_EQ(found.verdict, Verdict::wrong);
  EXPECT_NE(found.reason.find("direction"), std::string::npos) << found.reason;
}

}  // namespace
}  // namespace halfulp::test
