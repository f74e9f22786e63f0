#include "emulated/units.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "emulated/emulated.hpp"
#include "integer_model.hpp"
#include "support/defined.hpp"
#include "tensor/parallel.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

using List = std::vector<double>;
using std::int64_t;

Tensor product(const std::string& settings, const std::vector<Tensor>& operands,
               Kernels kernels = Kernels::best) {
  Shape shape = operands[0].shape();
  shape.back() = operands[1].shape().back();
  return emulated::evaluate(primitive::MatMul{}, operands, {f32, shape}, emulated::parse(settings),
                            {kernels::resolve(kernels)});
}

double dot_on_unit(const std::string& settings, const List& a, const List& b, double c = 0) {
  const auto k = std::ssize(a);
  return product(settings, {Tensor::of({1, k}, a), Tensor::of({k, 1}, b), Tensor::of({1, 1}, {c})}).item();
}

UnitModel model_of(const std::string& unit, const std::string& operands) {
  const std::vector<UnitModel> all = unit_models();
  return *std::ranges::find_if(
      all, [&](const UnitModel& each) { return each.unit == unit && each.operands == operands; });
}

/// Where the exponents of the factors lie.
enum class Regime : std::uint8_t {
  ordinary,
  spread,
  few_bits,
  sparse,
  subnormal,
  underflow,
  overflow,
  special
};
constexpr int regime_count = 8;

/// a[m, k], b[k, n] and c[m, n] in f32, with values that the unit's formats have.
class Problem {
 public:
  Problem(const UnitModel& model, Regime regime, int64_t m, int64_t k, int64_t n, int seed = 0)
      : regime_(regime), random_(seed * regime_count + static_cast<int>(regime)) {
    const bool half = model.accumulator == "f16";
    const Range factors{model.precision, model.least_exponent, model.largest_exponent};
    const Range totals = half ? Range{11, -14, 15} : Range{24, -126, 127};
    const int low = std::max(totals.least / 2 - 7, factors.least),
              high = std::min(totals.largest / 2, factors.largest - 1);
    const int centre = regime == Regime::underflow ? low : regime == Regime::overflow ? high - 1 : 0;
    const bool tiny = regime == Regime::subnormal;
    const bool has_infinity = model.operands.find("fn") == std::string::npos;
    operands = {draw({m, k}, factors, tiny ? factors.least - 2 : centre, has_infinity),
                draw({k, n}, factors, centre, has_infinity),
                draw({m, n}, totals, tiny ? factors.least - 1 : 2 * centre, true)};
  }

  /// Over the terms from `begin` to `end`.
  double modelled(const UnitModel& model, int64_t position, int64_t begin, int64_t end, double c) const {
    const int64_t k = operands[1].shape()[0], n = operands[1].shape()[1];
    List row, column;
    for (int64_t t = begin; t < std::min(end, k); ++t) {
      row.push_back(operands[0].at(position / n * k + t));
      column.push_back(operands[1].at(t * n + position % n));
    }
    return model.dot(row, column, c);
  }

  std::vector<Tensor> operands;

 private:
  struct Range {
    int precision, least, largest;
  };

  int below(int count) { return static_cast<int>(random_() % count); }

  Tensor draw(const Shape& shape, const Range& range, int centre, bool has_infinity) {
    const int reach =
        regime_ == Regime::spread || regime_ == Regime::few_bits ? std::min(range.largest / 2 + 1, 18) : 2;
    List values(element_count(shape));
    for (double& x : values) {
      const int exponent = std::min(centre + below(2 * reach + 1) - reach, range.largest);
      const int place =
          std::max(exponent, range.least) - (regime_ == Regime::few_bits ? 1 : range.precision - 1);
      x = std::ldexp(std::trunc(std::ldexp(1 + below(1 << 23) * 0x1p-23, exponent - place)), place);
      if (below(4) < (regime_ == Regime::sparse ? 3 : regime_ == Regime::ordinary ? 0 : 1)) x = 0;
      if (regime_ == Regime::special && below(40) == 0)
        x = has_infinity && below(4) > 0 ? HUGE_VAL : std::nan("");
      if (below(2) == 0) x = -x;
    }
    return Tensor::of(shape, values);
  }

