#include "support/networks.hpp"

namespace halfulp::test {
namespace {

TEST(Recipe, RunsInF64AndRoundsOnce) {
  const Recipe detour("detour",
                      [](const Call& call) { return (call[0] + call.real("far")) - call.real("far"); });
  const Function f = [&](const Value& x) { return detour({x}, {{"far", 0x1p40}}); };
  EXPECT_TRUE(same_bits(value_of(f, row({1.5}, f16)), row({1.5}, f16)));
  EXPECT_TRUE(same_bits(gradient_of(f, row({1.5}, f16)), row({1}, f16)));
}

TEST(Recipe, UsesItsClosedFormAndItsOperandsWithoutCotangent) {
  const Recipe quantise("quantise", [](const Call& call) { return round(call[0] / call[1]) * call[1]; },
                        {[](const Call&, const Value& g) { return g; }, Rule::no_cotangent()});
  Tape tape;
  const Value x = tape.parameter("x", Tensor::scalar(1.3));
  const Value grid = tape.parameter("grid", Tensor::scalar(0.5));
  const Value y = quantise({x, grid});
  const halfulp::Run run = run_of(tape);
  EXPECT_EQ(run.of(y).item(), 1.5);
  EXPECT_EQ(run.backward(y).of(x).item(), 1);
  EXPECT_EQ(run.backward(y).of(grid).item(), 0);
}

TEST(Recipe, AnOperandWithoutCotangentIsConstantToEveryOrder) {
  const Recipe scaled("scaled", [](const Call& call) { return call[0] * call[1]; },
                      {Rule(), Rule::no_cotangent()});
  Tape tape;
  const Value x = tape.parameter("x", Tensor::scalar(3));
  const Value curvature = tape.hessian(scaled({x, x}), x);
  EXPECT_EQ(run_of(tape).of(curvature).item(), 0);
}

TEST(Recipe, ARuleMayUseItsOwnOperationToAnyOrder) {
  static const Recipe power("power", [](const Call& call) { return pow(call[0], call.real("n")); },
                            {[](const Call& call, const Value& g) {
                              return g * call.real("n") * power({call[0]}, {{"n", call.real("n") - 1}});
                            }});
  Tape tape;
  Function f = [](const Value& x) { return power({x}, {{"n", 5.0}}); };
  for (int order = 0; order < 4; ++order) f = derivative_on(tape, f);
  const Value fourth = f(tape.constant(row({2})));
  EXPECT_EQ(run_of(tape).of(fourth).item(), 240);
}

TEST(Recipe, RefusesMistakesInItsDefinition) {
  Tape tape;
  Value x = tape.parameter("x", row({1, 2}));
  static const Recipe endless("endless", [](const Call& call) { return endless({call[0]}); });
  const Recipe captures("captures", [&](const Call&) { return x; });
  const Recipe misshapen("misshapen", [](const Call& call) { return sum(call[0]); },
                         {[](const Call&, const Value& g) { return g; }});
  const Recipe scaled("scaled", [](const Call& call) { return call[0] * call.real("by"); });
  EXPECT_TRUE(refuses<LimitError>([&] { endless({x}); }, "use itself"));
  EXPECT_TRUE(refuses<NameError>([&] { captures({x}); }, "as an operand"));
  EXPECT_TRUE(refuses<NameError>([&] { scaled({x}); }, "\"by\""));
  EXPECT_TRUE(refuses<ShapeError>([&] { tape.differentiate(misshapen({x}), {x}); }, "must give f64[2]"));
}

TEST(Decompose, KeepsARecipeWhoseGradientItsPrimitivesWouldLose) {
  const Recipe straight_through("straight_through",
                                [](const Call& call) { return stop_gradient(round(call[0])); },
                                {[](const Call&, const Value& cotangent) { return cotangent; }});
  const Recipe outer("outer", [&](const Call& call) { return 3.0 * straight_through({call[0]}); });
  Tape tape;
  const Value x = tape.parameter("x", Tensor::of({}, {1.25}));
  tape.output(outer({x}) + straight_through({x}), "y");
  const Network flat = decompose(std::move(tape).seal());
  const auto run = flat.forward(flat.parameters());
  EXPECT_EQ(run.of("y").item(), 4);
  EXPECT_EQ(run.backward(flat["y"]).of("x").item(), 4);
}

TEST(Decompose, GivesTheSameBitsInPrimitivesAndSharesSubexpressions) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({3, 5}, 1));
  tape.output(softmax(x) + log_softmax(x), "y");
  const Network network = std::move(tape).seal();
  const Network flat = decompose(network);
  int exponentials = 0;
  for (NodeId id = 0; id < flat.graph().size(); ++id) {
    if (const auto& operation = flat.graph().node(id).operation) {
      EXPECT_NE(operation->primitive(), nullptr);
      exponentials += operation->name() == "exp" ? 1 : 0;
    }
  }
  EXPECT_EQ(exponentials, 1);
  EXPECT_TRUE(
      same_bits(flat.forward(flat.parameters()).of("y"), network.forward(network.parameters()).of("y")));
}

}  // namespace
}  // namespace halfulp::test
