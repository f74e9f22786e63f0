#include <cmath>

#include "elementwise/programs.hpp"
#include "kernels/fused/schedule.hpp"
#include "tensor/formats.hpp"
#include "tensor/storage.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using Id = Writer::Id;

TEST(Program, GivesTheBitsOfItsDefinition) {
  for_all(2500, [](Random& random) {
    const auto shape =
        pick<Shape>(random, {{1, 1}, {20, 2}, {13, 3}, {5, 8}, {1, 45}, {4, 17}, {3, 64}, {2, 0}});
    const DType dtype = pick<DType>(random, {f32, f32, f32, f64, bf16, f16});
    Writer w;
    std::vector<Id> values;
    for (const Shape& extents : {Shape{1, shape[1]}, Shape{shape[0], 1}, shape, shape}) {
      values.push_back(w.operand(some_data(random, dtype, extents)));
    }
    for (std::uint64_t k = shape[1] == 0 ? 0 : random() % 10; k > 0; --k) {
      values.push_back(random_step(random, w, values, shape));
    }
    if (dtype != f64 || random() % 2 == 0) w.cast(values.back(), dtype);
    return w.fuses_exactly();
  });
}

TEST(Program, AProductThatIsNarrowedIsRoundedOnce) {
  for_all(300, [](Random& random) {
    const auto rows = pick<std::int64_t>(random, {1, 5, 24}),
               columns = pick<std::int64_t>(random, {1, 8, 19});
    const auto depth = pick<std::int64_t>(random, {3, 40, 130});
    const DType dtype = pick<DType>(random, {f32, f32, bf16, f16, f8e4m3fn});
    Tensor left = some_data(random, f64, {rows, depth}), right = some_data(random, f64, {depth, columns});
    if (random() % 3 == 0) {
      // A tie of the dtype, broken by a term that f64 may or may not hold, from factors whose squares may not
      // fit.
      const double scale = std::ldexp(1, pick<int>(random, {0, -600, 600}));
      std::vector<double> terms(rows * depth);
      for (std::int64_t i = 0; i < rows; ++i) {
        terms[i * depth] = scale;
        terms[i * depth + 1] = std::ldexp(scale, -format_of(dtype).precision);
        terms[i * depth + 2] =
            scale * pick<double>(random, {0, 0x1p-52, -0x1p-53, 0x1.1p-53, 0x1p-54, 0x1p-80});
      }
      left = Tensor::of({rows, depth}, terms, f64);
      right = Tensor::filled({f64, {depth, columns}}, 1 / scale);
    }
    Writer w;
    std::vector<Id> operands{w.operand(left), w.operand(right)};
    if (random() % 3 == 0) operands.push_back(w.operand(some_data(random, f64, {rows, columns})));
    Id product = w.step(MatMul{}, operands, {f64, {rows, columns}});
    if (random() % 2 == 0) product = w.step(Permute{{1, 0}}, {product}, {f64, {columns, rows}});
    w.cast(product, dtype);
    return w.fuses_exactly();
  });
}

Id softmax_terms(Writer& w, Id x) {
  return w.map(Unary::exp, w.zip(Binary::sub, x, w.reduce(Reduction::max, x, 1)));
}

Id softmax(Writer& w, Id x) {
  const Id terms = softmax_terms(w, x);
  return w.zip(Binary::div, terms, w.reduce(Reduction::sum, terms, 1));
}

Id softmax_gradient(Writer& w, Id x, Id g) {
  const Id y = softmax(w, x);
  return w.zip(Binary::mul, y, w.zip(Binary::sub, g, w.reduce(Reduction::sum, w.zip(Binary::mul, g, y), 1)));
}

Id layer_norm(Writer& w, Id x, Id weight) {
  const Id centred = w.zip(Binary::sub, x, w.reduce(Reduction::mean, x, 1));
  const Id variance = w.reduce(Reduction::mean, w.zip(Binary::mul, centred, centred), 1);
  const Id scale = w.map(Unary::rsqrt, w.zip(Binary::add, variance, w.number(1e-5, variance)));
  return w.zip(Binary::mul, w.zip(Binary::mul, centred, scale), weight);
}

std::size_t regions_of(const Writer& w) {
  const kernels::fused::Schedule schedule = kernels::fused::schedule_of(w.program);
  return std::count_if(schedule.stages.begin(), schedule.stages.end(), [](const auto& stage) {
    return std::holds_alternative<kernels::fused::Region>(stage.work);
  });
}

TEST(Program, FusesRecipesOverRowsOfAnyLengthIntoOneRegion) {
  for (const Shape& shape : {Shape{900, 10}, Shape{33, 300}, Shape{4, 2501}}) {
    for (const DType dtype : {f32, f64}) {
      for (int recipe = 0; recipe < 3; ++recipe) {
        Writer w;
        const Id x = w.operand(uniform(shape, 1, dtype, -9, 9));
        const Id other = w.operand(uniform({recipe == 0 ? 1 : shape[0], shape[1]}, 2, dtype));
        if (recipe == 0) w.cast(layer_norm(w, x, other), dtype);
        if (recipe == 1) w.cast(softmax_gradient(w, x, other), dtype);
        if (recipe == 2) w.cast(w.map(Unary::log1p, w.sum_and(-1, softmax_terms(w, x), 1)), dtype);
        EXPECT_EQ(regions_of(w), 1);
        EXPECT_TRUE(w.fuses_exactly());
      }
    }
  }
}

