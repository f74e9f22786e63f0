#include <algorithm>
#include <cmath>

#include "check/support.hpp"

namespace halfulp::test {
namespace {

const CheckOptions of_loss{.grad = "loss"};
CheckOptions options_for(Dump what) { return what == Dump::gradients ? of_loss : CheckOptions(); }

TEST(Honest, ExactResultsAreCalledExact) {
  const Network network = network_of(transformer(f32));
  for (const Dump what : {Dump::outputs, Dump::everything, Dump::gradients}) {
    EXPECT_EQ(checked(network, dump_of(network, Exact{}, what), options_for(what)).verdict, Verdict::exact);
  }
}

TEST(Honest, NetworksPassInEveryDtype) {
  for (const DType dtype : {f64, f32, f16, bf16}) {
    for (const Build& build : {transformer(dtype), convnet(uniform({2, 2, 8, 8}, 7, dtype))}) {
      const Network network = network_of(build);
      for (const Dump what : {Dump::outputs, Dump::everything, Dump::gradients}) {
        EXPECT_TRUE(passes(checked(network, dump_of(network, loop_for(dtype), what), options_for(what))))
            << dtype;
      }
    }
  }
}

TEST(Honest, ProductsPassInAnyOrderOnAnyData) {
  constexpr std::int64_t depth = 2048;
  const auto row_of = [](const std::function<double(std::int64_t)>& term) {
    std::vector<double> values(4 * depth);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = term(static_cast<std::int64_t>(i) % depth);
    return Tensor::of({4, depth}, values);
  };
  const Tensor positive = uniform({depth, 8}, 1, f32, 0.5, 1),
               tenths = Tensor::filled({f32, {depth, 8}}, 0.1);
  const std::vector<std::pair<Tensor, Tensor>> factors{
      {uniform({4, depth}, 2), uniform({depth, 8}, 3)},
      {row_of([](auto) { return 0.7; }), tenths},
      {row_of([](auto k) { return k < depth / 2 ? 0.7 : -0.69; }), positive},
      {row_of([](auto k) { return k % 2 == 0 ? 0.7 : -0.69; }), positive},
      {row_of([](auto k) { return k == 0 ? 1e6 : 0.03; }), positive}};
  for (const auto& [a, b] : factors) {
    const Network network = network_of(a, b, product);
    for (const auto order : {Emulated::Order::sequential, Emulated::Order::pairwise, Emulated::Order::lanes,
                             Emulated::Order::split_k}) {
      const Report report = checked(network, dump_of(network, Emulated{.order = order}, Dump::outputs));
      EXPECT_TRUE(passes(report)) << a << static_cast<int>(order);
    }
  }
}

TEST(Honest, ConstantDataPassesThroughSumsAndEverySideOfAConvolution) {
  const Network network = network_of([](Builder& net) {
    const Value x = net.given("x", Tensor::filled({f32, {1, 96, 24, 12}}, 0.7));
    const Value w = net.given("w", Tensor::filled({f32, {48, 48, 3, 3}}, 0.1));
    const Value y = net.output("y", conv(x, w, {}, {.stride = {2, 1}, .pad_before = {1, 0}, .groups = 2}));
    net.output("prefixes", cumsum(reshape(x, {4, -1}), 1, true));
    net.output("loss", sum(y * 0.3));
  });
  EXPECT_TRUE(passes(checked(network, dump_of(network, loop_for(f32), Dump::gradients), of_loss)));
}

TEST(Honest, AFlatImagePasses) {
  const Network network = network_of(convnet(Tensor::filled({f32, {1, 2, 32, 32}}, 0.3)));
  EXPECT_TRUE(passes(checked(network, dump_of(network, loop_for(f32), Dump::gradients), of_loss)));
}

TEST(Honest, TheUsualCancellingFormulasPass) {
  const Tensor x = uniform({512}, 1, f32, -9, 9);
  const Network activation = network_of(x, gelu);
  const Tensor one_plus_erf = transformed(x, [](double wide) {
    const auto v = static_cast<float>(wide);
    return 0.5F * v * (1 + std::erf(v * 0.70710678F));
  });
  EXPECT_TRUE(passes(checked(activation, {{"y", one_plus_erf}})));

  const CheckOptions of_sum{.grad = "y", .cotangent = Tensor::scalar(1)};
  const Tensor from_tanh = transformed(x, [](double v) {
    const float y = std::tanh(static_cast<float>(v));
    return 1 - y * y;
  });
  EXPECT_TRUE(passes(
      checked(network_of(x, [](const Value& v) { return tanh(v); }), {{"grad/x", from_tanh}}, of_sum)));
  const Tensor from_sigmoid = transformed(x, [](double v) {
    const float y = 1 / (1 + std::exp(static_cast<float>(-2 * v)));
    return 2 * y * (1 - y);
  });
  EXPECT_TRUE(passes(checked(network_of(x, [](const Value& v) { return sigmoid(2.0 * v); }),
                             {{"grad/x", from_sigmoid}}, of_sum)));
}

TEST(Honest, SoftmaxGradientsOfConfidentRowsPassWhenFormedFromTheOutput) {
  const Tensor x = uniform({32, 8}, 1, f32, -15, 15), g = uniform({32, 8}, 2, f32, 99, 101);
  const auto rules = std::pair(
      [](const Value& v, const Value& seed) {
        return softmax(v) * (seed - sum(seed * softmax(v), -1, true));
      },
      [](const Value& v, const Value& seed) { return seed - exp(log_softmax(v)) * sum(seed, -1, true); });
  const auto judge = [&](const auto& forward, const auto& rule, const Tensor& seed) {
    const Tensor got = dump_of(network_of(x, seed, rule), loop_for(f32), Dump::outputs).at("y");
    return checked(network_of(x, forward), {{"grad/x", got}}, {.grad = "y", .cotangent = seed});
  };
  EXPECT_TRUE(passes(judge([](const Value& v) { return softmax(v); }, rules.first, g)));
  const Network top = network_of(x, [](const Value& v) { return cast(equal(v, max(v, -1, true)), f32); });
  EXPECT_TRUE(passes(judge([](const Value& v) { return log_softmax(v); }, rules.second,
                           dump_of(top, Exact{}, Dump::outputs).at("y"))));
}

TEST(Honest, AProductThatWasWrittenOutAndAlsoFusedPasses) {
  const Tensor a = uniform({256}, 1, f32, 1, 2);
  const Network network = network_of([&](Builder& net) {
    net.output("y", net.named("square", net.given("a", a) * net.given("b", a)) - 2.0);
  });
  NamedTensors dump = dump_of(network, Exact{}, Dump::everything);
  dump.at("y") = transformed(a, [](double v) { return v * v - 2; });
  EXPECT_EQ(checked(network, dump).verdict, Verdict::ok);
}

TEST(Honest, AFloat64DumpOfAFloat32ModelPasses) {
  const Network network = network_of(transformer(f32));
  const Network wide = network_of(transformer(f64));
  NamedTensors weights;
  for (const auto& [name, tensor] : network.parameters().named()) {
    weights.emplace(name, Tensor::of(tensor.shape(), tensor.values(), f64));
  }
  const halfulp::Run run = wide.forward(wide.parameters().with_named(weights));
  EXPECT_EQ(checked(network, {{"logits", run.of("logits")}, {"0.q", run.of("0.q")}}).verdict, Verdict::ok);
}

/// The sum of 1 and many terms too small to change it, less 1 and half of them: the true sum is positive, and
/// a plain loop's is negative.
Value barely_positive(Builder& net) {
  std::vector<double> terms(16, 0x1p-25);
  terms.front() = 1;
  terms.back() = -1 - 0x1p-23;
  return sum(net.given("terms", Tensor::of({16}, terms)));
}

Build with_fragile_relu() {
  return [](Builder& net) {
    const Value hidden =
        concat({reshape(barely_positive(net), {1}), net.given("rest", uniform({15}, 1, f32, 0.1, 1))}, 0);
    const Value deep = tanh(matmul(relu(hidden), net.given("w", uniform({16, 16}, 2))));
    net.output("loss", sum(matmul(deep, net.given("v", uniform({16, 4}, 3)))));
  };
}

TEST(Branches, AReluThatRoundingFlipsPassesAndHidesNoFault) {
  const Network network = network_of(with_fragile_relu());
  NamedTensors dump = dump_of(network, loop_for(f32), Dump::gradients);
  ASSERT_EQ(dump.at("grad/terms").at(0), 0);
  ASSERT_NE(dump_of(network, Exact{}, Dump::gradients).at("grad/terms").at(0), 0);
  EXPECT_TRUE(passes(checked(network, dump, of_loss)));

  dump.at("grad/rest") = transformed(dump.at("grad/rest"), [](double g) { return g * (1 + 2e-4); });
  EXPECT_TRUE(blames(checked(network, dump, of_loss), "grad/rest"));
}

TEST(Branches, OnlyAFragileComparisonMayGoEitherWay) {
  const Network network = network_of([](Builder& net) {
    const Value total = barely_positive(net);
    net.output("fragile", total > 0.0);
    net.output("firm", total > 0.001);
  });
  const auto flag = [](double value) { return Tensor::scalar(value, boolean); };
  EXPECT_EQ(checked(network, {{"fragile", flag(0)}, {"firm", flag(0)}}).verdict, Verdict::ok);
  EXPECT_TRUE(blames(checked(network, {{"fragile", flag(0)}, {"firm", flag(1)}}), "firm"));
}

TEST(Kinks, AnySubgradientPassesAndNothingElse) {
  struct Case {
    std::function<Value(const Value&)> function;
    double low, high;  // the slopes on either side of zero
  };
  for (const Case& kink : {Case{relu, 0, 1}, Case{[](const Value& v) { return abs(v); }, -1, 1},
                           Case{[](const Value& v) { return leaky_relu(v, 0.25); }, 0.25, 1},
                           Case{[](const Value& v) { return clip(v, 0.0, 5.0); }, 0, 1}}) {
    for (const std::int64_t zeros : {3, 200}) {
      std::vector<double> x(zeros, 0.0);
      x.insert(x.end(), {-1, 2});
      const Network network = network_of(Tensor::of({zeros + 2}, x), kink.function);
      const auto judge = [&](double from, double to) {
        std::vector<double> slopes = uniform({zeros}, 1, f32, from, to).values();
        slopes.insert(slopes.end(), {kink.low, kink.high});
        return checked(network, {{"grad/x", Tensor::of({zeros + 2}, slopes)}},
                       {.grad = "y", .cotangent = Tensor::scalar(1)});
      };
      EXPECT_TRUE(passes(judge(kink.low, kink.high))) << kink.low << " " << zeros;
      EXPECT_TRUE(passes(judge(kink.high, kink.high))) << kink.low << " " << zeros;
      EXPECT_TRUE(blames(judge(kink.high + 1, kink.high + 1), "grad/x")) << kink.low << " " << zeros;
      EXPECT_TRUE(blames(judge(kink.low - 1.5, kink.low - 1.5), "grad/x")) << kink.low << " " << zeros;
    }
  }
}

TEST(Kinks, AnotherConventionPassesDeepInANetwork) {
  const Build build = [](Builder& net) {
    const Value x = net.given("x", transformed(uniform({8, 16}, 1), [](double v) { return std::round(v); }));
    const Value hidden = leaky_relu(x * net.given("gain", uniform({16}, 2)) +
                                    net.given("bias", Tensor::filled({f32, {16}}, 0)));
    net.output("loss", sum(tanh(matmul(hidden, net.given("w", uniform({16, 4}, 3))))));
  };
  const NamedTensors dump = dump_of(network_of(build, {}, {Kinks::jax}), loop_for(f32), Dump::gradients);
  const Report report = checked(network_of(build), dump, of_loss);
  EXPECT_TRUE(passes(report));
  EXPECT_NE(report.find("grad/bias")->reason.find("no derivative exists"), std::string::npos);
}

TEST(Kinks, ATiedMaximumMayGiveAllToOneWinner) {
  const Tensor x = Tensor::of({1, 1, 4}, {3, 1, 3, 3});
  const auto judge = [&](const auto& function, const std::vector<double>& gradient) {
    return checked(network_of(x, function), {{"grad/x", Tensor::of(x.shape(), gradient)}}, {.grad = "y"});
  };
  const auto reduced = [](const Value& v) { return max(v); };
  const auto pooled = [](const Value& v) { return max_pool(v, {.size = {4}}); };
  EXPECT_TRUE(passes(judge(reduced, {1, 0, 0, 0})));
  EXPECT_TRUE(passes(judge(pooled, {0, 0, 0, 1})));
  EXPECT_TRUE(passes(judge(pooled, {0.5, 0, 0.25, 0.25})));
  EXPECT_TRUE(blames(judge(reduced, {0, 1, 0, 0}), "grad/x"));
  EXPECT_TRUE(blames(judge(reduced, {1, 0, 1, 1}), "grad/x"));
  EXPECT_TRUE(blames(judge(pooled, {0.25, 0.25, 0.25, 0.25}), "grad/x"));
}

}  // namespace
}  // namespace halfulp::test
