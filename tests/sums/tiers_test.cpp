#include <array>
#include <cmath>

#include "spec/spec.hpp"
#include "sums/draw.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using std::int64_t;

constexpr int64_t side = 32;
constexpr int64_t depth = 200;
constexpr int64_t results = side * side;

using Tiers = std::array<int64_t, 3>;

/// How many results each tier settles, after checking that they are right and that every instruction set
/// agrees on the last tier's share to within a few.
Tiers tiers_of(const Primitive& primitive, const std::vector<Tensor>& operands, const TensorType& result) {
  const Tensor expected = spec::evaluate(primitive, operands, result);
  std::vector<Tiers> all;
  for (const Kernels kernels : vector_kernels()) {
    TierCounts counts;
    EXPECT_TRUE(same_bits(on_kernels(primitive, operands, result, kernels, &counts), expected));
    all.push_back({counts.first, counts.second, counts.last});
    EXPECT_EQ(counts.first + counts.second + counts.last, expected.size());
    EXPECT_NEAR(all.back()[2], all.front()[2], 20);
  }
  return all.front();
}

Tensor matrix(DType dtype, int64_t rows, int64_t columns, const std::function<double(int64_t, int64_t)>& at) {
  std::vector<double> values(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) values[i] = at(i / columns, i % columns);
  return Tensor::of({rows, columns}, values, dtype);
}

/// Of `left` times the transpose of `right`, each given by (line, depth).
Tiers tiers_of_product(DType dtype, const std::function<double(int64_t, int64_t)>& left,
                       const std::function<double(int64_t, int64_t)>& right) {
  return tiers_of(MatMul{},
                  {matrix(dtype, side, depth, left), permuted(matrix(dtype, side, depth, right), {1, 0})},
                  {dtype, {side, side}});
}

double noise(int64_t line, int64_t k) {
  static const std::vector<double> values = uniform({2 * side * depth}, 7, f64).values();
  return values[line * depth + k];
}
double other_noise(int64_t line, int64_t k) { return noise(line + side, k); }
double one(int64_t /*line*/, int64_t /*k*/) { return 1; }

TEST(Tiers, DenseProductsStayInTheFirst) {
  for (const DType dtype : {f64, f32, bf16})
    EXPECT_GE(tiers_of_product(dtype, noise, other_noise)[0], results - 5);
}

TEST(Tiers, ExactTiesAreProvedInTheSecond) {
  for (const DType dtype : {f64, f32, f16}) {
    const double half_place = std::ldexp(1, -format_of(dtype).precision);
    const auto tie = [&](int64_t, int64_t k) { return k == 0 ? 1 : k == 150 ? half_place : 0; };
    EXPECT_EQ(tiers_of_product(dtype, tie, one), (Tiers{0, results, 0}));
  }
}

TEST(Tiers, TiesAmongProductsOfWidenedValuesSettleInOnePass) {
  const auto left = [](int64_t i, int64_t k) { return k % 8 == 0 ? round_to(noise(i, k), f32) : 0; };
  const auto right = [](int64_t j, int64_t k) { return round_to(other_noise(j, k), f32); };
  EXPECT_GE(tiers_of_product(f64, left, right)[0], results - 5);
}

TEST(Tiers, ProductsWithNoCommonNonzeroAreProvedZeroInTheSecond) {
  for (const DType dtype : {f64, f32}) {
    const auto even = [](int64_t i, int64_t k) {
      return k % 2 == 0 ? noise(i, k) * std::ldexp(1, -k / 2) : 0;
    };
    const auto odd = [](int64_t j, int64_t k) { return k % 2 == 1 ? other_noise(j, k) : 0; };
    EXPECT_EQ(tiers_of_product(dtype, even, odd), (Tiers{0, results, 0}));
  }
}

TEST(Tiers, ZerosAmongOrdinarySumsAreSignedInTheSecond) {
  // Each even column has only zero terms, which for a fourth of them are all negative.
  const auto left = [](int64_t i, int64_t k) { return k % 2 == 0 ? 1 + std::abs(noise(i, k)) : 0; };
  const auto right = [](int64_t j, int64_t k) {
    if (j % 2 == 1) return other_noise(j, k);
    return k % 2 == 0 ? -0.0 : j % 8 == 0 ? -1 : other_noise(j, k);
  };
  for (const DType dtype : {f32, bf16, f16}) {
    const Tiers tiers = tiers_of_product(dtype, left, right);
    EXPECT_NEAR(tiers[0], results / 2.0, 5);
    EXPECT_NEAR(tiers[1], results / 2.0, 5);
  }
}

