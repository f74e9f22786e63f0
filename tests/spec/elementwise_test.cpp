#include <mpfr.h>

#include <cfenv>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "support/defined.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using spec::binary;
using spec::unary;

template <class Function>
Function named(const std::string& name, int count) {
  for (int i = 0; i < count; ++i) {
    if (name_of(static_cast<Function>(i)) == name) return static_cast<Function>(i);
  }
  throw std::invalid_argument(name);
}

Tensor zipped(Binary function, const std::vector<std::int64_t>& a, const std::vector<std::int64_t>& b,
              DType dtype) {
  const Shape shape{std::ssize(a)};
  return defined(Zip{function}, {Tensor::of_integers(shape, a, dtype), Tensor::of_integers(shape, b, dtype)},
                 shape);
}

Tensor cast(const Tensor& x, DType dtype, Cast::Mode mode = Cast::Mode::rounding) {
  return defined(Cast{dtype, mode}, {x}, x.shape(), dtype);
}

TEST(SpecFunctions, AgreeWithMpmathToTheBit) {
  std::ifstream table("tests/data/elementary.txt");
  int rows = 0;
  for (std::string line; std::getline(table, line); ++rows) {
    std::istringstream words(line);
    std::string name;
    std::string dtype;
    words >> name >> dtype;
    std::vector<double> numbers;
    for (std::string word; words >> word;) numbers.push_back(std::strtod(word.c_str(), nullptr));
    const double got =
        numbers.size() == 2
            ? unary(named<Unary>(name, unary_count), numbers[0], dtype_named(dtype))
            : binary(named<Binary>(name, binary_count), numbers[0], numbers[1], dtype_named(dtype));
    EXPECT_TRUE(is(got, numbers.back())) << line;
  }
  EXPECT_GT(rows, 900);
}

TEST(SpecFunctions, ArithmeticIsTheProcessors) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    const auto a = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    const auto b = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
    const auto canonical = [](float x) { return std::isnan(x) ? nan : double{x}; };
    ASSERT_TRUE(is(binary(Binary::add, a, b, f32), canonical(a + b)));
    ASSERT_TRUE(is(binary(Binary::mul, a, b, f32), canonical(a * b)));
    ASSERT_TRUE(is(binary(Binary::div, a, b, f32), canonical(a / b)));
    ASSERT_TRUE(is(binary(Binary::fmod, a, b, f32), canonical(std::fmod(a, b))));
    ASSERT_TRUE(is(unary(Unary::sqrt, a, f32), canonical(std::sqrt(a))));
  }
}

TEST(SpecFunctions, SpecialValuesFollowIeee) {
  struct Row {
    Unary function;
    double x, y;
  };
  for (const Row& row :
       std::vector<Row>{{Unary::rsqrt, -0.0, -inf}, {Unary::rsqrt, 0, inf},     {Unary::rsqrt, inf, 0},
                        {Unary::sqrt, -0.0, -0.0},  {Unary::recip, -0.0, -inf}, {Unary::log, -0.0, -inf},
                        {Unary::log1p, -1, -inf},   {Unary::log1p, -0.0, -0.0}, {Unary::expm1, -inf, -1},
                        {Unary::atanh, -1, -inf},   {Unary::sin, inf, nan},     {Unary::sigmoid, -inf, 0},
                        {Unary::sigmoid, inf, 1},   {Unary::sigmoid, -0.0, .5}, {Unary::sigmoid, nan, nan},
                        {Unary::neg, nan, nan},     {Unary::sign, -0.0, -0.0},  {Unary::sign, -inf, -1},
                        {Unary::round, -0.5, -0.0}, {Unary::round, 2.5, 2},     {Unary::ceil, -0.5, -0.0},
                        {Unary::floor, -0.5, -1},   {Unary::erfc, -inf, 2},     {Unary::abs, -0.0, 0}}) {
    for (const DType dtype : {f64, bf16}) {
      EXPECT_TRUE(is(unary(row.function, row.x, dtype), row.y)) << name_of(row.function) << ' ' << row.x;
    }
  }
  EXPECT_TRUE(is(binary(Binary::pow, nan, 0, f32), 1));
  EXPECT_TRUE(is(binary(Binary::pow, 1, nan, f32), 1));
  EXPECT_TRUE(is(binary(Binary::pow, -1, inf, f32), 1));
  EXPECT_TRUE(is(binary(Binary::pow, -0.0, -3, f32), -inf));
  EXPECT_TRUE(is(binary(Binary::pow, -inf, 0.5, f32), inf));
  EXPECT_TRUE(is(binary(Binary::pow, -8, 0.5, f32), nan));
  EXPECT_TRUE(is(binary(Binary::sub, 1, 1, f32), 0));
  EXPECT_TRUE(is(binary(Binary::maximum, -0.0, 0, f32), 0));
  EXPECT_TRUE(is(binary(Binary::minimum, 0, -0.0, f32), -0.0));
  EXPECT_TRUE(is(binary(Binary::minimum, 0, -nan, f32), nan));
  EXPECT_TRUE(is(binary(Binary::mul, 256, 2, f8e4m3fn), nan));
  EXPECT_TRUE(is(binary(Binary::add, 448, 16, f8e4m3fn), 448));
}

