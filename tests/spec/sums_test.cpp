#include "spec/sums.hpp"

#include <boost/multiprecision/gmp.hpp>

#include "support/defined.hpp"
#include "tensor/formats.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using Rational =
    boost::multiprecision::number<boost::multiprecision::gmp_rational, boost::multiprecision::et_off>;

/// Whether no neighbour of `got` is nearer to `exact`, and `got` is even where one is as near.
::testing::AssertionResult is_nearest(double got, const Rational& exact, DType dtype) {
  const Rational size = abs(exact);
  const std::uint64_t bits = encode_float(std::abs(got), dtype);
  const auto value = [&](std::uint64_t at) {
    const double x = decode_float(at, dtype);
    // One step past the largest number is where rounding overflows.
    return std::isfinite(x) ? Rational(x)
                            : 2 * Rational(decode_float(at - 1, dtype)) - decode_float(at - 2, dtype);
  };
  const auto beats = [&](std::uint64_t other) {
    const Rational mine = abs(value(bits) - size);
    const Rational theirs = abs(value(other) - size);
    return mine < theirs || (mine == theirs && bits % 2 == 0);
  };
  if ((exact == 0 || std::signbit(got) == (exact < 0)) && (bits == 0 || beats(bits - 1)) &&
      (std::isinf(got) || beats(bits + 1))) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << got << " is not the nearest " << dtype << " to " << exact;
}

/// Few significant bits and clustered exponents, anywhere in the range: ties and cancellation are common.
std::vector<double> awkward(std::mt19937_64& random, std::size_t count, DType dtype, int spread_divisor) {
  const NumberFormat& format = format_of(dtype);
  const int centre =
      (static_cast<int>(random() % (2 * format.max_exponent)) - format.max_exponent) / spread_divisor;
  std::vector<double> values(count);
  for (double& value : values) {
    const int exponent = centre - static_cast<int>(random() % 3) * (format.precision - 1) / spread_divisor;
    const double digits = random() % 3 == 0 ? static_cast<double>(random() >> 11) * 0x1p-53
                                            : static_cast<double>(random() % 9) / 4 - 1;
    value = round_to(std::ldexp(digits, exponent), dtype);
  }
  return values;
}

double reduced(Reduction kind, const std::vector<double>& values, DType dtype = f32) {
  return defined(Reduce{kind, {0}}, {row(values, dtype)}, {}, kind >= Reduction::argmax ? i64 : dtype).item();
}

TEST(SpecSums, AreTheNearestToTheRationalResult) {
  std::mt19937_64 random(2);
  for (int trial = 0; trial < 4000; ++trial) {
    const DType dtype = std::array{f64, f32, f16, bf16, f8e5m2}[trial % 5];
    const std::vector<double> a = awkward(random, 1 + random() % 6, dtype, 1);
    const std::vector<double> b = awkward(random, a.size(), dtype, 3);
    std::vector<double> prefixes = a;
    std::vector<double> others = b;
    spec::prefix_sums(prefixes, false, dtype);
    spec::products_of_others(others, dtype);
    Rational sum;
    Rational dot;
    Rational product = 1;
    for (std::size_t i = 0; i < a.size(); ++i) {
      sum += a[i];
      dot += Rational(a[i]) * Rational(b[i]);
      product *= b[i];
      Rational rest = 1;
      for (std::size_t j = 0; j < b.size(); ++j) rest *= j == i ? 1 : b[j];
      ASSERT_TRUE(is_nearest(prefixes[i], sum, dtype));
      ASSERT_TRUE(is_nearest(others[i], rest, dtype));
    }
    ASSERT_TRUE(is_nearest(spec::sum(a, dtype), sum, dtype));
    ASSERT_TRUE(is_nearest(spec::mean(a, dtype), sum / a.size(), dtype));
    ASSERT_TRUE(is_nearest(spec::dot(a, b, dtype), dot, dtype));
    ASSERT_TRUE(is_nearest(spec::product(b, dtype), product, dtype));
  }
}

