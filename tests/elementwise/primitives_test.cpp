#include <cmath>

#include "elementwise/support.hpp"
#include "spec/spec.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;

Unary unary_between(Random& random, Unary first, Unary last) {
  return static_cast<Unary>(static_cast<int>(first) +
                            random() % (static_cast<int>(last) - static_cast<int>(first) + 1));
}

Tensor every_value(DType dtype) {
  TensorBuffer buffer({dtype, {std::int64_t{1} << (8 * size_of(dtype))}});
  for (std::int64_t i = 0; i < buffer.size(); ++i) buffer.set_bits(i, i);
  return std::move(buffer).finish();
}

DType result_of(Unary function, DType dtype) {
  return function == Unary::isnan || function == Unary::isinf ? boolean : dtype;
}

DType any_dtype(Random& random) { return pick(random, random() % 2 == 0 ? float_dtypes : other_dtypes); }

TEST(Map, OfFloatsMatchesTheSpecification) {
  for_all(1000, [](Random& random) {
    const Unary function = unary_between(random, Unary::neg, Unary::isinf);
    const DType dtype = random() % 2 == 0 ? f64 : pick(random, float_dtypes);
    return matches_spec(Map{function}, {awkward_view(random, dtype, some_shape(random))},
                        result_of(function, dtype));
  });
}

TEST(Map, OfIntegersMatchesTheSpecification) {
  for_all(200, [](Random& random) {
    const Unary function = random() % 2 == 0 ? unary_between(random, Unary::neg, Unary::abs)
                                             : unary_between(random, Unary::sign, Unary::invert);
    const DType dtype = pick(random, other_dtypes);
    return matches_spec(Map{function}, {awkward_view(random, dtype, some_shape(random))},
                        result_of(function, dtype));
  });
}

TEST(Map, MatchesTheSpecificationOnEveryValueOfTheSmallFormats) {
  for (const DType dtype : {f16, bf16, f8e4m3fn, f8e5m2}) {
    const Tensor x = every_value(dtype);
    for (int k = 0; k < static_cast<int>(Unary::invert); ++k) {
      const auto function = static_cast<Unary>(k);
      EXPECT_TRUE(matches_spec(Map{function}, {x}, result_of(function, dtype)));
    }
  }
}

TEST(Map, OfALargeTensorInASmallFormatLooksUpTheSpecificationsValues) {
  Random random(2);
  for (const DType dtype : {f16, bf16, f8e4m3fn, f8e5m2}) {
    const Tensor distinct = awkward(random, dtype, {1500});
    const Tensor expected = spec::evaluate(Map{Unary::log}, {&distinct, 1}, distinct.type());
    // Rows that overlap, so that few values make a large tensor with no axis that only repeats.
    const Shape shape = {750, 751};
    const Tensor x = distinct.view(shape, {1, 1});
    for (const Kernels set : instruction_sets()) {
      TierCounts tiers;
      const Tensor got = kernels::evaluate(Map{Unary::log}, {&x, 1}, x.type(), {set, false, &tiers});
      EXPECT_TRUE(same_bits(got, expected.view(shape, {1, 1})));
      EXPECT_EQ(tiers.first + tiers.second + tiers.last, every_value(dtype).size());
    }
  }
}

TEST(Zip, OfHalfFloatsRoundsOnceAmongTheSubnormalsOfF32) {
  // Each pair of a small and a moderate value, over several binades.
  for (const DType dtype : {bf16, f16}) {
    const Tensor all = every_value(dtype);
    const auto one = static_cast<std::int64_t>(encode_float(1, dtype));
    const Shape shape = {200, 200};
    for (const Binary function : {Binary::mul, Binary::div}) {
      const std::int64_t first = function == Binary::mul ? one - 1400 : one;
      EXPECT_TRUE(
          matches_spec(Zip{function}, {all.view(shape, {1, 0}, 56), all.view(shape, {0, 7}, first)}, dtype));
    }
  }
}

TEST(Zip, OfFloatsMatchesTheSpecification) {
  for_all(1000, [](Random& random) {
    const auto function = static_cast<Binary>(random() % static_cast<int>(Binary::bit_and));
    const DType dtype = pick(random, float_dtypes);
    const Shape shape = some_shape(random);
    return matches_spec(Zip{function},
                        {awkward_view(random, dtype, shape), awkward_view(random, dtype, shape)},
                        is_comparison(function) ? boolean : dtype);
  });
}

