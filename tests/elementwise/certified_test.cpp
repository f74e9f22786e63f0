// The quick tiers of a narrow composite. A bound that is too small would seldom change a rounded bit, so each
// enclosure is held against MPFR's.
#include <cmath>

#include "elementwise/programs.hpp"
#include "ideal/interval.hpp"
#include "ideal/program.hpp"
#include "ideal/real_tensor.hpp"
#include "kernels/certified/evaluate.hpp"
#include "kernels/certified/misses.hpp"
#include "tensor/buffer.hpp"
#include "tensor/step_through.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using namespace kernels::certified;
using Id = Writer::Id;
using std::int64_t;

void write_random(Writer& w, Random& random, DType dtype) {
  const auto shape = pick<Shape>(random, {{1, 1}, {9, 2}, {7, 3}, {3, 8}, {1, 21}, {2, 17}});
  std::vector<Id> values;
  for (const Shape& extents : {Shape{1, shape[1]}, Shape{shape[0], 1}, shape, shape})
    values.push_back(w.operand(some_data(random, dtype, extents)));
  for (std::uint64_t k = 1 + random() % 7; k > 0; --k)
    values.push_back(random_step(random, w, values, shape));
}

/// Whether some number lies in both.
bool meet(double high, double low, double radius, const ideal::Interval& real) {
  if (std::isnan(high)) return real.may_be_nan;
  if (real.is_nan()) return false;
  if (radius == 0 && high == 0 && low == 0 && real.is_point())
    return real.is_zero() && (mpfr_signbit(real.low) != 0) == std::signbit(high);
  spec::Real lower(2200, high), upper(2200, high);
  for (const auto& [end, reach] :
       {std::pair<mpfr_ptr, double>(lower, -radius), std::pair<mpfr_ptr, double>(upper, radius)}) {
    mpfr_add_d(end, end, low, MPFR_RNDN);
    mpfr_add_d(end, end, reach, MPFR_RNDN);
  }
  return !ideal::is_below({upper, radius > 0}, real.lower()) &&
         !ideal::is_below(real.upper(), {lower, radius > 0});
}

template <class Enclose>
void encloses_real_values(int cases, double least_known, const Enclose& enclose) {
  int64_t known = 0, all = 0;
  for_all(cases, [&](Random& random) {
    Writer w;
    write_random(w, random, pick<DType>(random, {f32, f32, bf16, f64}));
    const std::vector<ideal::RealTensor> reals(w.operands().begin(), w.operands().end());
    const ideal::RealTensor real = ideal::evaluate(w.program, reals, 191).enclosed(191);
    const spec::MpfrScope scope;
    for (const Kernels set : instruction_sets()) {
      const Balls y = enclose(w.program, std::vector<Balls>(w.operands().begin(), w.operands().end()),
                              kernels::Context{set});
      for (int64_t i = 0; i < y.high.size(); ++i, ++all) {
        const double low = y.low ? y.low->at(i) : 0, radius = y.radius ? y.radius->at(i) : 0;
        if (std::isnan(radius)) continue;
        ++known;
        if (meet(y.high.at(i), low, radius, real.intervals()[i])) continue;
        auto failure = ::testing::AssertionFailure()
                       << "element " << i << " is " << y.high.at(i) << " + " << low << " ± " << radius
                       << ", not about " << mpfr_get_d(real.intervals()[i].low, MPFR_RNDN) << ", on "
                       << name_of(set) << ", in" << w.listing();
        for (const Tensor& x : w.operands()) failure << "\n  operand: " << x.at(i % x.size());
        return failure;
      }
    }
    return ::testing::AssertionSuccess();
  });
  EXPECT_GT(known, least_known * static_cast<double>(all));
}

TEST(Enclosures, OfTheFirstTierHoldTheRealValues) {
  encloses_real_values(
      4000, 0.5,
      [](const Program& program, std::span<const Balls> operands, const kernels::Context& context) {
        Misses misses;
        return Plan(program, {}).enclose(operands, misses, context);
      });
}