  Regime regime_;
  std::mt19937 random_;
};

TEST(Units, TheIntegerModelCoversEveryRow) {
  std::set<std::string> ours, modelled;
  for (const emulated::UnitRow& row : emulated::unit_rows()) {
    for (const DType accumulator : {f32, f16}) {
      if (row.accumulates_in(accumulator))
        ours.insert(
            emulated::to_string({.operands = row.operands, .accumulator = accumulator, .unit = row.unit}));
    }
  }
  for (const UnitModel& model : unit_models()) modelled.insert(model.settings() + ",order=sequential");
  EXPECT_EQ(ours, modelled);
}

TEST(Units, EachGivesTheBitsOfTheIntegerModel) {
  for (int seed = 0; const UnitModel& model : unit_models()) {
    for (int regime = 0; regime < regime_count; ++regime) {
      // A short block alone, and a whole one with a short one after it.
      for (const int64_t k : {std::min(model.block - 1, 3), model.block + 1 + seed % model.block}) {
        const Problem problem(model, static_cast<Regime>(regime), 3, k, 4, ++seed);
        const Tensor got = product(model.settings() + ",addend=first", problem.operands, Kernels::spec);
        for (int64_t i = 0; i < got.size(); ++i) {
          ASSERT_TRUE(is(got.at(i), problem.modelled(model, i, 0, k, problem.operands[2].at(i))))
              << model.settings() << ", regime " << regime << ", " << k << " terms, element " << i;
        }
      }
    }
  }
}

TEST(Units, EachInstructionSetGivesTheBitsOfTheDefinition) {
  for (int seed = 0; const UnitModel& model : unit_models()) {
    for (int regime = 0; regime < regime_count; ++regime) {
      for (const int64_t k : {3, 35}) {
        const Problem problem(model, static_cast<Regime>(regime), 17 + seed % 7, k, 19, seed);
        ++seed;
        const std::string settings = model.settings() + ",addend=first";
        const Tensor expected = product(settings, problem.operands, Kernels::spec);
        for (const Kernels kernels : available_kernels()) {
          if (kernels == Kernels::spec) continue;
          ASSERT_TRUE(identical(product(settings, problem.operands, kernels), expected))
              << settings << ", regime " << regime << ", " << name_of(kernels);
        }
      }
    }
  }
}

TEST(Units, ALongProductChainsItsBlocksInEveryTile) {
  const UnitModel model = model_of("h100", "bf16");
  const Problem problem(model, Regime::ordinary, 131, 300, 260);
  const std::string settings = "unit=h100,operands=bf16,addend=first";
  std::vector<Tensor> results;
  for (const int threads : {1, 8})
    with_threads(threads, [&] { results.push_back(product(settings, problem.operands)); });
  EXPECT_TRUE(identical(results[0], results[1]));
  for (int64_t i = results[0].size() - 1; i >= 0; i -= 1297)
    ASSERT_TRUE(is(results[0].at(i), problem.modelled(model, i, 0, 300, problem.operands[2].at(i)))) << i;

  std::vector<Tensor> by_columns = problem.operands;
  for (Tensor& x : by_columns) x = permuted(permuted(x, {1, 0}).contiguous(), {1, 0});
  EXPECT_TRUE(identical(product(settings, by_columns), results[0]));
}