TEST(Tiers, CancellationIsCompensatedInTheSecond) {
  const auto left = [](int64_t i, int64_t k) { return k < 2 ? 0x1p14 : noise(i, k); };
  const auto right = [](int64_t j, int64_t k) {
    return k < 2 ? (k == 0 ? 0x1p14 : -0x1p14) : other_noise(j, k);
  };
  const Tiers tiers = tiers_of_product(f32, left, right);
  EXPECT_GE(tiers[1], results - 5);
}

TEST(Tiers, TiesBrokenByADistantTermReachTheLast) {
  for (const DType dtype : {f64, f32}) {
    const double half_place = std::ldexp(1, -format_of(dtype).precision);
    const auto row = [&](int64_t, int64_t k) {
      return k == 0 ? 1 : k == 1 ? half_place : k == 199 ? 0x1p-140 : 0;
    };
    EXPECT_EQ(tiers_of_product(dtype, row, one), (Tiers{0, 0, results}));
    EXPECT_EQ(tiers_of(Reduce{Reduction::sum, {1}}, {matrix(dtype, side, depth, row)}, {dtype, {side}}),
              (Tiers{0, 0, side}));
  }
}

TEST(Tiers, TiesOfThreeTermsStayInTheFirst) {
  for (const DType dtype : {f64, f32, bf16}) {
    const std::vector terms{uniform({results}, 1, dtype), uniform({results}, 2, dtype),
                            uniform({results}, 3, dtype)};
    EXPECT_EQ(tiers_of(AddAll{}, terms, terms[0].type()), (Tiers{results, 0, 0}));
  }
}

TEST(Tiers, AnAttentionMaskAsTheAddendStaysInTheFirst) {
  for (const DType dtype : {f64, f32}) {
    const Tensor mask = matrix(dtype, side, side, [](int64_t i, int64_t j) { return j > i ? -inf : 0; });
    const std::vector operands{uniform({side, depth}, 1, dtype), uniform({depth, side}, 2, dtype), mask};
    EXPECT_GE(tiers_of(MatMul{}, operands, mask.type())[0], results - 5);
  }
}

/// Noise, with `special` wherever `at` holds.
Tensor spoiled(DType dtype, int64_t rows, int64_t columns, double special,
               const std::function<bool(int64_t, int64_t)>& at) {
  return matrix(dtype, rows, columns, [&](int64_t i, int64_t j) {
    return at(i, j) ? special : j % 7 == i % 9 ? 0 : noise(i, j);
  });
}

TEST(Tiers, ProductsOfInfinitiesAndNaNsDoNotReachTheLast) {
  using Where = std::function<bool(int64_t, int64_t)>;
  const std::vector<Where> places{[](int64_t, int64_t k) { return k == 3; },
                                  [](int64_t i, int64_t) { return i == 5; },
                                  [](int64_t i, int64_t k) { return k == i || k == 199 - i; }};
  for (const DType dtype : {f64, f32}) {
    for (const double special : {inf, -inf, nan}) {
      for (const Where& at : places) {
        const Tensor bad = spoiled(dtype, side, depth, special, at);
        const Tensor good = spoiled(dtype, side, depth, 1, at);
        const Tensor addend = spoiled(dtype, side, side, -special, places[0]);
        // Fewer than one row: the ties among the finite results.
        EXPECT_LE(tiers_of(MatMul{}, {bad, permuted(good, {1, 0})}, addend.type())[2], side / 2);
        EXPECT_LE(tiers_of(MatMul{}, {good, permuted(bad, {1, 0}), addend}, addend.type())[2], side / 2);
      }
    }
  }
}

