#include "emulated/emulated.hpp"

#include <cfenv>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "support/defined.hpp"
#include "support/primitive_cases.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using List = std::vector<double>;

Tensor run(const std::string& settings, const Primitive& primitive, const std::vector<Tensor>& operands,
           Shape shape) {
  return emulated::evaluate(primitive, operands, {operands[0].dtype(), std::move(shape)},
                            emulated::parse(settings), {Kernels::spec});
}

double dot(const std::string& settings, const List& a, const List& b, DType dtype = f32) {
  const auto k = std::ssize(a);
  return run(settings, MatMul{}, {Tensor::of({1, k}, a, dtype), Tensor::of({k, 1}, b, dtype)}, {1, 1}).item();
}

double total(const std::string& settings, const List& terms, DType dtype = f32) {
  return run(settings, Reduce{Reduction::sum, {0}}, {row(terms, dtype)}, {}).item();
}

/// The processor's own arithmetic. Volatile keeps each step under the rounding mode of the moment.
template <class Float>
struct Loops {
  Float chain(std::size_t begin, std::size_t end, std::size_t step = 1) const {
    volatile Float sum = 0;
    for (std::size_t i = begin; i < std::min(end, a.size()); i += step) {
      const volatile Float product = static_cast<Float>(a[i]) * static_cast<Float>(b[i]);
      sum = fused ? std::fma(static_cast<Float>(a[i]), static_cast<Float>(b[i]), Float{sum}) : sum + product;
    }
    return sum;
  }
  Float halves(std::size_t begin, std::size_t end) const {
    const std::size_t middle = (begin + end) / 2;
    return middle == begin ? chain(begin, end) : halves(begin, middle) + halves(middle, end);
  }
  Float in_order(const std::string& order) const {
    const std::size_t n = a.size();
    if (order == "sequential") return chain(0, n);
    if (order == "pairwise") return halves(0, n);
    if (order == "lanes") return (chain(0, n, 4) + chain(1, n, 4)) + (chain(2, n, 4) + chain(3, n, 4));
    const std::size_t part = (n + 3) / 4;
    return chain(0, part) + chain(part, 2 * part) + chain(2 * part, 3 * part) + chain(3 * part, n);
  }
  List a, b;
  bool fused;
};

template <class Float>
void expect_the_processors_bits(DType dtype, const List& scales) {
  for (int trial = 0; trial < 240; ++trial) {
    const double scale = scales[trial % scales.size()];
    const Shape shape{4 + trial % 29};
    const Loops<Float> loops{uniform(shape, trial, dtype, -scale, scale).values(),
                             uniform(shape, 1000 + trial, dtype, -scale, scale).values(), trial % 2 == 0};
    for (const std::string order : {"sequential", "pairwise", "lanes", "split_k"}) {
      for (const bool truncate : {false, true}) {
        std::fesetround(truncate ? FE_TOWARDZERO : FE_TONEAREST);
        const volatile double expected = loops.in_order(order);
        std::fesetround(FE_TONEAREST);
        const std::string settings = "ways=4,order=" + order + (loops.fused ? "" : ",fma=off") +
                                     (truncate ? ",rounding=truncate" : "");
        ASSERT_TRUE(is(dot(settings, loops.a, loops.b, dtype), std::isnan(expected) ? nan : expected))
            << settings << " at scale " << scale;
      }
    }
  }
}

TEST(Emulated, F32GivesTheBitsOfPlainLoops) { expect_the_processors_bits<float>(f32, {1, 1e-21, 1.5e19}); }
TEST(Emulated, F64GivesTheBitsOfPlainLoops) { expect_the_processors_bits<double>(f64, {1, 1e-158, 1.1e154}); }

TEST(Emulated, NarrowFormatsGiveTheBitsOfNumpyAndMlDtypes) {
  std::ifstream table("tests/data/narrow_sums.txt");
  int rows = 0;
  for (std::string line; std::getline(table, line); ++rows) {
    std::istringstream words(line);
    std::string settings;
    words >> settings;
    List numbers;
    for (std::string word; words >> word;) numbers.push_back(std::strtod(word.c_str(), nullptr));
    ASSERT_EQ(numbers.size(), 15U);
    EXPECT_TRUE(
        is(dot(settings, {&numbers[1], &numbers[8]}, {numbers.begin() + 8, numbers.end()}), numbers[0]))
        << line;
  }
  EXPECT_EQ(rows, 60);
}