TEST(Units, RestartsSplitsAndALastAddendAreAddedInF32) {
  const UnitModel model = model_of("h100", "f8e4m3fn");
  const Problem problem(model, Regime::spread, 2, 300, 3);
  const auto got = [&](const std::string& more, int64_t i) {
    return product("unit=h100,operands=f8e4m3fn," + more, problem.operands).at(i);
  };
  for (int64_t i = 0; i < 6; ++i) {
    const auto c = static_cast<float>(problem.operands[2].at(i));
    const auto part = [&](int64_t begin, int64_t end, float start = 0) {
      return static_cast<float>(problem.modelled(model, i, begin, end, start));
    };
    const auto half = [](float x) { return static_cast<float>(Tensor::scalar(x, bf16).item()); };
    EXPECT_EQ(got("", i), part(0, 300) + c);
    EXPECT_EQ(got("restart=128", i), part(0, 128) + part(128, 256) + part(256, 300) + c);
    EXPECT_EQ(got("restart=128,addend=first", i), part(0, 128, c) + part(128, 256) + part(256, 300));
    EXPECT_EQ(got("order=split_k,ways=2", i), part(0, 160) + part(160, 300) + c) << "parts are whole blocks";
    EXPECT_EQ(got("order=split_k,ways=2,partials=bf16", i), half(part(0, 160)) + half(part(160, 300)) + c);
    EXPECT_EQ(got("order=split_k,ways=2,restart=128", i),
              (part(0, 128) + part(128, 160)) + (part(160, 288) + part(288, 300)) + c);
  }
}

// The example of MMA-Sim's authors, whose real value is -0.875.
TEST(Units, EachLosesItsOwnShareOfSmallTermsBesideACancellation) {
  const auto on = [](const std::string& unit) {
    return dot_on_unit("operands=f16,addend=first,unit=" + unit, {-0x1p13, -0.5, -0.25, -0.125},
                       {0x1p10, 1, 1, 1}, 0x1p23);
  };
  EXPECT_EQ(on("v100"), 0);
  EXPECT_EQ(on("a100"), -0.5);
  EXPECT_EQ(on("h100"), -0.75);
  EXPECT_EQ(on("mi100"), -0.875);
  EXPECT_EQ(on("mi250"), 0);
  EXPECT_EQ(on("mi300"), -0.5);
}

TEST(Units, NothingIsAlignedBelowTheFloor) {
  // On an a100 the small product is cut away, and so takes nothing from the subnormal.
  const List a{0x1p-70, -0x1p-80}, b{0x1p-70, 0x1p-77};
  EXPECT_EQ(dot_on_unit("unit=a100,operands=bf16", a, b), 0x1p-140);
  EXPECT_EQ(dot_on_unit("unit=h100,operands=bf16", a, b), 0x1p-140 - 0x1p-149);
}

TEST(Units, AnF32BecomesTf32ByRoundingOrByTruncation) {
  EXPECT_EQ(dot_on_unit("unit=a100,operands=tf32", {0x1.007p0}, {1}), 0x1.008p0);
  EXPECT_EQ(dot_on_unit("unit=a100,operands=tf32,rounding=truncate", {0x1.007p0}, {1}), 0x1.004p0);
}

TEST(Units, AnEmptyProductIsItsAddend) {
  for (const std::string more : {"addend=first", "addend=last,order=split_k,restart=16"})
    EXPECT_EQ(dot_on_unit("unit=h100,operands=bf16," + more, {}, {}, 0x1.000002p0), 0x1.000002p0);
}

TEST(Units, WithoutAUnitAnAddendMayComeFirstAndPartsMayBeNarrow) {
  EXPECT_EQ(dot_on_unit("", {1, 1}, {1, 1}, 0x1p24), 0x1p24 + 2);
  EXPECT_EQ(dot_on_unit("addend=first", {1, 1}, {1, 1}, 0x1p24), 0x1p24);
  EXPECT_EQ(dot_on_unit("order=split_k,ways=2,partials=bf16", {256, 1, 2, 1}, {1, 1, 1, 1}), 259);
}

TEST(Units, FusedChainsInF32HaveTheBitsOfTheDefinitionOnEachInstructionSet) {
  const UnitModel singles{
      .accumulator = "f32", .precision = 24, .least_exponent = -126, .largest_exponent = 127};
  for (int regime = 0; regime < regime_count; ++regime) {
    for (const int64_t k : {0, 2, 140}) {
      const Problem problem(singles, static_cast<Regime>(regime), 9, k, 11);
      for (const std::string settings : {"", "unit=h100,restart=16,addend=first", "operands=f8e5m2fnuz",
                                         "operands=bf16,order=split_k,ways=3,partials=f16,addend=first"}) {
        const Tensor expected = product(settings, problem.operands, Kernels::spec);
        for (const Kernels kernels : available_kernels())
          ASSERT_TRUE(identical(product(settings, problem.operands, kernels), expected))
              << settings << ", regime " << regime << ", " << k;
      }
    }
  }
}