TEST(Enclosures, OfTheSecondTierHoldTheRealValues) {
  encloses_real_values(
      4000, 0.8,
      [](const Program& program, std::span<const Balls> operands, const kernels::Context& context) {
        return step_through(
            program, operands,
            [&](const Primitive& primitive, std::span<const Balls> of, const TensorType& type) {
              return evaluate(primitive, of, type, Tier::second, context);
            });
      });
}

::testing::AssertionResult settles_some_as_in_the_whole(Writer& w, Random& random) {
  w.cast(w.program.steps.size() - 1, f32);
  const Tensor whole = w.run({Kernels::spec});
  TensorBuffer result(whole.type());
  std::vector<int64_t> positions;
  const auto share = pick<std::uint64_t>(random, {2, 5, 9});
  for (int64_t i = 0; i < whole.size(); ++i) {
    const bool is_missed = random() % share == 0;
    result.set_bits(i, is_missed ? 0x12345 : whole.bits_at(i));
    if (is_missed) positions.push_back(i);
  }
  settle_misses(w.program, w.operands(), positions, result.data(), {kernels::resolve(Kernels::best)});
  return same_bits(std::move(result).finish(), whole) << w.listing();
}

TEST(Misses, AreSettledAsInTheWhole) {
  for_all(1000, [](Random& random) {
    Writer w;
    write_random(w, random, f32);
    return settles_some_as_in_the_whole(w, random);
  });
}

TEST(Misses, OfEachSideOfAConvolutionAreSettledAsInTheWhole) {
  for_all(150, [](Random& random) {
    const auto groups = pick<int64_t>(random, {1, 1, 2}), batch = pick<int64_t>(random, {1, 3});
    const Shape image{batch, 4, 5}, filter{6, 4 / groups, 2}, response{batch, 6, 5};
    const auto side = pick<Conv::Side>(random, {Conv::Side::response, Conv::Side::image, Conv::Side::filter});
    Writer w;
    const auto factor = [&](const Shape& shape) {
      return w.map(Unary::tanh, w.operand(uniform(shape, random(), f32)));
    };
    const Id first = factor(side == Conv::Side::image ? response : image);
    const Id second = factor(side == Conv::Side::filter ? response : filter);
    const Shape& result = side == Conv::Side::response ? response
                          : side == Conv::Side::image  ? image
                                                       : filter;
    w.step(Conv{side, {{2}, {1}, {1}, {1}, {0}}, groups, {5}}, {first, second}, {f64, result});
    return settles_some_as_in_the_whole(w, random);
  });
}

TEST(FirstTier, KeepsWhatAFarClampLeavesUnknown) {
  const auto through = [](const auto& condition_of) {
    Writer w;
    const Id x = w.operand(Tensor::of({2, 3}, {-inf, 1, 2, 7e29, 1e35, inf})),
             y = w.operand(uniform({2, 3}, 1));
    const Id clamped =
        w.zip(Binary::maximum, w.zip(Binary::minimum, x, w.number(1e30, x)), w.number(-1e300, x));
    w.cast(w.select(w.broadcast(condition_of(w, clamped), {2, 3}), w.map(Unary::exp, y), y), f32);
    return w.fuses_exactly();
  };
  const auto is_positive = [](Writer& w, Id x) { return w.zip(Binary::greater, x, w.number(0, x)); };
  EXPECT_TRUE(through(
      [&](Writer& w, Id x) { return is_positive(w, w.cast(w.step(Cast{f32}, {x}, {f32, {2, 3}}), f64)); }));
  EXPECT_TRUE(through([&](Writer& w, Id x) {
    return w.zip(Binary::equal, w.zip(Binary::fmod, x, w.number(2, x)), w.number(0, x));
  }));
  EXPECT_TRUE(through([&](Writer& w, Id x) {
    return is_positive(w, w.step(Cast{f64}, {w.reduce(Reduction::argmax, x, 1)}, {f64, {2, 1}}));
  }));
}

