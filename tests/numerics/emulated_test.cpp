#include "emulated/emulated.hpp"

#include <set>

#include <halfulp/nn.hpp>
#include <halfulp/run.hpp>

#include "support/tensors.hpp"

namespace halfulp::test {
namespace {

TEST(EmulatedRun, BackwardFollowsTheSameArithmetic) {
  Tape tape;
  const Tensor data = uniform({50, 1}, 1);
  const Tensor scales = uniform({50, 1}, 2);
  const Value w = tape.parameter("w", Tensor::of({1, 1}, {0.7}));
  const Value loss = sum(matmul(tape.constant(data), w) * tape.constant(scales));
  const Network network = std::move(tape).seal();
  const halfulp::Run run = network.forward(network.parameters(), {}, Emulated{.fma = false});

  float total = 0;
  float slope = 0;
  for (int i = 0; i < 50; ++i) {
    total += static_cast<float>(data.at(i)) * 0.7F * static_cast<float>(scales.at(i));
    slope += static_cast<float>(data.at(i)) * static_cast<float>(scales.at(i));
  }
  EXPECT_EQ(run.of(loss).item(), total);
  EXPECT_EQ(run.backward(loss).of(w).item(), slope);
  EXPECT_NE(network.forward(network.parameters()).backward(loss).of(w).item(), slope);
}

TEST(EmulatedRun, SumsInsideARecipeUseTheTensorsFormat) {
  Tape tape;
  const Value y = softmax(tape.constant(Tensor::filled({bf16, {1024}}, 0)));
  const Network network = std::move(tape).seal();
  const auto first = [&](const char* settings) {
    return network.forward(network.parameters(), {}, emulated::parse(settings)).of(y).at(0);
  };
  EXPECT_EQ(first(""), 1.0 / 256) << "a bf16 loop stops counting at 256";
  EXPECT_EQ(first("accumulator=f32"), 1.0 / 1024);
}

TEST(EmulatedRun, RoutesAndThreadsAgreeWhileArithmeticsDiffer) {
  Tape tape;
  const Value filter = tape.parameter("filter", uniform({6, 2, 3}, 1));
  const Value w = tape.parameter("w", uniform({8, 8}, 2));
  const Value gain = tape.parameter("gain", uniform({8}, 3));
  const Value table = tape.parameter("table", uniform({2, 8}, 4));
  const Value h = gelu(conv(tape.constant(uniform({7, 2, 10}, 5)), filter)) +
                  embedding(table, tape.constant(Tensor::of_integers({6}, {0, 1, 0, 0, 1, 0})));
  const Value mixed = h + attention(matmul(h, w), h, layer_norm(h, gain)) + cumsum(h, -1) * h;
  const Value loss =
      cross_entropy(mean(mixed, 1), tape.constant(Tensor::of_integers({7}, {0, 1, 2, 3, 4, 5, 6})));
  const Symbols wrt{filter, w, gain, table};
  const Adjoints adjoints = tape.differentiate(loss, wrt);
  const Network network = std::move(tape).seal();

  std::set<std::string> digests;
  const std::vector<std::string> grid{"",
                                      "fma=off",
                                      "order=pairwise",
                                      "order=lanes,ways=3",
                                      "order=split_k,ways=2,rounding=truncate",
                                      "rounding=stochastic",
                                      "rounding=stochastic,seed=1",
                                      "operands=bf16,accumulator=f16,flush=on"};
  for (const std::string& settings : grid) {
    const Emulated arithmetic = emulated::parse(settings);
    const halfulp::Run whole = network.forward(network.parameters(), {}, arithmetic, {.threads = 1});
    const Plan plan = network.plan({.roots = {loss}, .backward = true, .numerics = arithmetic});
    const Gradients scanned = plan.run(network.parameters(), {}, {.threads = 3}).backward(loss, wrt);
    for (const Symbol parameter : wrt) {
      EXPECT_TRUE(same_bits(scanned.of(parameter), whole.of(adjoints.of(parameter)))) << settings;
    }
    digests.insert(sha256(scanned.of(w)));
  }
  EXPECT_EQ(digests.size(), grid.size());
}

}  // namespace
}  // namespace halfulp::test