/// c + a·b by the instruction itself, if this processor has it.
std::optional<float> by_vdpbf16ps([[maybe_unused]] const Tensor& a, [[maybe_unused]] const Tensor& b,
                                  [[maybe_unused]] float c) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vl")) {
    for (int64_t t = 0; t < a.size(); t += 2) {
      // A lane holds two bf16, with the even one in the low half.
      const auto pair = [&](const Tensor& x) {
        return std::bit_cast<float>(static_cast<std::uint32_t>(x.bits_at(t) | x.bits_at(t + 1) << 16));
      };
      asm volatile("vdpbf16ps %2, %1, %0" : "+x"(c) : "x"(pair(a)), "x"(pair(b)));
    }
    return c;
  }
#endif
  return std::nullopt;
}

TEST(Units, Vdpbf16psGivesTheBitsOfTheModelAndOfTheInstruction) {
  const UnitModel model = model_of("vdpbf16ps", "bf16");
  int executed = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const Problem problem(model, static_cast<Regime>(trial % regime_count), 1, 6, 1, trial);
    const Tensor a = Tensor::of({1, 6}, problem.operands[0].values(), bf16);
    const Tensor b = Tensor::of({6, 1}, problem.operands[1].values(), bf16);
    const double c = problem.operands[2].item();
    const double got = product("unit=vdpbf16ps,addend=first", {a, b, problem.operands[2]}).item();
    ASSERT_TRUE(is(got, problem.modelled(model, 0, 0, 6, c))) << trial;
    if (const std::optional<float> real = by_vdpbf16ps(a, b, static_cast<float>(c))) {
      ASSERT_TRUE(is(got, std::isnan(*real) ? std::nan("") : *real)) << trial;
      ++executed;
    }
  }
  RecordProperty("products by the instruction", executed);
}

TEST(Units, SettingsAreReadAsTheyAreWritten) {
  const std::string text =
      "unit=h100,operands=f8e5m2,accumulator=f16,order=split_k,ways=4,partials=bf16,restart=128,addend=first";
  EXPECT_EQ(emulated::to_string(emulated::parse(text)), text);
  EXPECT_EQ(emulated::parse("restart=32,unit=ada").restart, 32);
}

TEST(Units, WhatAUnitLacksIsRefusedWithWhatItHas) {
  const std::vector<std::pair<std::string, std::string>> refusals{
      {"unit=h200", "v100, a100, ada, h100, b200, mi100, mi250, mi300, vdpbf16ps"},
      {"unit=v100,operands=bf16", "v100 does not multiply bf16; set operands to one of f16"},
      {"operands=f8e4m3fn,unit=a100", "one of f16, bf16, tf32"},
      {"unit=mi300,operands=f8e5m2", "f8e4m3fnuz, f8e5m2fnuz"},
      {"unit=h100,operands=f32", "one of f16, bf16, tf32, f8e4m3fn, f8e5m2"},
      {"unit=h100,accumulator=bf16", "use f32 or f16"},
      {"unit=mi250,accumulator=f16", "use f32"},
      {"unit=a100,operands=bf16,accumulator=f16", "sums bf16 only in f32"},
      {"unit=h100,operands=bf16,restart=24", "blocks of 16"},
      {"unit=h100,restart=-16", "0 for never"},
      {"restart=128", "needs a unit"},
      {"addend=middle", "last, first"}};
  for (const auto& [settings, message] : refusals) {
    try {
      dot_on_unit(settings, {1}, {1});
      ADD_FAILURE() << settings;
    } catch (const ValueError& error) {
      EXPECT_NE(std::string(error.what()).find(message), std::string::npos) << error.what();
    }
  }
}

}  // namespace
}  // namespace halfulp::test