TEST(Program, BroadcastsAlongChannelsOfAnySize) {
  for (const std::int64_t pixels : {49, 196, 1009, 3136, 3137}) {
    Writer w;
    const Id x = w.operand(uniform({2, 3, pixels}, 1));
    const Id scale = w.map(Unary::exp, w.operand(uniform({1, 3, 1}, 2)));
    w.cast(w.map(Unary::tanh, w.zip(Binary::mul, x, scale)), f32);
    EXPECT_TRUE(w.fuses_exactly());
  }
}

TEST(Program, StoresNothingButItsResult) {
  Writer w;
  w.cast(softmax(w, w.operand(uniform({1024, 256}, 1))), f32);
  w.run({Kernels::scalar});  // its scratch memory stays
  const std::int64_t before = storage_use().live_bytes;
  reset_storage_peak();
  w.run({Kernels::scalar});
  EXPECT_LT(storage_use().peak_bytes - before, 2 * 4 * 1024 * 256);
}

TEST(RowSums, AreRoundedOnceAtTiesAndUnderCancellation) {
  for_all(400, [](Random& random) {
    const Shape shape{6, pick<std::int64_t>(random, {2, 3, 4, 7, 12, 16, 50})};
    std::vector<double> terms(element_count(shape));
    const double scale = std::ldexp(1, pick<int>(random, {0, 0, 0, -790, -1030, 995}));
    for (double& term : terms) {
      term = scale * pick<double>(
                         random, {1, -1, 1, 3, 0, -0.0, 0x1p-53, -0x1p-53, 0x1.8p-52, 1 + 0x1p-52, 0x1p-110});
    }
    Writer w;
    const Id x = w.operand(Tensor::of(shape, terms, f64));
    w.cast(random() % 3 == 0 ? w.sum_and(-scale, x, 1) : w.reduce(static_cast<Reduction>(random() % 2), x, 1),
           f64);
    return w.fuses_exactly();
  });
}

TEST(FirstTier, SettlesNearlyAllOfOrdinaryData) {
  std::vector<double> scores = uniform({200, 100}, 1, f32, -5, 5).values();
  for (std::size_t i = 0; i < scores.size(); i += 3) scores[i] = i % 2 == 0 ? -inf : -3.4e38;
  Writer w;
  w.cast(softmax_gradient(w, w.operand(Tensor::of({200, 100}, scores)), w.operand(uniform({200, 100}, 2))),
         f32);
  TierCounts tiers;
  w.run({kernels::resolve(Kernels::best), false, &tiers});
  EXPECT_GT(tiers.first, 19'000);
  EXPECT_TRUE(w.fuses_exactly());
}

// The recipe's value is moved onto a tie of f32, or a few f64 steps from it. The first tier cannot round it.
TEST(FirstTier, LeavesValuesAtATieToTheOthers) {
  for_all(600, [](Random& random) {
    const Shape shape{4, 16};
    const std::vector<Tensor> data = {uniform(shape, random(), f32, 0, 3),
                                      uniform(shape, random(), f32, -9, 9)};
    const std::uint64_t seed = random();
    const auto write = [&](Writer& w) {
      Random steps(seed);
      std::vector<Id> values = {w.operand(data[0]), w.operand(data[1])};
      values.push_back(
          w.map(pick<Unary>(steps, {Unary::exp, Unary::erfc, Unary::erf, Unary::sigmoid}), values[1]));
      for (std::uint64_t k = steps() % 6; k > 0; --k) values.push_back(random_step(steps, w, values, shape));
      return w.cast(values.back(), f64);
    };
    Writer wide;
    write(wide);
    const Tensor y = wide.run({kernels::resolve(Kernels::best)});
    std::vector<double> factors = y.values();
    for (double& factor : factors)
      factor = (1 + 0x1p-24 + 0x1p-52 * static_cast<double>(random() % 3)) / factor;
    Writer w;
    const Id value = write(w);
    w.cast(w.zip(Binary::mul, value, w.operand(Tensor::of(y.shape(), factors, f64))), f32);
    return w.fuses_exactly();
  });
}

TEST(FirstTier, LeavesACloseComparisonToTheOthers) {
  const Tensor x = uniform({300}, 1);
  Writer wide;
  wide.map(Unary::exp, wide.operand(x));
  Writer w;
  const Id operand = w.operand(x);
  const Id same = w.zip(Binary::equal, w.map(Unary::exp, operand), w.operand(wide.run({Kernels::spec})));
  w.cast(w.select(same, operand, w.number(0, operand)), f32);
  // No exponential of these is a double.
  EXPECT_TRUE(same_bits(w.run({Kernels::scalar}), Tensor::filled(x.type(), 0)));
}

}  // namespace
}  // namespace halfulp::test
