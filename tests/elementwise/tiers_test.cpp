#include <mpfr.h>

#include <cfenv>
#include <cmath>
#include <numbers>
#include <numeric>

#include "elementwise/support.hpp"
#include "kernels/elementwise/convert.hpp"
#include "kernels/elementwise/precise.hpp"
#include "spec/spec.hpp"
#include "spec/unary.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using namespace kernels::elementwise;

struct Range {
  Unary function;
  double low, high;
};

// Between them they cross every branch of every function.
const Range tier_ranges[] = {
    {Unary::rsqrt, 0, 9},    {Unary::exp, -700, 700},    {Unary::expm1, -2, 2},      {Unary::log, 0, 3},
    {Unary::log1p, -1, 2},   {Unary::sin, -9, 9},        {Unary::sin, 1e8, 2e9},     {Unary::cos, -9, 9},
    {Unary::cos, 0, 1e300},  {Unary::tan, -9, 9},        {Unary::asin, -1, 1},       {Unary::acos, -1, 1},
    {Unary::atan, -4, 4},    {Unary::sinh, -2, 2},       {Unary::sinh, 1e-8, 3e-8},  {Unary::cosh, -40, 40},
    {Unary::tanh, -3, 3},    {Unary::asinh, -3, 3},      {Unary::asinh, 1e-8, 3e-8}, {Unary::acosh, 1, 2},
    {Unary::atanh, -1, 1},   {Unary::atanh, 1e-8, 3e-8}, {Unary::sigmoid, -40, 9},   {Unary::erf, -2, 2},
    {Unary::erf, 0, 6},      {Unary::erfc, -2, 3},       {Unary::erfc, 0, 26},       {Unary::cbrt, -9, 9},
    {Unary::cbrt, 0, 1e-308}};

std::vector<double> run(Kernel kernel, const std::vector<double>& x) {
  std::vector<double> y(x.size());
  const Source source{x.data()};
  kernel(&source, y.data(), x.size());
  return y;
}

std::vector<double> combined(Binary function, const std::vector<double>& x, double constant) {
  const std::vector<double> repeated(block, constant);
  const Source operands[] = {{x.data()}, Source::repeating(repeated.data())};
  std::vector<double> y(x.size());
  basic_kernel(kernels::resolve(Kernels::best), function)(operands, y.data(), y.size());
  return y;
}

/// How far the function's value is from the nearest tie of f64, relative to that value.
double distance_to_tie(Unary function, double x) {
  const spec::Real argument(53, x);
  spec::Real value(200);
  spec::record_of(function).definition.real(value, argument, MPFR_RNDD);
  const double below = mpfr_get_d(value, MPFR_RNDD);
  const double above = mpfr_get_d(value, MPFR_RNDU);
  mpfr_sub_d(value, value, below, MPFR_RNDN);
  mpfr_sub_d(value, value, (above - below) / 2, MPFR_RNDN);
  return std::abs(mpfr_get_d(value, MPFR_RNDN) / below);
}

// The tier declines where its value is within 2^-70 of a tie. If the true value is then further away, the
// excess is the tier's own error: this sees errors that only one random argument in a million would reveal.
TEST(DoubleDouble, DeclinesOnlyWithinItsErrorOfATie) {
  const Kernels best = kernels::resolve(Kernels::best);
  const std::vector<double> unit = uniform({4096}, 2, f64, 0, 1).values();
  std::vector<std::uint32_t> declined(unit.size());
  for (const auto& [function, low, high] : tier_ranges) {
    std::vector<double> hard;
    for (int round = 0; round < 4000 && hard.size() < 32; ++round) {
      const double scale = (high - low) * (1 - round * std::numbers::e * 1e-5);
      const std::vector<double> x = combined(Binary::add, combined(Binary::mul, unit, scale), low);
      const std::size_t count =
          find_nans(best, run(precise_kernel(best, function), x).data(), x.size(), declined.data());
      for (std::size_t k = 0; k < count; ++k) hard.push_back(x[declined[k]]);
    }
    ASSERT_GE(hard.size(), 32) << name_of(function);
    for (const double argument : hard) {
      EXPECT_LT(distance_to_tie(function, argument), 0x1p-70 + 0x1p-74)
          << name_of(function) << "(" << argument << ")";
    }
    EXPECT_TRUE(matches_spec(Map{function}, {Tensor::of({std::ssize(hard)}, hard, f64)}, f64));
  }
}

TEST(Map, MatchesTheSpecificationOnOrdinaryArguments) {
  for (const auto& [function, low, high] : tier_ranges) {
    for (const DType dtype : {f64, f32}) {
      EXPECT_TRUE(matches_spec(Map{function}, {uniform({1500}, 3, dtype, low, high)}, dtype));
    }
  }
}

TEST(Map, MatchesTheSpecificationWhereResultsUnderflowOrOverflow) {
  const Range edges[] = {{Unary::exp, -747, -707},     {Unary::exp, 709, 711},  {Unary::expm1, 709, 711},
                         {Unary::sigmoid, -747, -707}, {Unary::erfc, 26, 28},   {Unary::sinh, -712, -709},
                         {Unary::cosh, 709, 712},      {Unary::exp, -105, -86}, {Unary::exp, 88, 89},
                         {Unary::sigmoid, -105, -86},  {Unary::erfc, 9, 11},    {Unary::log, 0, 1e-307}};
  for (const auto& [function, low, high] : edges) {
    for (const DType dtype : {f64, f32}) {
      EXPECT_TRUE(matches_spec(Map{function}, {uniform({1000}, 4, dtype, low, high)}, dtype));
    }
  }
}