TEST(SpecSums, NeitherOverflowNorUnderflowOnTheWay) {
  EXPECT_EQ(reduced(Reduction::sum, {1e308, 1e308, 5e-324, -1e308, -1e308}, f64), 5e-324);
  EXPECT_EQ(reduced(Reduction::sum, {1, 0x1p-53, 5e-324}, f64), 1 + 0x1p-52);
  EXPECT_EQ(reduced(Reduction::prod, {0x1p1000, 0x1p1000, 0x1p-1070, 0x1p-930}, f64), 1);
  EXPECT_EQ(spec::dot(std::vector{1e300, -1e300, 3.0}, std::vector{1e300, 1e300, 2.0}, f64), 6);
}

TEST(SpecSums, ZeroIsNegativeOnlyIfEveryTermIs) {
  EXPECT_TRUE(is(reduced(Reduction::sum, {}), 0));
  EXPECT_TRUE(is(reduced(Reduction::sum, {-0.0, -0.0}), -0.0));
  EXPECT_TRUE(is(reduced(Reduction::sum, {-0.0, 0}), 0));
  EXPECT_TRUE(is(reduced(Reduction::mean, {-0.0}), -0.0));
  EXPECT_TRUE(is(reduced(Reduction::sum, {-1, 1}), 0));
  EXPECT_TRUE(is(spec::dot(std::vector{0.0, -2.0}, std::vector{-1.0, 0.0}, f32), -0.0));
  EXPECT_TRUE(same_bits(defined(CumSum{0, true, true}, {row({1, 2, -0.0})}, {3}), row({2, -0.0, 0})));
}

TEST(SpecSums, SpecialValuesAndEmptyReductionsAreAsStated) {
  EXPECT_TRUE(is(reduced(Reduction::sum, {inf, 1, -inf}), nan));
  EXPECT_TRUE(is(reduced(Reduction::mean, {-inf, 1}), -inf));
  EXPECT_TRUE(is(reduced(Reduction::mean, {}), nan));
  EXPECT_TRUE(is(reduced(Reduction::prod, {}), 1));
  EXPECT_TRUE(is(reduced(Reduction::prod, {0, inf}), nan));
  EXPECT_TRUE(is(reduced(Reduction::max, {}), -inf));
  EXPECT_TRUE(is(reduced(Reduction::min, {}, f8e4m3fn), 448));
  EXPECT_TRUE(is(reduced(Reduction::max, {}, i8), -128));
  EXPECT_TRUE(is(reduced(Reduction::max, {0, -0.0}), 0));
  EXPECT_TRUE(is(reduced(Reduction::min, {1, nan, 0}), nan));
  EXPECT_TRUE(is(spec::dot(std::vector{0.0}, std::vector{inf}, f32), nan));
  EXPECT_EQ(reduced(Reduction::argmax, {-0.0, 0, -1}), 0);
  EXPECT_EQ(reduced(Reduction::argmin, {-inf, nan, nan}), 1);
  EXPECT_EQ(reduced(Reduction::sum, {100, 100}, i8), -56);
  EXPECT_TRUE(same_bits(defined(ProdOfOthers{}, {row({-0.0, inf, 2})}, {3}), row({inf, -0.0, nan})));
  EXPECT_TRUE(same_bits(defined(ProdOfOthers{}, {row({0, 3, 2}, i32)}, {3}), row({6, 0, 0}, i32)));
}

TEST(SpecSums, ProductsOfLongRowsAreEnclosedNotExpanded) {
  // (1 + 2^-52)^n is 1 + n * 2^-52, and less than 2^-68 more.
  std::vector<double> factors(100001, 1 + 0x1p-52);
  spec::products_of_others(factors, f64);
  EXPECT_EQ(factors, std::vector(100001, 1 + 100000 * 0x1p-52));
}

}  // namespace
}  // namespace halfulp::test
