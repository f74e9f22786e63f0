#include <cmath>

#include "support/networks.hpp"

namespace halfulp::test {
namespace {

TEST(Backward, NeedsAFloatTargetOfRankZeroOrASeed) {
  Tape tape;
  const Value x = tape.parameter("x", row({1, 2}));
  const Value y = x * x;
  const Value place = argmax(x, 0);
  const halfulp::Run run = run_of(tape);
  EXPECT_TRUE(refuses<ShapeError>([&] { run.backward(y); }, "give vjp a seed"));
  EXPECT_TRUE(refuses<DTypeError>([&] { run.backward(place); }, "only floating-point"));
  EXPECT_TRUE(refuses<ShapeError>([&] { run.vjp(y, row({1})); }, "f32[2]"));
  EXPECT_TRUE(same_bits(run.vjp(y, row({3, -5})).of(x), row({6, -20})));
}

TEST(Backward, ASingularExpressionElsewhereChangesNoGradient) {
  const Tensor x = row({1, 2});
  const auto singular = [](const Value& v) { return (v - v) / (v - v); };
  const auto gradient = [&](const Function& f) { return same_bits(gradient_of(f, x), row({2, 4})); };
  EXPECT_TRUE(gradient([&](const Value& v) { return singular(v), v * v; }));
  EXPECT_TRUE(gradient([&](const Value& v) { return broadcast_like(v * v, singular(v)); }));
  EXPECT_TRUE(gradient([&](const Value& v) { return gather(v * v, argsort(singular(v))); }));
  EXPECT_TRUE(gradient([&](const Value& v) { return where(isnan(singular(v)), v * v, 0.0); }));
  EXPECT_TRUE(gradient([&](const Value& v) { return v * v + stop_gradient(singular(v)); }));
  EXPECT_TRUE(gradient([&](const Value& v) { return v * v + floor(singular(v)); }));
}

TEST(Backward, NoGradScopesPassNothing) {
  Tape tape;
  const Value x = tape.parameter("x", Tensor::scalar(3));
  const Value frozen = [&] {
    const auto scope = tape.no_grad();
    return x * x;
  }();
  const Value y = frozen * x;
  EXPECT_EQ(run_of(tape).backward(y).of(x).item(), 9);
}

TEST(Backward, FanInIsOneSumRoundedOnce) {
  const Function f = [](const Value& x) { return concat({x * 0x1p30, x, x * -0x1p30, x * 0x1p-3}, 0); };
  EXPECT_EQ(gradient_of(f, row({1})).item(), 1.125);
}

TEST(Backward, ALoneCotangentKeepsItsSignAndUnselectedOnesArePositiveZero) {
  const Function f = [](const Value& x) { return slice(x, 0, 0, 1) * -0.0; };
  EXPECT_TRUE(same_bits(gradient_of(f, row({1, 1})), row({-0.0, 0.0})));
}

TEST(Backward, GivesEveryValueAGradientOrOnlyThoseAskedFor) {
  Tape tape;
  const Value w = tape.parameter("w", row({1, 2}));
  const Value unused = tape.parameter("unused", uniform({2, 3}, 1));
  const Value hidden = w * 3.0;
  const Value loss = sum(hidden * hidden);
  const halfulp::Run run = run_of(tape);
  const Gradients all = run.backward(loss);
  EXPECT_TRUE(same_bits(all.of(hidden), row({6, 12})));
  EXPECT_TRUE(same_bits(all.parameters().of(unused), Tensor::filled(unused.type(), 0)));
  const Gradients some = run.backward(loss, {w});
  EXPECT_TRUE(same_bits(some.of(w), row({18, 36})));
  EXPECT_EQ(some.field().size(), 1);
  EXPECT_TRUE(refuses<UsageError>([&] { some.of(hidden); }, "add it to the wrt"));
}

TEST(Differentiate, RecordedGradientsHaveTheBitsOfTheScan) {
  Tape tape;
  const Value w = tape.parameter("w", uniform({7, 3}, 1));
  const Value unnamed = tape.parameter("unnamed", row({1, 2, 3}));
  const Value x = tape.input("x", uniform({5, 7}, 2));
  const Value loss = mean(softplus(matmul(x, w) + unnamed));
  const Adjoints adjoints = tape.differentiate(loss, {w});
  const Adjoints by_input = tape.differentiate(loss, {x});
  const halfulp::Run run = run_of(tape);
  EXPECT_TRUE(same_bits(run.recorded_gradients(adjoints).of(w), run.backward(loss).of(w)));
  EXPECT_TRUE(same_bits(run.recorded_gradients(adjoints).of(unnamed), row({0, 0, 0})));
  EXPECT_TRUE(same_bits(run.of(by_input.of(x)), run.backward(loss).of(x)));
  EXPECT_TRUE(refuses<UsageError>([&] { run.recorded_gradients(by_input); }, "\"x\" is no parameter"));
}

TEST(Differentiate, GivesForwardAndSecondDerivatives) {
  // y = (a^2 b, b^3) at a = 2, b = 3.
  Tape tape;
  const Value x = tape.parameter("x", row({2, 3}));
  const Value y = x * x * gather(x, tape.constant(Tensor::of_integers({}, {1})));
  const Value direction = tape.constant(row({1, -1}));
  const Value jacobian = tape.jacobian(y, x);
  const Value change = tape.jvp({y}, {x}, {direction})[0];
  const Value hessian = tape.hessian(sum(y), x);
  const Value curved = tape.hvp(sum(y), {x}, {direction}).of(x);
  const halfulp::Run run = run_of(tape);
  EXPECT_TRUE(same_bits(run.of(jacobian), Tensor::of({2, 2}, {12, 4, 0, 27})));
  EXPECT_TRUE(same_bits(run.of(change), row({8, -27})));
  EXPECT_TRUE(same_bits(run.of(hessian), Tensor::of({2, 2}, {6, 4, 4, 18})));
  EXPECT_TRUE(same_bits(run.of(curved), row({2, -14})));
}

TEST(Conventions, KinksFollowTheChosenFramework) {
  const auto both = [](const Function& f, const Tensor& x, const Tensor& pytorch, const Tensor& jax) {
    EXPECT_TRUE(same_bits(gradient_of(f, x), pytorch));
    EXPECT_TRUE(same_bits(gradient_of(f, x, {Kinks::jax}), jax));
  };
  const Tensor zero = row({0});
  both(relu, zero, zero, zero);
  both([](const Value& x) { return abs(x); }, zero, zero, row({1}));
  both([](const Value& x) { return leaky_relu(x, 0.25); }, zero, row({0.25}), row({1}));
  both([](const Value& x) { return maximum(x, 0.0); }, zero, row({0.5}), row({0.5}));
  both([](const Value& x) { return max(x); }, row({2, 1, 2}), row({0.5, 0, 0.5}), row({0.5, 0, 0.5}));
  both([](const Value& x) { return max_pool(reshape(x, {1, 1, 2}), {{2}}); }, row({2, 2}), row({1, 0}),
       row({1, 0}));
  both([](const Value& x) { return clip(x, -2.0, 3.0); }, row({-2, 3}), row({1, 1}), row({0.5, 0.5}));
  both([](const Value& x) { return pow(x, 0.0); }, zero, zero, row({nan}));
  both([](const Value& x) { return norm(x); }, zero, zero, row({nan}));
}

TEST(Conventions, AZeroCotangentAnnihilatesOnlyOnRequest) {
  const Conventions annihilating{.zero_annihilates = true};
  const Function root = [](const Value& x) { return where(x > 0.0, sqrt(x), 3.0 * x); };
  EXPECT_TRUE(same_bits(gradient_of(root, row({-9, 16})), row({nan, 0.125})));
  EXPECT_TRUE(same_bits(gradient_of(root, row({-9, 16}), annihilating), row({3, 0.125})));

  // Through a product, and through a composite with a closed-form rule.
  const Function product = [](const Value& w) {
    return slice(matmul(w.constant(Tensor::of({2, 1}, {2, inf})), w), 0, 0, 1);
  };
  EXPECT_TRUE(same_bits(gradient_of(product, row({1})), row({nan})));
  EXPECT_TRUE(same_bits(gradient_of(product, row({1}), annihilating), row({2})));
  const Function rows = [](const Value& x) { return slice(slice(softmax(x), 0, 0, 1), 1, 0, 1); };
  EXPECT_TRUE(same_bits(gradient_of(rows, Tensor::of({2, 2}, {0, 0, -inf, -inf}), annihilating),
                        Tensor::of({2, 2}, {0.25, -0.25, 0, 0})));
}

TEST(Backward, AChainOfAMillionNodesNeedsNoRecursion) {
  Tape tape;
  const Value x = tape.parameter("x", Tensor::scalar(1, f64));
  Value y = x;
  for (int i = 0; i < 500'000; ++i) y = -(y - x);
  const Value tripled = y * 3.0;
  const Adjoints adjoints = tape.differentiate(tripled, {x});
  const Network network = std::move(tape).seal();
  // Two steps give back y, so there is an even number of reflections.
  const halfulp::Run run =
      network.plan({.roots = {tripled, adjoints.of(x)}, .backward = true}).run(network.parameters());
  EXPECT_EQ(run.of(tripled).item(), 3);
  EXPECT_EQ(run.of(adjoints.of(x)).item(), 3);
  EXPECT_EQ(run.backward(tripled, {x}).of(x).item(), 3);
}

}  // namespace
}  // namespace halfulp::test
