#include <halfulp/io.hpp>
#include <halfulp/recipe.hpp>
#include <halfulp/run.hpp>

#include "attention/cases.hpp"
#include "engine/attention_form.hpp"
#include "ops/composite.hpp"
#include "support/folder.hpp"
#include "support/tensors.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

using kernels::attention::Output;

constexpr Extents small{1, 2, 2, 6, 7, 4, 3};

std::optional<Output> taken_for(const Graph& graph, NodeId id) {
  const kernels::attention::Form* form = attention_form(*graph.node(id).operation->composite());
  return form != nullptr ? std::optional(form->output) : std::nullopt;
}
std::optional<Output> taken_for(const Tape& tape, const Value& value) {
  return taken_for(tape.graph(), tape.graph().id_of(value));
}

void expect_the_bits_of_ideal(const Network& network) {
  const halfulp::Run exact = network.forward(network.parameters());
  const halfulp::Run ideal = network.forward(network.parameters(), {}, Ideal{});
  for (const Symbol output : network.outputs()) EXPECT_TRUE(same_bits(exact.of(output), ideal.of(output)));
}

TEST(AttentionInTheEngine, ScansAndPlansGiveTheBitsOfIdeal) {
  const AttentionCase drawn = draw_case(Data::confident, Hiding::nothing, f32, small, 1);
  const Network network = network_of(drawn);
  expect_the_bits_of_ideal(network);
  const halfulp::Run recorded = network.forward(network.parameters());
  const Plan plan = network.plan({.roots = {network["y"]}, .backward = true});
  for (const halfulp::Run& run : {recorded, plan.run(network.parameters())}) {
    for (const std::string name : {"q", "k", "v"}) {
      const Gradients all = run.vjp(network["y"], drawn.cotangent);
      const Gradients alone = run.vjp(network["y"], drawn.cotangent, {network[name]});
      EXPECT_TRUE(same_bits(all.of(name), recorded.of("d" + name)));
      EXPECT_TRUE(same_bits(alone.of(name), recorded.of("d" + name)));
    }
  }
}

TEST(AttentionInTheEngine, ARuleDoesNotTakeWhatAnotherCallLeft) {
  Tape tape;
  const auto draw = [&](int seed) { return tape.parameter(std::to_string(seed), uniform({4, 3}, seed)); };
  const Value q = draw(0), k = draw(1), v = draw(2), other = draw(3), g = draw(4);
  const Value y = attention(q, k, v);
  const Values others{attention(other, k, v), attention(q, other, v), attention(q, k, other),
                      attention(q, k, v, {.causal = true}), attention(q, k, v, {.scale = 1})};
  int outputs = 0;
  const auto output = [&](const Value& x) { tape.output(x, "out" + std::to_string(outputs++)); };
  for (const Value& z : others) {
    output(pullback(y, 0, g));
    output(pullback(z, 1, g));
  }
  output(pullback(y, 0, g));
  output(pullback(y, 2, other));
  expect_the_bits_of_ideal(std::move(tape).seal());
}

TEST(AttentionInTheEngine, WhatTheKernelDoesNotCoverStillRuns) {
  Tape tape;
  const Value q = tape.parameter("q", uniform({2, 2, 3, 4}, 1)),
              k = tape.parameter("k", uniform({1, 2, 5, 4}, 2));
  const Value mask = tape.parameter("mask", uniform({3, 5}, 3));
  const Value odd = tape.constant(Tensor::of({3, 1}, {0, nan, inf}));
  int outputs = 0;
  for (const Value& y :
       {attention(q, k, k, {.mask = mask}), attention(q, q, q, {.scale = -1}),
        attention(q, q, q, {.softcap = 2}), attention(q + odd, q, q), attention(q, q, q, {.mask = odd})}) {
    tape.output(y, "y" + std::to_string(outputs++));
    const Adjoints gradients = tape.vjp(y, tape.constant(uniform(y.shape(), 4)), {mask});
    tape.output(gradients.of(mask), "y" + std::to_string(outputs++));
  }
  const Network network = std::move(tape).seal();
  const halfulp::Run run = network.forward(network.parameters());
  const halfulp::Run spec = network.forward(network.parameters(), {}, Exact{}, {.kernels = Kernels::spec});
  for (const Symbol output : network.outputs()) EXPECT_TRUE(same_bits(run.of(output), spec.of(output)));
}