TEST(Misses, ThatOnlyFractionsCouldSignAreAsTheCapHasThem) {
  Writer w;
  const Id x = w.operand(Tensor::of({1, 3}, {1, 4, -5})),
           faint = w.map(Unary::exp, w.operand(Tensor::of({1, 1}, {-1000})));
  w.cast(w.zip(Binary::sub, w.reduce(Reduction::sum, w.zip(Binary::div, x, w.number(3, x)), 1), faint), f32);
  EXPECT_TRUE(w.fuses_exactly());
}

TEST(Misses, OfProductsUnderAFiniteMaskArePositiveZerosWithNoLastTier) {
  Writer w;
  const Id weights = w.map(Unary::exp, w.operand(Tensor::filled({f32, {4, 6}}, -1e9)));
  w.cast(w.step(MatMul{}, {weights, w.operand(uniform({6, 5}, 1, f32, -2, -1))}, {f64, {4, 5}}), f32);
  TierCounts tiers;
  EXPECT_TRUE(
      same_bits(w.run({kernels::resolve(Kernels::best), false, &tiers}), Tensor::filled({f32, {4, 5}}, 0)));
  EXPECT_EQ(tiers.last, 0);
  EXPECT_TRUE(w.fuses_exactly());
}

TEST(Misses, UnderAFiniteMaskNeedNoLastTierBesideOrdinaryColumns) {
  Writer w;
  const Id weights = w.map(Unary::exp, w.operand(Tensor::of({2, 2}, {0.5, -1e9, 0.25, -1e9})));
  w.cast(w.step(MatMul{}, {w.operand(uniform({3, 2}, 1, f32, -2, -1)), weights}, {f64, {3, 2}}), f32);
  TierCounts tiers;
  w.run({kernels::resolve(Kernels::best), false, &tiers});
  EXPECT_EQ(tiers.last, 0);
  EXPECT_TRUE(w.fuses_exactly());
}

// Three times a tie, and then a few steps of f64 more or less, divided by three.
TEST(Misses, WithinAStepOfF64FromATieNeedNoLastTier) {
  std::vector<double> thrice, expected;
  for (const double sign : {-1, 1}) {
    for (const double side : {-1, 1}) {
      for (const double steps : {1, 2, 3, 4, 5}) {
        thrice.push_back(sign * (3 * (0x1p24 + 1) + side * steps * 0x1p-27));
        expected.push_back(sign * (0x1p24 + 1 + side));
      }
    }
  }
  Writer w;
  const Id x = w.operand(Tensor::of({20}, thrice, f64));
  w.cast(w.zip(Binary::div, x, w.map(Unary::sqrt, w.number(9, x))), f32);
  TierCounts tiers;
  EXPECT_TRUE(same_bits(w.run({kernels::resolve(Kernels::best), false, &tiers}), Tensor::of({20}, expected)));
  EXPECT_EQ(tiers.last, 0);
}

// Each is (1/3)·x for an x that is three times a tie, which intervals could show only at the cap.
TEST(Misses, OfAMeansGradientNeedNoLastTier) {
  std::vector<double> thrice, expected;
  for (int k = 0; k < 100; ++k) {
    thrice.push_back(3 * (0x1p24 + 2 * k + 1));
    expected.push_back(0x1p24 + 2 * k + (k % 2 == 0 ? 0 : 2));
  }
  Writer w;
  const Id x = w.operand(Tensor::of({100}, thrice, f64)), one = w.operand(Tensor::of({1}, {1}));
  w.cast(w.zip(Binary::mul, w.zip(Binary::div, one, w.number(3, one)), x), f32);
  TierCounts tiers;
  EXPECT_TRUE(
      same_bits(w.run({kernels::resolve(Kernels::best), false, &tiers}), Tensor::of({100}, expected)));
  EXPECT_EQ(tiers.last, 0);
}

}  // namespace
}  // namespace halfulp::test
