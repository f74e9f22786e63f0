#include <cfenv>

#include <halfulp/limits.hpp>

#include "support/networks.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

/// loss = sum((x * w)^2), beside a value that it does not need.
struct Small {
  Tape tape;
  Value w = tape.parameter("w", row({1, 2}));
  Value x = tape.input("x", row({3, 4}));
  Value hidden = x * w;
  Value loss = sum(hidden * hidden);
  Value aside = exp(x);
  Network network = [this] {
    tape.name(hidden, "hidden");
    return std::move(tape).seal();
  }();
  Parameters parameters = network.parameters();
};

TEST(Tape, AFailedCallLeavesItAsItWas) {
  Tape tape;
  const Value a = tape.input("a", {32, 784}, f32);
  const Value b = tape.input("b", {10, 768}, f32);
  const Value flags = tape.input("flags", {784}, boolean);
  const auto scope = tape.label("/fc1/MatMul");
  EXPECT_TRUE(
      refuses<ShapeError>([&] { linear(a, b); },
                          "matmul: [32, 784] x [10, 768]: the inner extents differ (node \"/fc1/MatMul\")"));
  EXPECT_TRUE(refuses<DTypeError>([&] { a + flags; }, "cast one of them"));
  EXPECT_TRUE(refuses<ShapeError>([&] { attention(a, a, a, {.mask = flags}); }, "does not broadcast"));
  EXPECT_TRUE(refuses<NameError>([&] { tape.input("a", {}, f32); }, "already"));
  EXPECT_EQ(tape.graph().size(), 3);
  EXPECT_EQ(relu(a).shape(), a.shape());
}

TEST(Tape, RefusesValuesOfAnotherOrASealedTape) {
  Small small;
  Tape other;
  const Value y = other.input("y", {3, 1}, f32);
  EXPECT_TRUE(refuses<NameError>([&] { y + small.x; }, "different tapes"));
  EXPECT_TRUE(refuses<UsageError>([&] { exp(small.x); }, "sealed"));
  EXPECT_TRUE(refuses<UsageError>([&] { small.tape.input("z", {}, f32); }, "sealed"));
  EXPECT_EQ(other.graph().size(), 1);
}

TEST(Tape, RefusesNodesPastTheLimit) {
  Tape tape;
  const Value x = exp(tape.input("x", {}, f32));
  set_limits({.nodes = 2});
  EXPECT_TRUE(refuses<LimitError>([&] { exp(x); }, "limit of 2 nodes"));
  set_limits({});
}

TEST(Run, FeedsOverlayDefaultsForOneRun) {
  const Small small;
  EXPECT_EQ(small.network.forward(small.parameters, {{small.x, row({1, 1})}}).of(small.loss).item(), 5);
  EXPECT_EQ(small.network.forward(small.parameters).of(small.loss).item(), 73);
}

TEST(Run, RefusesFeedsThatDoNotFit) {
  const Small small, other;
  const auto feed = [&](const Feeds& feeds) {
    return [&small, feeds] { small.network.forward(small.parameters, feeds); };
  };
  EXPECT_TRUE(refuses<UsageError>(feed({{small.w, row({1, 1})}}), "not an input"));
  EXPECT_TRUE(refuses<ShapeError>(feed({{small.x, row({1})}}), "\"x\" was recorded as f32[2]"));
  EXPECT_TRUE(refuses<DTypeError>(feed({{small.x, row({1, 1}, f64)}}), "given as f64[2]"));
  EXPECT_TRUE(refuses<UsageError>(feed({{small.x, row({1, 1})}, {small.x, row({1, 1})}}), "twice"));
  EXPECT_TRUE(refuses<NameError>(feed({{other.x, row({1, 1})}}), "another network"));
}

TEST(Run, NeedsOnlyTheInputsOfItsSlice) {
  Tape tape;
  const Value a = exp(tape.input("a", row({0})));
  tape.input("b", {2}, i64);
  const Network network = std::move(tape).seal();
  EXPECT_EQ(network.interpret({{a}}, network.parameters()).of(a).item(), 1);
  EXPECT_TRUE(refuses<NameError>([&] { network.forward(network.parameters()); }, "\"b\" (i64[2])"));
}

TEST(Run, EachProvenanceKeepsWhatItPromises) {
  const Small small;
  const halfulp::Run complete = small.network.forward(small.parameters);
  const halfulp::Run sliced = small.network.interpret({{small.loss}}, small.parameters);
  const halfulp::Run observed = small.network.plan({{small.loss}, {small.aside}}).run(small.parameters);
  const halfulp::Run training =
      small.network.plan({.roots = {small.loss}, .backward = true}).run(small.parameters);
  EXPECT_EQ(complete.provenance(), Provenance::complete);
  EXPECT_EQ(sliced.provenance(), Provenance::sliced);
  EXPECT_EQ(observed.provenance(), Provenance::observed);
  EXPECT_EQ(training.provenance(), Provenance::training);
  EXPECT_EQ(complete.field().size(), 6);
  EXPECT_EQ(sliced.field().size(), 5);
  EXPECT_EQ(observed.field().size(), 2);
  EXPECT_EQ(training.field().size(), 1);

  EXPECT_TRUE(refuses<UsageError>([&] { sliced.of(small.aside); }, "not kept by this sliced run"));
  EXPECT_TRUE(refuses<UsageError>(
      [&] { observed.of("hidden"); },
      "\"hidden\" was not kept by this observed run; add it to the entry's observed values"));
  EXPECT_TRUE(refuses<UsageError>([&] { training.of("hidden"); }, "not kept by this training run"));
  EXPECT_TRUE(refuses<UsageError>([&] { observed.backward(small.loss); }, "set `backward`"));
  for (const halfulp::Run& run : {complete, sliced, training}) {
    EXPECT_TRUE(same_bits(run.backward(small.loss).of(small.w), row({18, 64})));
  }
}