TEST(AttentionInTheEngine, ARecipeIsNotTakenForItByItsName) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({3, 3}, 1));
  const Value real = attention(x, x, x);
  EXPECT_EQ(taken_for(tape, real), Output::values);
  EXPECT_EQ(taken_for(tape, pullback(real, 1, x)), Output::key_gradient);

  const Attributes attributes = attributes_of(*tape.graph().node(tape.graph().id_of(real)).operation);
  const auto same = [](const Call& c) { return attention(c[0], c[1], c[2]); };
  const Recipe swapped("attention", [](const Call& c) { return attention(c[1], c[0], c[2]); });
  const Recipe own_rule("attention", same,
                        {[](const Call& c, const Value& g) { return g * c[1] * c[2] * c[0]; }});
  const Recipe of_one("attention", [](const Call& c) { return c[0] * 2.0; });
  for (const Value& y : {swapped({x, x, x}, attributes), swapped({x, x, x}), of_one({x}, attributes)}) {
    EXPECT_EQ(taken_for(tape, y), std::nullopt);
    EXPECT_EQ(taken_for(tape, pullback(y, 0, x)), std::nullopt);
  }
  EXPECT_EQ(taken_for(tape, pullback(own_rule({x, x, x}, attributes), 0, x)), std::nullopt);
  EXPECT_EQ(taken_for(tape, pullback(pullback(real, 0, x), 1, x)), std::nullopt);
}

TEST(AttentionInTheEngine, IsRecognisedAfterASaveAndALoad) {
  const Folder folder;
  save(folder / "a.halfulp", network_of(draw_case(Data::normal, Hiding::padding_by_bools, bf16, small, 1)));
  Tape tape = Model::load(folder / "a.halfulp").bind({}).network.reopen();
  const Value y = tape.value("y");
  EXPECT_EQ(taken_for(tape, y), Output::values);
  EXPECT_EQ(taken_for(tape, pullback(y, 0, y)), Output::query_gradient);
  EXPECT_EQ(taken_for(tape, pullback(y, 2, y)), Output::value_gradient);
}

TEST(AttentionInTheEngine, FastNumericsIsCloseToExact) {
  for (const Hiding hiding :
       {Hiding::nothing, Hiding::holes_by_infinity, Hiding::rows_by_lowest, Hiding::slopes}) {
    const Network network = network_of(draw_case(Data::normal, hiding, f32, {1, 1, 2, 40, 90, 20, 19}, 1));
    const halfulp::Run exact = network.forward(network.parameters());
    for (const Kernels kernels : available_kernels()) {
      if (kernels == Kernels::spec) continue;
      const halfulp::Run fast = network.forward(network.parameters(), {}, Fast{}, {.kernels = kernels});
      for (const Symbol output : network.outputs()) {
        const std::vector<double> got = fast.of(output).values(), right = exact.of(output).values();
        for (std::size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], right[i], 1e-4);
      }
    }
  }
}

TEST(AttentionInTheEngine, NeverHoldsTheScores) {
  constexpr std::int64_t length = 1500;
  const Network network =
      network_of(draw_case(Data::normal, Hiding::causal, f32, {1, 1, 1, length, length, 4, 4}, 1));
  reset_storage_peak();
  const std::int64_t before = storage_use().live_bytes;
  network.forward(network.parameters(), {}, Exact{}, {.threads = 1});
  EXPECT_LT(storage_use().peak_bytes - before, length * length);
}

}  // namespace
}  // namespace halfulp::test
