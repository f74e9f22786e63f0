#include <cmath>

#include "elementwise/programs.hpp"
#include "spec/spec.hpp"
#include "tensor/formats.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using Id = Writer::Id;
using std::int64_t;

std::vector<kernels::Context> fast_contexts() {
  std::vector<kernels::Context> contexts;
  for (const Kernels kernels : available_kernels()) {
    if (kernels != Kernels::spec) contexts.push_back({kernels, true});
  }
  return contexts;
}

int64_t most_ulps(const Tensor& got, const Tensor& expected) {
  int64_t most = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const int64_t distance =
        ordinal_of(got.bits_at(i), got.dtype()) - ordinal_of(expected.bits_at(i), got.dtype());
    most = std::max(most, std::abs(distance));
  }
  return most;
}

/// Evenly spaced, and then as many that shrink geometrically.
Tensor arguments(double low, double high) {
  std::vector<double> values = uniform({3000}, 1, f32, low, high).values();
  for (int i = 0; i < 3000; ++i) values.push_back(std::ldexp(values[i], -i / 40));
  return Tensor::of({6000}, values, f32);
}

TEST(Floats, ElementaryFunctionsAreWithinFiveUlps) {
  const std::tuple<Unary, double, double> domains[] = {
      {Unary::exp, -110, 88.7}, {Unary::expm1, -30, 88},   {Unary::log, 0.01, 3},   {Unary::log, 1, 1e30},
      {Unary::log1p, -1, 3},    {Unary::tanh, -11, 11},    {Unary::erf, -4.5, 4.5}, {Unary::erfc, -5, 11},
      {Unary::rsqrt, 0.01, 9},  {Unary::sigmoid, -110, 20}};
  for (const auto& [function, low, high] : domains) {
    const Tensor x = arguments(low, high);
    const Tensor expected = spec::evaluate(Map{function}, {&x, 1}, x.type());
    for (const kernels::Context& context : fast_contexts()) {
      const int64_t ulps = most_ulps(kernels::evaluate(Map{function}, {&x, 1}, x.type(), context), expected);
      EXPECT_LE(ulps, 5) << name_of(function) << " on " << name_of(context.kernels);
      EXPECT_GT(ulps, 0) << name_of(function) << " did not run in f32";
    }
  }
}

TEST(Floats, SpecialArgumentsGiveTheValuesOfTheSpecification) {
  for (const Unary function : {Unary::exp, Unary::expm1, Unary::log, Unary::log1p, Unary::tanh, Unary::erf,
                               Unary::erfc, Unary::rsqrt, Unary::sigmoid}) {
    for (const double special : {0.0, -0.0, inf, -inf, nan, -1.0, 0x1p-149, 3e38, -3e38}) {
      const Tensor x = Tensor::of({70}, std::vector(70, special), f32);
      const Tensor expected = spec::evaluate(Map{function}, {&x, 1}, x.type());
      const bool is_special = expected.at(0) == 0 || !std::isfinite(expected.at(0));
      for (const kernels::Context& context : fast_contexts()) {
        const Tensor got = kernels::evaluate(Map{function}, {&x, 1}, x.type(), context);
        EXPECT_TRUE(is_special ? static_cast<bool>(same_bits(got, expected)) : most_ulps(got, expected) <= 4)
            << name_of(function) << " of " << special << " gave " << got.at(0);
      }
    }
  }
}

void expect_near_spec(const Writer& w, double relative, double absolute = 0) {
  const std::vector<double> expected = w.run({Kernels::spec}).values();
  for (const kernels::Context& context : fast_contexts()) {
    const std::vector<double> got = w.run(context).values();
    for (std::size_t i = 0; i < got.size(); ++i)
      ASSERT_NEAR(got[i], expected[i], relative * std::abs(expected[i]) + absolute) << i;
  }
}

TEST(Floats, RowsOfAnyLengthAreAsAccurateAsTheirSteps) {
  for (const DType dtype : {f32, bf16}) {
    const double unit = std::ldexp(1, -format_of(dtype).precision);
    for (const Shape& shape : {Shape{700, 3}, Shape{70, 16}, Shape{31, 45}, Shape{4, 1100}}) {
      Writer softmax;
      const Id scores = softmax.operand(uniform(shape, 1, dtype, -4, 4));
      const Id powers = softmax.map(
          Unary::exp, softmax.zip(Binary::sub, scores, softmax.reduce(Reduction::max, scores, 1)));
      softmax.cast(softmax.zip(Binary::div, powers, softmax.reduce(Reduction::sum, powers, 1)), dtype);
      expect_near_spec(softmax, 2 * unit + 12 * 0x1p-24);

      Writer centred;
      const Id x = centred.operand(uniform(shape, 2, dtype));
      const Id deviations = centred.zip(Binary::sub, x, centred.reduce(Reduction::mean, x, 1));
      centred.cast(centred.zip(Binary::mul, deviations, centred.operand(uniform({1, shape[1]}, 3, dtype))),
                   dtype);
      expect_near_spec(centred, 2 * unit + 2 * 0x1p-24, 0x1p-24);
    }
  }
}

TEST(Floats, ARegionRunsInTheNativePrecision) {
  Writer w;
  const Id x = w.operand(uniform({100}, 1));
  w.cast(w.zip(Binary::sub, w.zip(Binary::add, x, w.number(0x1p30, x)), w.number(0x1p30, x)), f32);
  for (const kernels::Context& context : fast_contexts())
    EXPECT_EQ(w.run(context).values(), std::vector(100, 0.0));
}

TEST(Floats, ComparingAndPickingKeepsTheExactBits) {
  for (const DType dtype : {f32, bf16, f16, f8e4m3fn}) {
    // The second threshold is just below a value of f32, to which it would round.
    for (const double threshold : {0.0, 0.5 - 0x1p-40}) {
      for (const double special : {-0.0, 0.5, 0x1p-140, inf, -inf, nan}) {
        std::vector<double> values = uniform({2100}, 1).values();
        values[2000] = special;
        Writer w;
        const Id x = w.operand(Tensor::of({2100}, values, dtype));
        const Id below = w.zip(Binary::less_equal, x, w.number(threshold, x));
        w.cast(w.select(below, w.map(Unary::neg, w.map(Unary::abs, x)), w.number(2, x)), dtype);
        EXPECT_TRUE(w.fuses_exactly()) << special;
      }
    }
  }
}

TEST(Floats, SquaresThatLeaveTheRangeAreTakenInDoubles) {
  for (const double size : {1e30, 1e-30, 1e-21}) {
    const Tensor values = uniform({9, 40}, 1, f32, -size, size);
    Writer normalised;
    const Id x = normalised.operand(values);
    const Id squares = normalised.reduce(Reduction::sum, normalised.zip(Binary::mul, x, x), 1);
    normalised.cast(normalised.zip(Binary::mul, x, normalised.map(Unary::rsqrt, squares)), f32);
    expect_near_spec(normalised, 0x1p-22);

    // A comparison must not hide it.
    Writer compared;
    const Id y = compared.operand(values);
    const Id magnitude = compared.map(Unary::sqrt, compared.zip(Binary::mul, y, y));
    const Id large = compared.zip(Binary::greater, magnitude, compared.number(size / 2, y));
    compared.cast(compared.select(large, y, compared.number(0, y)), f32);
    expect_near_spec(compared, 0);
  }
}

}  // namespace
}  // namespace halfulp::test
