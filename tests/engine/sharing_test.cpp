#include <thread>

#include "support/networks.hpp"

namespace halfulp::test {
namespace {

constexpr int targets = 64;

struct Shared {
  Tape tape;
  Value w = tape.parameter("w", uniform({9, targets}, 1));
  Symbols losses = [this] {
    const Value hidden = gelu(layer_norm(matmul(tape.constant(uniform({5, 9}, 2)), w)));
    Symbols each;
    for (const Value& column : split(tanh(hidden), Shape(targets, 1), 1)) each.push_back(logsumexp(column));
    return each;
  }();
  Network network = std::move(tape).seal();
};

// Serial kernels, so that ThreadSanitizer sees all that is shared. The threads go first, and so race to make
// the rules.
TEST(Sharing, SixtyFourThreadsDifferentiateOneRunWithTheSerialBits) {
  const Shared shared;
  const halfulp::Run run = shared.network.forward(shared.network.parameters(), {}, Exact{}, {.threads = 1});
  std::vector<std::optional<Tensor>> gradients(targets);
  {
    std::vector<std::jthread> threads;
    threads.reserve(targets);
    for (int i = 0; i < targets; ++i)
      threads.emplace_back([&, i] { gradients[i] = run.backward(shared.losses[i]).of(shared.w); });
  }
  for (int i = 0; i < targets; ++i)
    EXPECT_TRUE(same_bits(*gradients[i], run.backward(shared.losses[i]).of(shared.w)));
}

TEST(Sharing, ThreadsRunOnePlan) {
  const Shared shared;
  const Plan plan = shared.network.plan({shared.losses});
  const auto loss = [&] {
    return plan.run(shared.network.parameters(), {}, {.threads = 1}).of(shared.losses[0]);
  };
  std::vector<std::optional<Tensor>> results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results) threads.emplace_back([&] { result = loss(); });
  }
  for (const auto& result : results) EXPECT_TRUE(same_bits(*result, loss()));
}

TEST(BackwardEach, ScansManyTargetsInParallelWithTheSerialBits) {
  const Shared shared;
  const halfulp::Run run = shared.network.forward(shared.network.parameters(), {}, Exact{}, {.threads = 8});
  const std::vector<Gradients> each = run.backward_each(shared.losses, {shared.w});
  const halfulp::Run serial = run.with({.threads = 1});
  for (int i = 0; i < targets; ++i) {
    EXPECT_TRUE(same_bits(each[i].of(shared.w), serial.backward(shared.losses[i]).of(shared.w)));
  }
}

}  // namespace
}  // namespace halfulp::test