TEST(Tiers, APaddedConvolutionOfInfinitiesDoesNotReachTheLast) {
  const Conv conv{Conv::Side::response, {{3}, {1}, {1}, {1}, {1}}, 1, {64}};
  for (const DType dtype : {f64, f32}) {
    for (const double special : {inf, nan}) {
      const auto outer_taps = [](int64_t, int64_t k) { return k == 0 || k == 5; };
      const std::vector operands{uniform({1, 4, 64}, 1, dtype),
                                 reshaped(spoiled(dtype, side, 12, special, outer_taps), {side, 4, 3})};
      EXPECT_EQ(tiers_of(conv, operands, {dtype, {1, side, 64}})[2], 0);
    }
  }
}

TEST(Tiers, SumsOfInfinitiesStayInTheFirstAndOverflowMakesNoNaN) {
  for (const double special : {inf, nan}) {
    const Tensor x =
        spoiled(f64, side, depth, special, [](int64_t i, int64_t k) { return i == 2 || k == 0; });
    EXPECT_EQ(tiers_of(Reduce{Reduction::mean, {1}}, {x}, {f64, {side}})[2], 0);
    EXPECT_EQ(tiers_of(Reduce{Reduction::sum, {0}}, {x}, {f64, {depth}})[2], 0);
    EXPECT_EQ(tiers_of(CumSum{1}, {x}, x.type())[2], 0);
    EXPECT_EQ(tiers_of(AddAll{}, {x, x, x}, x.type())[2], 0);
  }
  const Tensor huge = matrix(f64, side, depth, [](int64_t, int64_t k) { return k == 199 ? -inf : 0x1p1023; });
  EXPECT_EQ(tiers_of(Reduce{Reduction::sum, {1}}, {huge}, {f64, {side}})[2], 0);
  EXPECT_EQ(tiers_of(MatMul{}, {huge, Tensor::filled({f64, {depth, side}}, 4)}, {f64, {side, side}})[2], 0);
}

TEST(Sums, PaddingIsNoTerm) {
  const Conv conv{Conv::Side::response, {{3}, {1}, {1}, {1}, {1}}, 1, {2}};
  for (const DType dtype : {f64, f32}) {
    const auto convolve = [&](const std::vector<double>& image, const std::vector<double>& filter) {
      const Tensor x = Tensor::of({1, 1, 2}, image, dtype);
      return on_kernels(conv, {x, Tensor::of({1, 1, 3}, filter, dtype)}, x.type());
    };
    EXPECT_TRUE(same_bits(convolve({1, 2}, {inf, 1, 1}), Tensor::of({1, 1, 2}, {3, inf}, dtype)));
    EXPECT_TRUE(same_bits(convolve({0, 0}, {1, -1, -1}), Tensor::of({1, 1, 2}, {-0.0, 0}, dtype)));
  }
}

TEST(Sums, EverySixteenBitFactorIsReadAsItsValue) {
  for (const DType dtype : {bf16, f16}) {
    TensorBuffer every({dtype, {1, 1 << 16}});
    for (int64_t bits = 0; bits < every.size(); ++bits) every.set_bits(bits, bits);
    // Halves and triples are ties, subnormals and overflows.
    const std::vector operands{Tensor::of({5, 1}, {1, 0.5, 3, -1.5, 0.75}, dtype), std::move(every).finish()};
    expect_spec(MatMul{}, operands, {dtype, {5, 1 << 16}});
  }
}

TEST(Sums, AHugePaddingAndStrideCostNothing) {
  constexpr int64_t far = int64_t{1} << 40;
  const Conv conv{Conv::Side::response, {{1, 1}, {far, far}, {1, 1}, {far, far}, {far, far}}, 1, {1, 1}};
  const Tensor three = Tensor::of({1, 1, 1, 1}, {3});
  EXPECT_TRUE(same_bits(on_kernels(conv, {three, three}, {f32, {1, 1, 3, 3}}),
                        Tensor::of({1, 1, 3, 3}, {0, 0, 0, 0, 9, 0, 0, 0, 0})));
}

TEST(Sums, AnIndexOutOfRangeIsRefused) {
  const Tensor x = uniform({3}, 1);
  const Tensor index = Tensor::of_integers({3}, {0, -4, 3});
  EXPECT_TRUE(refuses<ValueError>([&] { on_kernels(Gather{0}, {x, index}, x.type()); },
                                  "gather: index -4 is out of range for axis 0, which has extent 3"));
  EXPECT_TRUE(
      refuses<ValueError>([&] { on_kernels(Scatter{0}, {x, index, x}, x.type()); }, "scatter: index -4"));
}