TEST(SpecFunctions, ModHasPythonsSigns) {
  EXPECT_TRUE(is(binary(Binary::mod, 6, -3, f64), -0.0));
  EXPECT_TRUE(is(binary(Binary::mod, -6, 3, f64), 0));
  EXPECT_TRUE(is(binary(Binary::mod, -1e-300, 3, f64), 3));
  EXPECT_TRUE(is(binary(Binary::mod, -1, inf, f64), inf));
  EXPECT_TRUE(is(binary(Binary::mod, 1, inf, f64), 1));
  EXPECT_TRUE(is(binary(Binary::mod, 1, 0, f64), nan));
  EXPECT_TRUE(is(binary(Binary::fmod, -6, 3, f64), -0.0));
}

TEST(SpecFunctions, ReachTheirLimitsAtHugeAndTinyArguments) {
  // Up to the last that is finite.
  for (int power = 0; power <= 1324; ++power) {
    const double x = 1024 * std::pow(1.7, power);
    ASSERT_TRUE(is(unary(Unary::exp, x, f64), inf));
    ASSERT_TRUE(is(unary(Unary::exp, -x, f64), 0));
    ASSERT_TRUE(is(unary(Unary::expm1, x, f64), inf));
    ASSERT_TRUE(is(unary(Unary::expm1, -x, f64), -1));
    ASSERT_TRUE(is(unary(Unary::sinh, -x, f64), -inf));
    ASSERT_TRUE(is(unary(Unary::cosh, x, f64), inf));
    ASSERT_TRUE(is(unary(Unary::tanh, -x, f64), -1));
    ASSERT_TRUE(is(unary(Unary::erf, x, f64), 1));
    ASSERT_TRUE(is(unary(Unary::erfc, x, f64), 0));
    ASSERT_TRUE(is(unary(Unary::erfc, -x, f64), 2));
    ASSERT_TRUE(is(unary(Unary::sigmoid, x, f64), 1));
    ASSERT_TRUE(is(unary(Unary::sigmoid, -x, f64), 0));
    ASSERT_TRUE(is(unary(Unary::sigmoid, 0x1p-50 / x, f64), 0.5));
    ASSERT_TRUE(is(binary(Binary::pow, 0.25, x, f64), 0));
    ASSERT_TRUE(is(binary(Binary::pow, x, x, f64), inf));
  }
}

TEST(SpecFunctions, IgnoreAndKeepTheCallersSettings) {
  const mpfr_exp_t emin = mpfr_get_emin();
  mpfr_set_emin(-10);
  mpfr_flags_clear(MPFR_FLAGS_ALL);
  std::fesetround(FE_DOWNWARD);
  const double tiny = binary(Binary::div, 0x1p-1070, 10, f64);
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(mpfr_get_emin(), -10);
  EXPECT_EQ(mpfr_flags_save(), 0U);
  mpfr_set_emin(emin);
  EXPECT_TRUE(is(tiny, 0x1p-1073));
}

TEST(SpecCast, RoundsOnce) {
  EXPECT_EQ(cast(row({0x1.0020000001p0}, f64), f16).item(), 0x1.004p0);
  const std::int64_t above_tie = (1LL << 60) + (1LL << 36) + 1;
  EXPECT_TRUE(same_bits(cast(Tensor::of_integers({2}, {above_tie, -above_tie}), f32),
                        row({0x1.000002p60, -0x1.000002p60})));
  EXPECT_EQ(cast(cast(Tensor::of_integers({1}, {-1}), u64), f64).item(), 0x1p64);
}

