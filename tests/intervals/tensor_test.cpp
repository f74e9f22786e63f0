#include "ideal/rounding.hpp"
#include "support/defined.hpp"
#include "support/primitive_cases.hpp"

namespace halfulp::test {
namespace {

using namespace ideal;
using namespace primitive;
using List = std::vector<double>;

constexpr int wide_bits = 255;

RealTensor real(const Primitive& primitive, const std::vector<RealTensor>& operands,
                const std::optional<TensorType>& type = {}) {
  return evaluate(primitive, operands, type.value_or(operands.back().type()), wide_bits);
}

RealTensor roots(const List& squares) { return real(Map{Unary::sqrt}, {RealTensor(row(squares))}); }

/// The numbers themselves, in intervals that are not points.
RealTensor blurred(const List& values) { return real(Zip{Binary::mul}, {roots(values), roots(values)}); }

RealTensor equal(const RealTensor& a, const RealTensor& b) {
  return real(Zip{Binary::equal}, {a, b}, TensorType{boolean, a.type().shape});
}

TEST(RealTensors, OnePrimitiveRoundsToItsExactResult) {
  std::mt19937_64 random(5);
  const List specials{0, -0.0, 1, -1, inf, -inf, nan, 0x1p-24};
  for (int trial = 0; trial < 80; ++trial) {
    const DType dtype = std::array{f32, f64, f16, i8}[trial % 4];
    const auto make = [&](const Shape& shape) {
      List values = uniform(shape, random(), f64, -100, 100).values();
      for (double& value : values) {
        if (dtype == i8) value = std::trunc(value);
        if (dtype != i8 && static_cast<int>(random() % 80) < trial)
          value = specials[random() % specials.size()];
      }
      return Tensor::of(shape, values, dtype);
    };
    for (const PrimitiveCase& use : structured_cases(dtype, make)) {
      std::vector<RealTensor> operands;
      operands.reserve(use.operands.size());
      for (const Tensor& operand : use.operands) {
        operands.push_back(operand.dtype() == i64 ? RealTensor(operand)
                                                  : RealTensor(operand).enclosed(wide_bits));
      }
      const Rounded got = round(real(use.primitive, operands, use.result));
      ASSERT_TRUE(same_bits(got.values, spec::evaluate(use.primitive, use.operands, use.result)))
          << name_of(use.primitive);
      ASSERT_FALSE(got.doubt) << name_of(use.primitive);
    }
  }
}

TEST(RealTensors, OnlyAUsersCastRounds) {
  const RealTensor root = roots({2});
  const auto squared_after = [&](Cast cast) {
    const RealTensor narrow = real(cast, {root}, TensorType{bf16, {1}});
    return round(real(Zip{Binary::mul}, {narrow, narrow}).retyped({f64, {1}})).values.item();
  };
  EXPECT_EQ(squared_after({bf16, Cast::Mode::carrying}), 2);
  EXPECT_EQ(squared_after({bf16}), 1.4140625 * 1.4140625);
}

TEST(RealTensors, EqualExpressionsAreKnownToBeEqual) {
  const RealTensor x = roots({2, 3, 3});
  const RealTensor largest = real(Reduce{Reduction::max, {0}}, {x}, TensorType{f32, {}});
  const Rounded ties = round(equal(x, real(Broadcast{{3}}, {largest}, x.type())));
  EXPECT_FALSE(ties.doubt);
  EXPECT_EQ(ties.values.values(), (List{0, 1, 1}));
  const RealTensor place = real(Reduce{Reduction::argmax, {0}}, {x}, TensorType{i64, {}});
  ASSERT_NE(place.known(), nullptr);
  EXPECT_EQ(place.known()->item(), 1);
  EXPECT_EQ(round(real(Map{Unary::recip}, {real(Zip{Binary::sub}, {x, x})})).values.values(),
            (List{inf, inf, inf}));
}

TEST(RealTensors, TheMeanOfEqualExpressionsIsThatExpression) {
  const RealTensor mean = real(Reduce{Reduction::mean, {0}, true}, {roots({2, 2, 2})}, TensorType{f32, {1}});
  EXPECT_FALSE(round(equal(mean, roots({2}))).doubt);
}

TEST(RealTensors, AnOpenComparisonLeavesBothBranchesInTheEnclosure) {
  const RealTensor open = equal(blurred({2, 2}), RealTensor(row({2, 2})));
  const Rounded got = round(real(Select{}, {open, RealTensor(row({5, 3})), RealTensor(row({-1, 3}))}));
  ASSERT_TRUE(got.doubt);
  EXPECT_TRUE(same_bits(got.values, row({nan, 3})));
  EXPECT_EQ(got.doubt->undecided.values(), (List{1, 0}));
  EXPECT_EQ(got.doubt->lower.values(), (List{-1, 3}));
  EXPECT_EQ(got.doubt->upper.values(), (List{5, 3}));
}

TEST(RealTensors, AnOpenIndexReachesEveryElementThatItCouldName) {
  const RealTensor index = real(Cast{i64}, {blurred({2})}, TensorType{i64, {1}});  // 1 or 2
  const RealTensor x(row({10, 20, 30}));
  const Rounded read = round(real(Gather{0}, {x, index}, TensorType{f32, {1}}));
  ASSERT_TRUE(read.doubt);
  EXPECT_EQ(read.doubt->lower.item(), 20);
  EXPECT_EQ(read.doubt->upper.item(), 30);

  const Rounded written = round(real(Scatter{0}, {x, index, RealTensor(row({1}))}, x.type()));
  ASSERT_TRUE(written.doubt);
  EXPECT_EQ(written.doubt->lower.values(), (List{10, 20, 30}));
  EXPECT_EQ(written.doubt->upper.values(), (List{10, 21, 31}));

  const Rounded risky = round(real(Gather{0}, {RealTensor(row({7, 7})), index}, TensorType{f32, {1}}));
  ASSERT_TRUE(risky.doubt);
  EXPECT_TRUE(std::isnan(risky.doubt->lower.item()));
}

TEST(RealTensors, ASumIsTheTwinOfItsAdditionsAndOppositeTermsCancel) {
  const TensorType one{f32, {1}};
  const RealTensor a = roots({2}), b = roots({3}), c = roots({5});
  const RealTensor chain = real(Zip{Binary::add}, {real(Zip{Binary::add}, {a, b}), c});
  EXPECT_FALSE(round(equal(real(AddAll{}, {a, b, RealTensor(row({0})), c}, one), chain)).doubt);
  const RealTensor rest = real(AddAll{}, {a, b, c, real(Map{Unary::neg}, {chain}), roots({7})}, one);
  EXPECT_FALSE(round(equal(rest, roots({7}))).doubt);
}

TEST(RealTensors, UnderflowOnBothSidesIsPositiveZeroOnlyAtAHighOrTheLastPrecision) {
  const RealTensor nothing = real(Zip{Binary::sub}, {blurred({2}), RealTensor(row({2}))});
  EXPECT_TRUE(round(nothing).doubt);
  EXPECT_TRUE(same_bits(round(nothing, nullptr, true).values, row({0})));
  EXPECT_TRUE(round(nothing.retyped({f64, {1}}), nullptr, true).doubt);
}

TEST(RealTensors, ATieLessSomethingBeyondMpfrsRangeIsDecided) {
  const RealTensor tiny = real(Map{Unary::exp}, {RealTensor(row({-3e38, -3e38, -1e4}))});
  const RealTensor ties(row({0, 1 + 0x3p-24, 1 + 0x3p-24}, f64));
  const Rounded got = round(real(Zip{Binary::sub}, {ties, tiny}));
  EXPECT_TRUE(same_bits(got.values, row({-0.0, 1 + 0x1p-23, 1 + 0x1p-23})));
  EXPECT_EQ(round(real(Map{Unary::ceil}, {tiny})).values.values(), (List{1, 1, 1}));
  EXPECT_EQ(round(real(Map{Unary::floor}, {real(Map{Unary::neg}, {tiny})})).values.values(),
            (List{-1, -1, -1}));
}

TEST(RealTensors, PrecisionDoublesUpToTheCap) {
  EXPECT_EQ(precisions(4096), (std::vector{127, 255, 511, 1023, 2047, 4096}));
  EXPECT_EQ(precisions(64), std::vector{64});
  EXPECT_TRUE(refuses<ValueError>([] { precisions(10); }, "give 64 to"));
}

}  // namespace
}  // namespace halfulp::test
