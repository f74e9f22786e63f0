#include "support/defined.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using List = std::vector<double>;
using std::int64_t;

Tensor small_integers(const Shape& shape, std::uint64_t seed) {
  return defined(Map{Unary::round}, {uniform(shape, seed, f64, -9, 9)}, shape);
}

TEST(SpecLayout, MovesElementsAsNumpyDoes) {
  const Tensor x = counting({2, 3});
  EXPECT_EQ(defined(Permute{{2, 0, 1}}, {counting({2, 2, 2})}, {2, 2, 2}).values(),
            (List{0, 2, 4, 6, 1, 3, 5, 7}));
  EXPECT_EQ(defined(Broadcast{{2, 2, 2}}, {counting({2, 1})}, {2, 2, 2}).values(),
            (List{0, 0, 1, 1, 0, 0, 1, 1}));
  EXPECT_EQ(defined(Slice{{1, 2}, {-1, -2}, {2, 2}}, {x}, {2, 2}).values(), (List{5, 3, 2, 0}));
  EXPECT_EQ(defined(Pad{{4}, {-2}, {6}}, {row({1, 2}), Tensor::scalar(9)}, {6}).values(),
            (List{9, 9, 2, 9, 1, 9}));
  EXPECT_EQ(defined(Concat{1}, {counting({2, 1}), counting({2, 0}), x}, {2, 4}).values(),
            (List{0, 0, 1, 2, 1, 3, 4, 5}));
  EXPECT_EQ(defined(Reshape{{6}}, {x.view({3, 2}, {1, 3})}, {6}).values(), (List{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(defined(Pad{{0}, {1}, {2}}, {row({}), Tensor::scalar(9)}, {2}).values(), (List{9, 9}));
}

TEST(SpecLayout, ReducesAndScansAlongAnyAxes) {
  const Tensor x = counting({2, 3, 2});
  EXPECT_EQ(defined(Reduce{Reduction::sum, {0, 2}}, {x}, {3}).values(), (List{14, 22, 30}));
  EXPECT_EQ(defined(Reduce{Reduction::mean, {}}, {Tensor::scalar(3)}, {}).item(), 3);
  EXPECT_EQ(defined(Reduce{Reduction::sum, {0}}, {counting({2, 0})}, {0}).size(), 0);
  EXPECT_EQ(defined(CumSum{1}, {x}, x.shape()).values(), (List{0, 1, 2, 4, 6, 9, 6, 7, 14, 16, 24, 27}));
  EXPECT_EQ(defined(AddAll{}, {row({1, 2}), row({1e30, 3}), row({-1e30, 4})}, {2}).values(), (List{1, 9}));
}

TEST(SpecLayout, SortsStablyWithNanLargest) {
  const Tensor x = row({0, nan, -0.0, -1, inf, nan});
  EXPECT_EQ(defined(ArgSort{0}, {x}, {6}, i64).values(), (List{3, 0, 2, 4, 1, 5}));
  EXPECT_EQ(defined(ArgSort{0, true}, {x}, {6}, i64).values(), (List{1, 5, 4, 0, 2, 3}));
}

TEST(SpecIndexing, GathersAndScattersAlongAnAxis) {
  const Tensor x = counting({3, 2});
  const Tensor index = Tensor::of_integers({2, 2}, {2, 0, -1, 1});
  const Tensor updates = Tensor::of({2, 2}, {10, 20, 30, -40});
  EXPECT_EQ(defined(Gather{0}, {x, index}, {2, 2}).values(), (List{4, 1, 4, 3}));
  EXPECT_EQ(defined(Scatter{0}, {x, index, updates}, {3, 2}).values(), (List{0, 21, 2, -37, 44, 5}));
  EXPECT_EQ(defined(Scatter{0, Reduction::max}, {x, index, updates}, {3, 2}).values(),
            (List{0, 20, 2, 3, 30, 5}));
  const Tensor outside = Tensor::of_integers({2, 2}, {0, -4, 7, 0});
  EXPECT_TRUE(refuses<ValueError>([&] { defined(Gather{0}, {x, outside}, {2, 2}); }, "index -4"));
  EXPECT_TRUE(refuses<ValueError>([&] { defined(Scatter{0}, {x, outside, updates}, {3, 2}); }, "extent 3"));
}

TEST(SpecContraction, MultipliesBatchesOfMatricesAndAddsTheAddend) {
  EXPECT_EQ(
      defined(MatMul{}, {counting({2, 1, 2}), counting({2, 2, 2}), counting({2, 1, 2})}, {2, 1, 2}).values(),
      (List{2, 4, 28, 34}));
  const Tensor minus_zero = Tensor::of({1, 1}, {-0.0});
  EXPECT_TRUE(is(defined(MatMul{}, {counting({1, 0}), counting({0, 1})}, {1, 1}).item(), 0));
  EXPECT_TRUE(is(defined(MatMul{}, {counting({1, 0}), counting({0, 1}), minus_zero}, {1, 1}).item(), -0.0));
}

TEST(SpecContraction, EachSideOfAConvolutionIsThePlainLoop) {
  const Window window{{2, 3}, {2, 1}, {1, 2}, {1, 2}, {0, 1}};
  const Shape image_shape{2, 4, 6, 5};
  const Shape filter_shape{6, 2, 2, 3};
  const Shape response_shape{2, 6, 3, 4};
  const Tensor image = small_integers(image_shape, 1);
  const Tensor filter = small_integers(filter_shape, 2);
  const Tensor response = small_integers(response_shape, 3);
  List images(image.size());
  List filters(filter.size());
  List responses(response.size());
  for (int64_t r = 0; r < response.size(); ++r) {
    const int64_t o = r / 12 % 6;
    for (int64_t f = o * 12; f < o * 12 + 12; ++f) {
      const int64_t y = r / 4 % 3 * 2 + f / 3 % 2 - 1;
      const int64_t x = r % 4 + f % 3 * 2 - 2;
      if (y < 0 || y >= 6 || x < 0 || x >= 5) continue;
      const int64_t i = ((r / 72 * 4 + o / 3 * 2 + f / 6 % 2) * 6 + y) * 5 + x;
      responses[r] += image.at(i) * filter.at(f);
      images[i] += response.at(r) * filter.at(f);
      filters[f] += image.at(i) * response.at(r);
    }
  }
  const auto side = [&](Conv::Side which) { return Conv{which, window, 2, {6, 5}}; };
  EXPECT_EQ(defined(side(Conv::Side::response), {image, filter}, response_shape).values(), responses);
  EXPECT_EQ(defined(side(Conv::Side::image), {response, filter}, image_shape).values(), images);
  EXPECT_EQ(defined(side(Conv::Side::filter), {image, response}, filter_shape).values(), filters);
}

TEST(SpecWindows, PaddingIsNoTerm) {
  const Window window{{2}, {1}, {1}, {1}, {0}};
  const Tensor image = Tensor::of({1, 2, 2}, {-3, -2, -1, -1});
  const Tensor filter = Tensor::of({1, 2, 2}, {inf, 1, 1, 1});
  EXPECT_EQ(defined(Conv{Conv::Side::response, window, 1, {2}}, {image, filter}, {1, 1, 2}).values(),
            (List{-4, -inf}));
  EXPECT_EQ(defined(MaxPool{window}, {image}, {1, 2, 2}).values(), (List{-3, -2, -1, -1}));
  EXPECT_EQ(defined(MaxPool{window, true}, {image}, {1, 2, 2}, i64).values(), (List{0, 1, 0, 0}));
}

TEST(SpecWindows, FoldAddsWhatUnfoldRepeats) {
  const Window window{{2, 2}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const Tensor patches = defined(Unfold{window}, {counting({2, 3})}, {1, 2, 2, 2});
  EXPECT_EQ(patches.values(), (List{0, 1, 3, 4, 1, 2, 4, 5}));
  EXPECT_EQ(defined(Fold{window, {2, 3}}, {patches}, {2, 3}).values(), (List{0, 2, 2, 3, 8, 5}));
  const Window sparse{{2}, {3}, {1}, {0}, {0}};
  EXPECT_EQ(defined(Fold{sparse, {6}}, {Tensor::of({2, 2}, {1, 2, 3, 4})}, {6}).values(),
            (List{1, 2, 0, 3, 4, 0}));
}

}  // namespace
}  // namespace halfulp::test