TEST(SpecCast, OverflowsOrSaturatesAsAsked) {
  const Tensor x = row({1e6, -inf, nan});
  EXPECT_TRUE(same_bits(cast(x, f16), row({inf, -inf, nan}, f16)));
  EXPECT_TRUE(same_bits(cast(x, f8e4m3fn), row({nan, nan, nan}, f8e4m3fn)));
  EXPECT_TRUE(same_bits(cast(x, f8e4m3fn, Cast::Mode::saturating), row({448, -448, nan}, f8e4m3fn)));
  EXPECT_EQ(cast(Tensor::of_integers({1}, {INT64_MIN}), f8e4m3fn, Cast::Mode::saturating).item(), -448);
  EXPECT_TRUE(same_bits(cast(row({1e6, -inf, nan, -2.9}), i8), row({127, -128, 0, -2}, i8)));
  EXPECT_EQ(cast(row({0x1p63, -1}), i64).integers(), (std::vector<std::int64_t>{INT64_MAX, -1}));
  EXPECT_TRUE(same_bits(cast(row({nan, -0.0, 1e-45}), boolean), row({1, 0, 1}, boolean)));
  EXPECT_TRUE(same_bits(cast(row({256, -1}, i32), u8), row({0, 255}, u8)));
  EXPECT_TRUE(same_bits(cast(row({256, 0}, i32), boolean), row({1, 0}, boolean)));
}

TEST(SpecCast, CleansANanThatMovingKeeps) {
  const std::uint32_t payload = 0xffc00123;
  const Tensor x = Tensor::copy_of({f32, {}}, std::as_bytes(std::span(&payload, 1)));
  EXPECT_EQ(cast(x, f32).bits_at(0), 0x7fc00000U);
  EXPECT_EQ(defined(Select{}, {Tensor::scalar(1, boolean), x, x}, {}, f32).bits_at(0), payload);
  EXPECT_EQ(defined(Reshape{{1}}, {x}, {1}).bits_at(0), payload);
}

TEST(SpecIntegers, WrapAndDivideAsStated) {
  using List = std::vector<std::int64_t>;
  EXPECT_EQ(zipped(Binary::div, {INT64_MIN, -7}, {-1, 2}, i64).integers(), (List{INT64_MIN, -3}));
  EXPECT_EQ(zipped(Binary::mod, {INT64_MIN, -7, 7}, {-1, 2, -2}, i64).integers(), (List{0, 1, -1}));
  EXPECT_EQ(zipped(Binary::fmod, {-7, 7}, {2, -2}, i8).integers(), (List{-1, 1}));
  EXPECT_EQ(zipped(Binary::mul, {200}, {2}, u8).integers(), (List{144}));
  EXPECT_EQ(zipped(Binary::pow, {3, 2, -1, -1, 0}, {5, -1, -3, -2, 0}, i8).integers(),
            (List{-13, 0, -1, 1, 1}));
  EXPECT_EQ(zipped(Binary::shift_left, {1, 1, 1}, {7, 8, -1}, i8).integers(), (List{-128, 0, 0}));
  EXPECT_EQ(zipped(Binary::shift_right, {-8, -8, 8}, {2, 64, -1}, i64).integers(), (List{-2, -1, 0}));
  EXPECT_EQ(defined(Map{Unary::abs}, {row({-128, -3}, i8)}, {2}).integers(), (List{-128, 3}));
  EXPECT_EQ(defined(Map{Unary::invert}, {row({0, 1}, boolean)}, {2}).integers(), (List{1, 0}));
  EXPECT_EQ(defined(Zip{Binary::less}, {row({1}, u64), row({0x1p63}, u64)}, {1}, boolean).item(), 1);
  for (const Binary function : {Binary::div, Binary::mod, Binary::fmod}) {
    EXPECT_TRUE(refuses<ValueError>([&] { zipped(function, {1}, {0}, i32); }, "division by zero"));
  }
}

}  // namespace
}  // namespace halfulp::test