TEST(Emulated, Tf32KeepsElevenBitsAndTheRangeOfF32) {
  EXPECT_EQ(dot("operands=tf32", {0x1.002p100, 0x1.006p100}, {1, 1}), 0x1p100 + 0x1.008p100);
  EXPECT_EQ(total("operands=tf32", {0x1.002p0, 1}), 0x1.001p1) << "plain sums have no factors";
}

TEST(Emulated, AFusedStepRoundsOnce) {
  // The product is 2^-24 - 2^-64, so the sum is just below a tie, but the nearest double is that tie.
  const List a{1 + 0x1p-23, 1 + 0x1p-20};
  const List b{1, 0x1p-24 - 0x1p-44};
  EXPECT_EQ(dot("", a, b), 1 + 0x1p-23);
  EXPECT_EQ(dot("fma=off", a, b), 1 + 0x1p-22);
}

TEST(Emulated, FlushingZeroesSubnormalOperandsAndResults) {
  EXPECT_EQ(dot("", {0x1p-130}, {0x1p100}), 0x1p-30);
  EXPECT_EQ(dot("flush=on", {0x1p-130}, {0x1p100}), 0);
  EXPECT_EQ(dot("flush=on,operands=f16", {0x1p-15}, {4}), 0);
  EXPECT_TRUE(is(total("flush=on", {-0x1.8p-126, 0x1p-126}), -0.0));
  EXPECT_TRUE(is(total("flush=on", {-0x1.8p-1022, 0x1p-1022}, f64), -0.0));
}

TEST(Emulated, RunningSumsAbsorbSmallTerms) {
  const Tensor x = row({0x1p24, 1, 1, 2});
  EXPECT_EQ(run("", CumSum{0}, {x}, {4}).values(), (List{0x1p24, 0x1p24, 0x1p24, 0x1p24 + 2}));
  EXPECT_EQ(run("", Reduce{Reduction::mean, {0}}, {x}, {}).item(), 0x1p22 + 0.5);
  EXPECT_EQ(total("", List(600, 1), bf16), 256);
  EXPECT_EQ(total("accumulator=f32", List(600, 1), bf16), 600);
}

TEST(Emulated, StochasticRoundingPicksANeighbourWithoutBias) {
  struct Case {
    DType dtype;
    double start, step;
  };
  for (const Case& at : {Case{f32, 1, 0x1p-23}, Case{f64, -1, -0x1p-52}, Case{f32, 0, 0x1p-149}}) {
    constexpr std::int64_t count = 4000;
    const Tensor sums = run("rounding=stochastic", MatMul{},
                            {Tensor::of({1, 2}, {at.start, at.step}, at.dtype),
                             Tensor::of({2, 1}, {1, 0.25}, at.dtype).view({2, count}, {1, 0})},
                            {1, count});
    int away = 0;
    for (const double sum : sums.values()) {
      ASSERT_TRUE(sum == at.start || sum == at.start + at.step);
      away += sum != at.start ? 1 : 0;
    }
    EXPECT_NEAR(away, count * 0.25, 110) << at.dtype;  // four standard deviations
  }
}

TEST(Emulated, StochasticRoundingDependsOnTheSeedAndNotOnTheThreads) {
  const std::vector<Tensor> operands{uniform({41, 30}, 1), uniform({30, 37}, 2)};
  const auto digest = [&](const std::string& seed, int threads) {
    std::string result;
    with_threads(threads, [&] {
      result = sha256(run("rounding=stochastic,order=lanes,seed=" + seed, MatMul{}, operands, {41, 37}));
    });
    return result;
  };
  EXPECT_EQ(digest("1", 1), digest("1", 4));
  EXPECT_NE(digest("1", 1), digest("2", 1));
}

TEST(Emulated, EveryPrimitiveIsExactWhereNothingRounds) {
  std::uint64_t seed = 0;
  const auto whole = [&](const Shape& shape) {
    return defined(Map{Unary::ceil}, {uniform(shape, ++seed, f32, 0.5, 60)}, shape);
  };
  for (const std::string settings :
       {"operands=bf16", "order=pairwise", "order=lanes,ways=3,rounding=stochastic",
        "order=split_k,ways=2,fma=off,accumulator=f64"}) {
    for (const PrimitiveCase& use : structured_cases(f32, whole)) {
      const Tensor got = emulated::evaluate(use.primitive, use.operands, use.result,
                                            emulated::parse(settings), {Kernels::spec});
      EXPECT_TRUE(same_bits(got, spec::evaluate(use.primitive, use.operands, use.result)))
          << name_of(use.primitive);
    }
  }
}