TEST(Zip, OfIntegersMatchesTheSpecification) {
  for_all(600, [](Random& random) {
    const auto function = static_cast<Binary>(random() % binary_count);
    const DType dtype = pick(random, other_dtypes);
    const Shape shape = some_shape(random);
    std::vector<Tensor> operands = {awkward_view(random, dtype, shape), awkward_view(random, dtype, shape)};
    if (function == Binary::div || function == Binary::mod || function == Binary::fmod ||
        function == Binary::pow) {
      Tensor& divisor = operands[function == Binary::pow ? 0 : 1];
      TensorBuffer nonzero(divisor.type());
      for (std::int64_t i = 0; i < divisor.size(); ++i) {
        nonzero.set_bits(i, std::max<std::uint64_t>(divisor.bits_at(i), 1));
      }
      divisor = std::move(nonzero).finish();
    }
    return matches_spec(Zip{function}, operands, is_comparison(function) ? boolean : dtype);
  });
}

TEST(Zip, RefusesAnIntegerDivisionByZero) {
  const std::vector<Tensor> operands = {Tensor::of_integers({2}, {0, 5}), Tensor::of_integers({2}, {-1, 0})};
  for (const Binary function : {Binary::div, Binary::mod, Binary::fmod, Binary::pow}) {
    EXPECT_TRUE(refuses<ValueError>(
        [&] { kernels::evaluate(Zip{function}, operands, operands[0].type(), {Kernels::scalar}); },
        "division by zero"));
  }
}

TEST(Zip, SplitsALargeStridedTensorAmongThreads) {
  Random random(1);
  const Shape shape = {3, 107, 131};
  for (const DType dtype : {f32, f64, bf16, i32}) {
    EXPECT_TRUE(matches_spec(Zip{Binary::mul},
                             {awkward(random, dtype, shape), awkward_view(random, dtype, shape)}, dtype));
  }
}

TEST(Zip, OfRepeatedOperandsStoresEachDistinctResultOnce) {
  const TensorType type{f32, {1000, 1000}};
  const std::vector<Tensor> operands = {Tensor::filled(type, 2), Tensor::filled(type, 3)};
  const Tensor product = kernels::evaluate(Zip{Binary::mul}, operands, type, {Kernels::scalar});
  EXPECT_EQ(product.strides(), (Strides{0, 0}));
  EXPECT_EQ(product.at(999'999), 6);
}

TEST(Select, MovesBitsAsTheSpecificationDoes) {
  for_all(200, [](Random& random) {
    const DType dtype = any_dtype(random);
    const Shape shape = some_shape(random);
    return matches_spec(Select{},
                        {awkward_view(random, boolean, shape), awkward_view(random, dtype, shape),
                         awkward_view(random, dtype, shape)},
                        dtype);
  });
}

TEST(Cast, MatchesTheSpecificationBetweenAnyDtypes) {
  for_all(1500, [](Random& random) {
    const Cast cast{any_dtype(random), static_cast<Cast::Mode>(random() % 3)};
    return matches_spec(cast, {awkward_view(random, any_dtype(random), some_shape(random))}, cast.dtype);
  });
}

TEST(Cast, RoundsEveryTieOfTheSmallFormatsAndItsNeighboursOnce) {
  for (const DType dtype : {f16, bf16, f8e4m3fn, f8e5m2}) {
    const Tensor all = every_value(dtype);
    EXPECT_TRUE(matches_spec(Cast{f64}, {all}, f64));
    EXPECT_TRUE(matches_spec(Cast{f32}, {all}, f32));
    std::vector<double> values, floats;
    for (std::int64_t i = 1; i < all.size(); ++i) {
      const double half_step = (all.at(i) - all.at(i - 1)) / 2;
      const double tie = all.at(i) + half_step;
      values.insert(values.end(), {tie, std::nextafter(tie, inf), std::nextafter(tie, -inf), half_step});
      const auto narrow_tie = static_cast<float>(tie);
      floats.insert(floats.end(),
                    {tie, std::nextafterf(narrow_tie, INFINITY), std::nextafterf(narrow_tie, -INFINITY)});
    }
    EXPECT_TRUE(matches_spec(Cast{dtype}, {Tensor::of({std::ssize(floats)}, floats, f32)}, dtype));
    EXPECT_TRUE(matches_spec(Cast{dtype}, {Tensor::of({std::ssize(values)}, values, f64)}, dtype));
  }
}

}  // namespace
}  // namespace halfulp::test