TEST(Map, MatchesTheSpecificationNextToMultiplesOfHalfPi) {
  std::vector<double> x = {std::ldexp(6381956970095103, 797)};  // the double that comes closest to one
  for (int k = 1; k < 400; ++k) x.push_back(k * std::numbers::pi / 2 * (k % 2 == 0 ? 1 : 3'000'001));
  for (const Unary function : {Unary::sin, Unary::cos, Unary::tan}) {
    EXPECT_TRUE(matches_spec(Map{function}, {Tensor::of({std::ssize(x)}, x, f64)}, f64));
  }
}

TEST(Pow, MatchesTheSpecificationForAConstantExponent) {
  for_all(400, [](Random& random) {
    const DType dtype = pick(random, float_dtypes);
    const auto exponent =
        pick<double>(random, {0, 1, 2, 3, 4, 7, 32, 33, -1, -2, -3, -32, 0.5, -0.5, 1.5, inf, nan});
    return matches_spec(Zip{Binary::pow},
                        {awkward(random, dtype, {200}), Tensor::filled({dtype, {200}}, exponent)}, dtype);
  });
}

TEST(Pow, SettlesTheTiesOfCubesWithoutMultiplePrecision) {
  std::vector<double> x(999);
  std::iota(x.begin(), x.end(), 210'000);  // the odd ones have cubes of 54 bits
  const std::vector<Tensor> operands = {Tensor::of({999}, x, f64), Tensor::filled({f64, {999}}, 3)};
  TierCounts tiers;
  kernels::evaluate(Zip{Binary::pow}, operands, operands[0].type(), {Kernels::scalar, false, &tiers});
  EXPECT_EQ(tiers.last, 0);
  EXPECT_TRUE(matches_spec(Zip{Binary::pow}, operands, f64));
}

TEST(Pow, MatchesTheSpecificationOverTheWholeRangeOfResults) {
  for (const DType dtype : {f64, f32}) {
    const double reach = dtype == f64 ? 1100 : 160;
    EXPECT_TRUE(matches_spec(Zip{Binary::pow},
                             {uniform({9000}, 5, dtype, 0.4, 2.2), uniform({9000}, 6, dtype, -reach, reach)},
                             dtype));
  }
}

struct Counts {
  std::int64_t first, second, last;
};

Counts tiers_of(Unary function, const Tensor& x) {
  TierCounts tiers;
  kernels::evaluate(Map{function}, {&x, 1}, x.type(), {kernels::resolve(Kernels::best), false, &tiers});
  return {tiers.first, tiers.second, tiers.last};
}

TEST(Tiers, AreEachReachedByAnArgumentCloseEnoughToATie) {
  // exp(2^-24) is 2^-49 above a tie of f32. sigmoid(2^-23) is 2^-74 below one.
  const Tensor x = Tensor::of({2}, {1, 0x1p-24});
  EXPECT_EQ(tiers_of(Unary::exp, x).first, 1);
  EXPECT_EQ(tiers_of(Unary::exp, x).second, 1);
  EXPECT_TRUE(matches_spec(Map{Unary::exp}, {x}, f32));
  const Tensor closer = Tensor::of({1}, {0x1p-23});
  EXPECT_EQ(tiers_of(Unary::sigmoid, closer).last, 1);
  EXPECT_TRUE(matches_spec(Map{Unary::sigmoid}, {closer}, f32));
}

TEST(Tiers, SettleMasksZerosAndSaturatedTailsWithoutMultiplePrecision) {
  for (const DType dtype : {f64, f32, bf16}) {
    const Tensor x = Tensor::of({11}, {-inf, -3e38, -1e4, -720, -50, -0.0, 0, 50, 1e4, 3e38, nan}, dtype);
    for (const Unary function : {Unary::exp, Unary::expm1, Unary::log, Unary::log1p, Unary::tanh,
                                 Unary::sigmoid, Unary::erf, Unary::erfc}) {
      EXPECT_EQ(tiers_of(function, x).last, 0) << name_of(function) << " of " << dtype;
    }
  }
}

TEST(Tiers, SettleOverflowsAndChunksOutsideTheDomainInTheFirst) {
  for (const DType dtype : {f32, f16, f8e4m3fn}) {
    const std::pair<Unary, Tensor> cases[] = {{Unary::exp, Tensor::of({4}, {1, 400, 1e4, inf}, dtype)},
                                              {Unary::expm1, Tensor::of({4}, {1, 400, 1e4, inf}, dtype)},
                                              {Unary::asin, Tensor::of({4}, {2, -inf, nan, -3}, dtype)}};
    for (const auto& [function, x] : cases) {
      EXPECT_EQ(tiers_of(function, x).first, 4) << name_of(function) << " of " << dtype;
      EXPECT_TRUE(matches_spec(Map{function}, {x}, dtype));
    }
  }
}

TEST(Map, IgnoresTheCallersRoundingModeAndFlushing) {
  Random random(7);
  for (const DType dtype : {f64, f32, f16}) {
    const Tensor x = awkward(random, dtype, {40'000});
    for (const Unary function : {Unary::exp, Unary::recip, Unary::round}) {
      const kernels::Context context{kernels::resolve(Kernels::best)};
      const Tensor expected = kernels::evaluate(Map{function}, {&x, 1}, x.type(), context);
      std::fenv_t original;
      std::fegetenv(&original);
      std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
      __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040U);
#endif
      Tensor got = x;
      with_threads(3, [&] { got = kernels::evaluate(Map{function}, {&x, 1}, x.type(), context); });
      std::fesetenv(&original);
      EXPECT_TRUE(same_bits(got, expected));
    }
  }
}

}  // namespace
}  // namespace halfulp::test
