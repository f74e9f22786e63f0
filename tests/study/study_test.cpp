#include <halfulp/study.hpp>

#include <algorithm>
#include <cmath>

#include <halfulp/graph.hpp>
#include <halfulp/nn.hpp>

#include "emulated/emulated.hpp"
#include "support/tensors.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

using study::Row;
using study::Study;

Study studied(Tape& tape, const std::vector<std::string>& settings, int threads = 0) {
  std::vector<study::Arithmetic> grid;
  grid.reserve(settings.size());
  for (const std::string& text : settings) grid.push_back({text, emulated::parse(text)});
  const Network network = std::move(tape).seal();
  return study::measure(network, network.parameters(), {}, {.grid = grid, .execution = {.threads = threads}});
}

const Row& row_named(const Study& study, const std::string& name) {
  const auto row =
      std::find_if(study.rows.begin(), study.rows.end(), [&](const Row& at) { return at.name == name; });
  if (row == study.rows.end()) throw std::invalid_argument(name);
  return *row;
}

TEST(Study, CountsTheBitsThatAKnownErrorLeaves) {
  for (const DType dtype : {f32, f64}) {
    Tape tape;
    const Value x = tape.parameter("x", Tensor::of({1, 1}, {1 + 0x1p-12}, dtype));
    const Value doubled = x + x;
    tape.name(doubled, "doubled");
    tape.output(matmul(doubled, tape.constant(Tensor::of({1, 1}, {3}, dtype))), "y");
    const Study study = studied(tape, {"operands=bf16", "order=pairwise"});

    EXPECT_EQ(study.reference, dtype == f64 ? "ideal" : "f64");
    const Row& y = row_named(study, "y");
    EXPECT_EQ(y.under[0].bits, dtype == f64 ? 53 : 24);
    EXPECT_DOUBLE_EQ(y.under[1].error, 1.0 / 4097);
    EXPECT_DOUBLE_EQ(y.under[1].bits, std::log2(4097));
    EXPECT_EQ(study.first_divergence(1), &y);
    EXPECT_EQ(study.first_divergence(2), nullptr);
  }
}

TEST(Study, BlamesAmplificationOnTheCancellationAndNotOnTheSource) {
  Tape tape;
  const Value product = matmul(tape.parameter("a", uniform({8, 64}, 1, f32, 1, 1.001)),
                               tape.parameter("b", uniform({64, 8}, 2, f32, 1, 1.001)));
  const Value difference = product - 64;
  tape.name(product, "product");
  tape.name(difference, "difference");
  tape.output(difference * 3, "y");
  const Study study = studied(tape, {"", "rounding=truncate"});

  EXPECT_EQ(study.first_divergence(1)->name, "product");
  EXPECT_EQ(study.main_source(2)->name, "product");
  const std::vector<const Row*> amplifiers = study.amplifiers(8);
  ASSERT_EQ(amplifiers.size(), 1U);
  EXPECT_EQ(amplifiers[0]->name, "difference");
  EXPECT_NEAR(amplifiers[0]->amplification(), 1000, 60) << "64.064 / 0.064";
}

TEST(Study, AMaskHidesNoErrorAndMakesNoAmplifier) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({16, 16}, 1));
  const Value masked = matmul(x, x) + triu(full_like(x, -3e38), 1);
  tape.name(masked, "masked");
  tape.output(softmax(masked), "y");
  const Study study = studied(tape, {"operands=bf16,accumulator=f32"});
  EXPECT_LT(row_named(study, "masked").under[1].bits, 11);
  EXPECT_LT(row_named(study, "y").under[1].amplification, 2);
}

TEST(Study, LowValuesThatAreNoMaskAreMeasured) {
  for (const bool feeds_softmax : {false, true}) {
    Tape tape;
    // In bf16 the factor 1 + 2^-9 is 1, so the first product errs by 2^-9 and the second not at all.
    const Value x = tape.parameter("x", Tensor::of({1, 1}, {1 + 0x1p-9}));
    const Value product = matmul(x, tape.parameter("w", Tensor::of({1, 2}, {-0x1p20, 0})));
    const Value biased = product + tape.constant(Tensor::of({1, 2}, {0, -3e38}));
    tape.name(product, "product");
    tape.name(biased, "biased");
    tape.output(feeds_softmax ? softmax(biased) : product, "y");
    const Study study = studied(tape, {"operands=bf16,accumulator=f32"});
    EXPECT_NEAR(row_named(study, feeds_softmax ? "product" : "y").under[1].bits, 9, 0.01);
    if (feeds_softmax) {
      EXPECT_NEAR(row_named(study, "biased").under[1].bits, 9, 0.01);
    }
  }
}