TEST(Run, OutlivesItsNetworkAndItsFeeds) {
  const auto [run, loss] = [] {
    const Small small;
    const Plan plan = small.network.plan({.roots = {small.loss}, .backward = true});
    return std::pair(plan.run(small.parameters, {{small.x, row({1, 3})}}), small.loss.symbol());
  }();
  EXPECT_EQ(run.of(loss).item(), 37);
  EXPECT_TRUE(same_bits(run.backward(loss).of("w"), row({2, 36})));
}

TEST(Run, ErrorsNameTheNode) {
  Tape tape;
  const Value table = tape.constant(row({1, 2}));
  {
    const auto scope = tape.label("/lookup");
    gather(table, tape.constant(Tensor::of_integers({1}, {2})));
  }
  EXPECT_TRUE(refuses<ValueError>([&] { run_of(tape); }, "(node \"/lookup\")"));
}

TEST(Run, TheTrapStopsAtTheFirstNodeThatMakesANanOrAnInfinity) {
  Tape tape;
  const Value x = tape.input("x", row({inf, 1, 4}));
  const Value inherits = x - 1.0;
  const Value pole = log(inherits);
  tape.name(pole, "pole");
  const Value root = sum(sqrt(slice(inherits, 0, 1, 3)));
  const Network network = std::move(tape).seal();
  const auto trapped = [&](Symbol value) {
    return network.interpret({{value}}, network.parameters(), {}, {.trap = true});
  };
  EXPECT_TRUE(refuses<TrapError>([&] { trapped(pole); }, "log made -inf at [1] (node \"pole\")"));
  EXPECT_TRUE(refuses<TrapError>([&] { trapped(root).backward(root); }, "gradient of sqrt"));
}

TEST(Run, IgnoresTheHostsRoundingModeAndLeavesItAsFound) {
  const Tensor x = uniform({40, 300}, 1);
  const Function f = [](const Value& v) { return gelu(softmax(matmul(v, v, {.b = true}) * 0.1)); };
  const Tensor expected = gradient_of(f, x);
  std::fesetround(FE_UPWARD);
  const Tensor got = gradient_of(f, x);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(same_bits(got, expected));
}

TEST(Network, AReopeningLeavesEarlierRunsAndSymbolsAsTheyWere) {
  const Small small;
  const halfulp::Run earlier = small.network.forward(small.parameters);
  Tape first = small.network.reopen(), second = small.network.reopen();
  const Value doubled = first.value(small.loss) * first.parameter("gain", Tensor::scalar(2));
  const Value shifted = second.value(small.loss) + second.parameter("shift", Tensor::scalar(1));
  const Network one = std::move(first).seal(), two = std::move(second).seal();

  const Parameters trained = small.parameters.with({{small.w, row({0, 1})}});
  EXPECT_EQ(one.forward(trained.carried(one)).of(doubled).item(), 32);
  EXPECT_EQ(two.forward(two.parameters()).of(small.loss).item(), 73);
  EXPECT_EQ(earlier.field().size(), 6);
  EXPECT_TRUE(refuses<NameError>([&] { earlier.of(doubled); }, "recorded after"));
  EXPECT_TRUE(refuses<NameError>([&] { one.plan({{shifted}}); }, "another network"));
  EXPECT_TRUE(refuses<UsageError>([&] { one.forward(trained); }, "do not cover \"gain\""));
  EXPECT_TRUE(refuses<NameError>([&] { one.forward(two.parameters()); }, "another network"));
  EXPECT_TRUE(refuses<NameError>([&] { small.network.forward(Small().parameters); }, "another network"));
}

TEST(Parameters, AStepGivesNewOnes) {
  const Small small;
  const Parameters gradients = small.network.forward(small.parameters).backward(small.loss).parameters();
  EXPECT_TRUE(same_bits(small.parameters.step(gradients, 0.5).of(small.w), row({-8, -30})));
  EXPECT_TRUE(same_bits(small.parameters.of(small.w), row({1, 2})));
  EXPECT_TRUE(refuses<NameError>([&] { small.parameters.of(small.x); }, "no parameter"));
  EXPECT_TRUE(refuses<ShapeError>([&] { small.parameters.with({{small.w, row({1})}}); }, "f32[2]"));
}

TEST(Plan, HoldsOnlyLiveValuesAndWhatTheRulesRead) {
  constexpr std::int64_t bytes = 1 << 16;
  Tape tape;
  const Value x = tape.parameter("x", uniform({bytes / 4}, 1));
  Value y = x;
  for (int i = 0; i < 20; ++i) y = -(y + 1.0);
  const Value loss = sum(exp(y));
  const Network network = std::move(tape).seal();
  const auto values_in = [](std::int64_t held) { return (held + bytes / 2) / bytes; };

  const std::int64_t before = storage_use().live_bytes;
  reset_storage_peak();
  const Plan plan = network.plan({.roots = {loss}, .backward = true, .wrt = {x}});
  const halfulp::Run run = plan.run(network.parameters());
  EXPECT_EQ(values_in(plan.peak_bytes()), 2);
  EXPECT_EQ(values_in(storage_use().peak_bytes - before), 2);
  EXPECT_EQ(values_in(storage_use().live_bytes - before), 1);  // the operand of exp
  EXPECT_TRUE(
      same_bits(run.backward(loss).of(x), network.forward(network.parameters()).backward(loss).of(x)));
  EXPECT_TRUE(refuses<UsageError>([&] { run.backward(loss, {y}); }, "add it to the entry's wrt"));
}

}  // namespace
}  // namespace halfulp::test
