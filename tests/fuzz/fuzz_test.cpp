#include <halfulp/fuzz.hpp>

#include <algorithm>
#include <set>

#include <halfulp/limits.hpp>

#include "fuzz/case.hpp"
#include "support/networks.hpp"

namespace halfulp::test {
namespace {

TEST(Fuzz, EveryRuleMeetsDifferencesOfItsForwardDefinitionToTheThirdOrder) {
  // Their results are not floats, so there is nothing to differentiate.
  const std::set<std::string> discrete{
      "isnan",   "isinf",         "invert",  "equal",   "not_equal",        "less",       "less_equal",
      "greater", "greater_equal", "bit_and", "bit_or",  "bit_xor",          "shift_left", "shift_right",
      "step",    "argmax",        "argmin",  "argsort", "max_pool_indices", "lu_pivots",  "pivot_order"};
  const FuzzReport report = fuzz({.seed = 1, .cases = 2600});
  EXPECT_TRUE(report.failures.empty()) << report.text();
  EXPECT_EQ(report.cases, 2600);
  for (std::size_t i = 0; i < report.coverage.size(); ++i) {
    FuzzReport::Coverage row = report.coverage[i];
    EXPECT_GT(row.cases, 0) << row.operation;
    if (discrete.contains(row.operation)) continue;
    // Few of a row's turns reach the third order, and which do changes with every new operation.
    for (std::int64_t first = 0; first < 400 && std::ranges::count(row.orders, 0) > 0; first += 10) {
      const FuzzReport more =
          fuzz({.seed = 1, .cases = 10, .first = first, .operations = {fuzzing::catalogue().rows[i]}});
      EXPECT_TRUE(more.failures.empty()) << more.text();
      for (std::size_t order = 0; order < std::size(row.orders); ++order)
        row.orders[order] += more.coverage.back().orders[order];
    }
    for (const std::int64_t judged : row.orders) EXPECT_GT(judged, 0) << row.operation;
  }
}

TEST(Fuzz, TheOperationWhoseTurnItIsReachesTheResultThatABackendSees) {
  for (std::int64_t number = 0; number < 1000; ++number) {
    const fuzzing::Generated made = fuzzing::generate(3, number, {});
    const NodeId target = made.value.target();
    const std::vector<bool> needed = made.value.graph().needed_for({&target, 1});
    const auto is_needed = [&](NodeId id) { return needed[id]; };
    EXPECT_TRUE(made.focus_nodes.empty() || std::ranges::any_of(made.focus_nodes, is_needed)) << number;
  }
}

FuzzReport fuzzed(const Recipe& recipe, FuzzOptions options = {.cases = 60}) {
  options.operations = {{recipe.name(), [&](Draw& draw) { return recipe({draw.floats()}); }}};
  return fuzz(options);
}

TEST(Fuzz, FindsARuleThatIsWrongOnlyInItsDerivativeAtZero) {
  // sech^2 from exp(-2|x|) is right, and so is its slope; its curvature at 0 is not.
  const Recipe kinked("kinked", [](const Call& call) { return tanh(call[0]); },
                      {[](const Call& call, const Value& g) {
                        const Value e = exp(-2.0 * abs(call[0]));
                        return g * 4.0 * e / ((1.0 + e) * (1.0 + e));
                      }});
  const FuzzReport report = fuzzed(kinked, {.cases = 300});
  ASSERT_FALSE(report.failures.empty());
  EXPECT_NE(report.failures[0].message.find("derivative 3"), std::string::npos) << report.text();
  EXPECT_EQ(report.failures[0].operations, std::vector<std::string>{"kinked"});
}

TEST(Fuzz, PassesOverHigherDerivativesThatWouldTakeGigabytes) {
  const auto long_product = [](Draw& draw) { return prod(draw.of_type({f64, {64}}, {0.5, 2})); };
  const Limits found = limits();
  set_limits({.memory_bytes = 100 << 20});
  const FuzzReport report = fuzz({.cases = 60, .operations = {{"long product", long_product}}});
  set_limits(found);
  EXPECT_TRUE(report.failures.empty()) << report.text();
  EXPECT_GT(report.coverage.back().orders[1], 0);
  EXPECT_EQ(report.coverage.back().orders[2], 0);
}

TEST(Fuzz, KinksThatCancelAtATieWithAStoppedGradientAreNoFailure) {
  const auto identity_of_kinks = [](Draw& draw) {
    const Value x = draw.floats();
    return clip(stop_gradient(x), x, x);
  };
  const FuzzReport report = fuzz({.cases = 60, .operations = {{"identity of kinks", identity_of_kinks}}});
  EXPECT_TRUE(report.failures.empty()) << report.text();
  EXPECT_GT(report.coverage.back().cases, 0);
}

TEST(Fuzz, AFailureReplaysFromItsNumberOnAnyNumberOfThreads) {
  const Recipe off("off", [](const Call& call) { return sin(call[0]); },
                   {[](const Call& call, const Value& g) { return g * cos(call[0]) * (1 + 1e-6); }});
  const FuzzReport report = fuzzed(off, {.seed = 7, .cases = 60, .first = 40, .execution = {.threads = 4}});
  ASSERT_FALSE(report.failures.empty());
  EXPECT_EQ(fuzzed(off, {.seed = 7, .cases = 60, .first = 40, .execution = {.threads = 1}}).json(),
            report.json());
  const FuzzReport again = fuzzed(off, {.seed = 7, .cases = 1, .first = report.failures[0].number});
  ASSERT_EQ(again.failures.size(), 1);
  EXPECT_EQ(again.failures[0].listing, report.failures[0].listing);
}

}  // namespace
}  // namespace halfulp::test