TEST(Study, ALowValueThatOverflowsIsLost) {
  Tape tape;
  tape.output(sum(tape.parameter("x", uniform({2, 40}, 1, f32, -3000, -2000)), 1), "y");
  EXPECT_TRUE(std::isinf(row_named(studied(tape, {"accumulator=f16"}), "y").under[1].error));
}

TEST(Study, NothingButNanKeepsNoBit) {
  Tape tape;
  tape.output(sqrt(tape.parameter("x", Tensor::of({2}, {-1, -2}))), "y");
  EXPECT_EQ(row_named(studied(tape, {}), "y").under[0].bits, 0);
}

TEST(Study, NamesTheFirstOverflowAndSetsNoiseApart) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({40}, 1, f32, 2000, 3000));
  const Value total = sum(x);
  tape.name(total, "total");
  tape.output(sqrt(total), "y");
  tape.output(sqrt(x) * sqrt(x) - x, "zero");
  const Study study = studied(tape, {"accumulator=f16"});
  EXPECT_EQ(study.first_overflow(0), nullptr);
  EXPECT_EQ(study.first_overflow(1)->name, "total");
  EXPECT_EQ(row_named(study, "y").under[1].bits, 0);
  EXPECT_TRUE(row_named(study, "zero").is_noise());
  EXPECT_EQ(study.weakest_result(0, false)->name, "y");
}

TEST(Study, ThreadsChangeNoFigure) {
  const auto report = [](int threads) {
    Tape tape;
    const Value x = tape.parameter("x", uniform({40, 40}, 1));
    tape.output(layer_norm(matmul(x, x)), "y");
    return studied(tape, {"rounding=stochastic"}, threads).json();
  };
  EXPECT_EQ(report(1), report(3));
}

TEST(Study, NamesStayTextInThePage) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({9, 9}, 1));
  tape.output(matmul(x, x), "<script>&\"\x1b");
  const std::string page = studied(tape, {""}).html("<i>.onnx");
  EXPECT_NE(page.find("&#60;script&#62;&#38;"), std::string::npos);
  for (const char* raw : {"<script", "<i>", "\x1b"}) EXPECT_EQ(page.find(raw), std::string::npos) << raw;
}

std::vector<std::string> names_in(const std::vector<study::Arithmetic>& grid) {
  std::vector<std::string> names;
  for (const study::Arithmetic& arithmetic : grid) {
    names.push_back(arithmetic.name);
    for (const std::string& other : arithmetic.also) names.back() += "=" + other;
  }
  return names;
}

TEST(Study, TheGridFollowsTheFormatOfTheLargestProducts) {
  Tape tape;
  const Value x = tape.parameter("x", uniform({8, 8}, 1, bf16));
  const Value angle = tape.parameter("angle", uniform({2, 2}, 2));
  tape.output(matmul(x, x), "y");
  tape.output(matmul(angle, angle), "angles");
  const std::vector<study::Arithmetic> grid = study::standard_grid(std::move(tape).seal());
  EXPECT_EQ(names_in(grid),
            (std::vector<std::string>{"loop", "pairs", "lanes", "split", "trunc", "stoch", "fp8", "a100=ada",
                                      "h100=b200", "mi100", "mi250", "mi300", "vdpbf16ps"}));
  for (const study::Arithmetic& arithmetic : grid)
    EXPECT_EQ(std::get<Emulated>(arithmetic.numerics).accumulator->names.own, "f32") << arithmetic.name;

  const std::vector<std::string> wide = names_in(study::standard_grid(f32));
  EXPECT_EQ(std::vector(wide.end() - 4, wide.end()),
            (std::vector<std::string>{"fp8", "a100=ada", "h100=b200", "mi300"}));
  EXPECT_EQ(names_in(study::standard_grid(f64)).back(), "fp8");
}

TEST(Study, ALongChainKeepsNoValuePastItsLastUse) {
  Tape tape;
  Value x = tape.parameter("x", uniform({1 << 13}, 1));
  for (int i = 0; i < 100; ++i) x = x * 1.001;
  tape.output(x, "y");
  const auto before = storage_use().live_bytes;
  reset_storage_peak();
  studied(tape, {"order=pairwise"});
  EXPECT_LT(storage_use().peak_bytes - before, 20 * 8 << 13) << "the whole reference is 100 such tensors";
}

TEST(Study, RefusesAModelWithNothingToRound) {
  Tape tape;
  tape.output(tape.input("n", Tensor::scalar(1, i64)) + 1, "y");
  EXPECT_TRUE(refuses<ValueError>([&] { studied(tape, {""}); }, "no floating-point value"));
}

}  // namespace
}  // namespace halfulp::test