TEST(Emulated, EveryInstructionSetGivesTheScalarBits) {
  std::mt19937_64 random(7);
  const auto pick = [&](const std::vector<std::string>& choices) {
    return choices[random() % choices.size()];
  };
  for (int trial = 0; trial < 300; ++trial) {
    const std::string settings = "accumulator=" + pick({"f32", "tf32", "f16", "bf16", "f8e4m3fn", "f8e5m2"}) +
                                 ",order=" + pick({"sequential", "pairwise", "lanes", "split_k"}) +
                                 ",rounding=" + pick({"nearest", "nearest", "truncate", "stochastic"}) +
                                 ",fma=" + pick({"on", "off"}) + ",flush=" + pick({"on", "off", "off"}) +
                                 ",ways=3";
    const double scale = std::array{1.0, 0.01, 0x1p-9, 16.0, 200.0, 1e-20, 1.2e19}[trial % 7];
    const auto make = [&](const Shape& shape) {
      List values = uniform(shape, random(), trial % 2 == 0 ? f32 : bf16, -scale, scale).values();
      for (const double special : {0.0, -0.0, inf, -inf, nan}) {
        if (!values.empty() && random() % 4 == 0) values[random() % values.size()] = special;
      }
      return Tensor::of(shape, values);
    };
    std::vector<PrimitiveCase> cases;
    if (trial % 10 == 0) cases = structured_cases(f32, make);
    cases.push_back({MatMul{}, {make({3, 9}), make({9, 75})}, {f32, {3, 75}}});
    for (const PrimitiveCase& use : cases) {
      const auto on = [&](Kernels kernels) {
        return emulated::evaluate(use.primitive, use.operands, use.result, emulated::parse(settings),
                                  {kernels});
      };
      const Tensor expected = on(Kernels::spec);
      for (const Kernels kernels : available_kernels()) {
        ASSERT_TRUE(same_bits(on(kernels), expected)) << settings << ' ' << name_of(kernels) << ' ' << scale;
      }
    }
  }
}

TEST(Emulated, EachElementOfAProductIsItsOwnDotProduct) {
  for (const DType dtype : {f32, f64}) {
    const Tensor a = uniform({2, 3, 11}, 1, dtype);
    const Tensor b = uniform({2, 11, 70}, 2, dtype);
    const Tensor product = run("order=lanes,ways=3", MatMul{}, {a, b}, {2, 3, 70});
    for (std::int64_t i = 0; i < product.size(); ++i) {
      const List row = a.view({11}, {1}, i / 70 * 11).values();
      const List column = b.view({11}, {70}, i / 210 * 770 + i % 70).values();
      ASSERT_EQ(product.at(i), dot("order=lanes,ways=3", row, column, dtype));
    }
  }
}

TEST(Emulated, AnIntegerFormatIsRefused) {
  EXPECT_TRUE(refuses<ValueError>([] { emulated::check({.accumulator = i32}); }, "use one of native, f64"));
}

TEST(Emulated, SettingsReadBackAndMistakesAreNamed) {
  const std::string all =
      "storage=bf16,operands=tf32,accumulator=f16,order=split_k,ways=3,fma=off,flush=on,rounding=stochastic,"
      "seed=7";
  EXPECT_EQ(emulated::to_string(emulated::parse(all)), all);
  EXPECT_EQ(emulated::to_string(emulated::parse(" order = pairwise, ")), "order=pairwise");
  EXPECT_TRUE(refuses<ValueError>([] { emulated::parse("operands=fp16"); }, "use one of native, f64"));
  EXPECT_TRUE(refuses<ValueError>([] { emulated::parse("lanes=3"); }, "use one of operands"));
  EXPECT_TRUE(refuses<ValueError>([] { emulated::parse("bf16"); }, "has no value"));
  EXPECT_TRUE(refuses<ValueError>([] { emulated::parse("ways=0"); }, "at least 1"));
  EXPECT_TRUE(refuses<ValueError>([] { emulated::parse("seed=-1"); }, "whole number"));
}

}  // namespace
}  // namespace halfulp::test