/// With small integers no order of summation rounds, so `fast` has one right answer, but for the sign of
/// zero.
void expect_fast(const Primitive& primitive, const std::vector<Tensor>& operands, const TensorType& result) {
  const std::vector<double> expected = spec::evaluate(primitive, operands, result).values();
  for (const Kernels kernels : vector_kernels()) {
    const Tensor got = on_kernels(primitive, operands, result, kernels, nullptr, true);
    if (got.type() != result || got.values() != expected) {
      throw std::runtime_error(std::string(name_of(primitive)) + " gave " + to_string(got));
    }
  }
}

TEST(Fast, SumsOfSmallIntegersAreExact) {
  for_all(200, [](Draw& draw) {
    const DType dtype = draw.among({f32, f32, f64, f16, bf16});
    const auto integers = [&](const Shape& shape) { return draw.tensor(shape, dtype, Data::small_integers); };
    const Shape sizes = draw.shape(3, 20000);
    const Tensor left = integers({sizes[0], sizes[1]});
    const Tensor addend = integers({sizes[0], sizes[2]});
    expect_fast(MatMul{}, {left, integers({sizes[1], sizes[2]}), addend}, addend.type());
    expect_fast(Reduce{Reduction::sum, {1}}, {left}, {dtype, {sizes[0]}});
    expect_fast(Reduce{Reduction::max, {0}}, {left}, {dtype, {sizes[1]}});
    expect_fast(AddAll{}, {left, left, integers(left.shape())}, left.type());
    expect_fast(CumSum{1}, {left}, left.type());

    const Shape extents = draw.shape(2, 100);
    const Window window = draw.window(extents, true);
    const Tensor image = integers(joined({2, 3}, extents));
    const Tensor filter = integers(joined({4, 3}, window.size));
    const Tensor response = integers(with_positions({2, 4}, window, extents));
    expect_fast(Conv{Conv::Side::response, window, 1, extents}, {image, filter}, response.type());
    expect_fast(Conv{Conv::Side::image, window, 1, extents}, {response, filter, image}, image.type());
    expect_fast(Conv{Conv::Side::filter, window, 1, extents}, {image, response}, filter.type());
  });
}

TEST(Fast, ConvolutionsOfShortRowsAreExactOnSmallIntegers) {
  for_all(12, [](Draw& draw) {
    const DType dtype = draw.among({f32, f32, f64, bf16});
    const Shape extents(2, draw.among({3, 7, 10, 14}));
    const Window window{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    const std::vector operands{draw.tensor(joined({1, 15}, extents), dtype, Data::small_integers),
                               draw.tensor({9, 15, 3, 3}, dtype, Data::small_integers)};
    const Conv conv{Conv::Side::response, window, 1, extents};
    expect_fast(conv, operands, {dtype, joined({1, 9}, extents)});
    expect_spec(conv, operands, {dtype, joined({1, 9}, extents)});
  });
}

TEST(Fast, AccumulatesInTheNativePrecision) {
  const std::vector operands{broadcasted(Tensor::of({3}, {0x1p24, 1, -0x1p24}), {8, 3}),
                             Tensor::filled({f32, {3, 8}}, 1)};
  EXPECT_EQ(on_kernels(MatMul{}, operands, {f32, {8, 8}}, Kernels::best, nullptr, true).at(0), 0);
  EXPECT_EQ(on_kernels(MatMul{}, operands, {f32, {8, 8}}).at(0), 1);
}

TEST(Fast, PaddingIsNoTerm) {
  const Conv conv{Conv::Side::response, {{3}, {1}, {1}, {1}, {1}}, 1, {2}};
  const std::vector operands{Tensor::of({1, 1, 2}, {1, 2}),
                             broadcasted(Tensor::of({3}, {inf, 1, 1}), {8, 1, 3})};
  EXPECT_TRUE(same_bits(on_kernels(conv, operands, {f32, {1, 8, 2}}, Kernels::best, nullptr, true),
                        broadcasted(Tensor::of({2}, {3, inf}), {1, 8, 2})));
}

}  // namespace
}  // namespace halfulp::test
