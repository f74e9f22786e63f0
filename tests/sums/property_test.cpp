#include <algorithm>

#include "sums/draw.hpp"
#include "tensor/views.hpp"

namespace halfulp::test {
namespace {

using namespace primitive;
using std::int64_t;

void expect_product(Draw& draw, const Shape& batch, int64_t m, int64_t k, int64_t n) {
  const DType dtype = draw.numeric_dtype();
  const Data data = draw.data();
  const Shape result = joined(batch, {m, n});
  std::vector<Tensor> operands{draw.tensor(joined(batch, {m, k}), dtype, data),
                               draw.tensor(joined(batch, {k, n}), dtype, draw.data(data))};
  if (draw.chance(2)) operands.push_back(draw.tensor(result, dtype, draw.data(data)));
  expect_spec(MatMul{}, operands, {dtype, result});
}

TEST(Sums, SmallMatrixProductsEqualTheSpecification) {
  for_all(1200, [](Draw& draw) {
    const Shape batch = draw.shape(draw.between(0, 2), 4);
    expect_product(draw, batch, draw.between(1, 18), draw.between(0, 9), draw.between(1, 34));
  });
}

TEST(Sums, MatrixProductsAcrossTileAndBlockEdgesEqualTheSpecification) {
  for_all(250, [](Draw& draw) {
    const Shape sizes = draw.shape(3, 60000);
    expect_product(draw, {}, sizes[0], sizes[1], sizes[2]);
  });
  for_all(12, [](Draw& draw) {
    expect_product(draw, {}, draw.between(255, 275), draw.between(1, 3), draw.between(255, 275));
  });
  for_all(60, [](Draw& draw) {
    expect_product(draw, {}, draw.between(7, 12), draw.among({64, 65, 128, 129, 256, 513}),
                   draw.between(7, 26));
  });
}

TEST(Sums, MatrixProductsAcrossStripEdgesEqualTheSpecification) {
  for_all(60, [](Draw& draw) {
    const int64_t columns = draw.among({16, 24, 48, 72, 96, 144}) + draw.between(0, 5);
    expect_product(draw, {}, draw.among({5, 9, 17}), draw.among({64, 71, 131}), columns);
  });
  for_all(6, [](Draw& draw) { expect_product(draw, {}, 5, draw.between(1, 9), draw.between(520, 540)); });
}

TEST(Sums, ThinAndDeepMatrixProductsEqualTheSpecification) {
  for_all(200, [](Draw& draw) {
    const int64_t few = draw.among({1, 1, 2, 4});
    const int64_t many = draw.between(20, 70);
    const bool tall = draw.chance(2);
    expect_product(draw, {}, tall ? many : few, draw.between(25, 100), tall ? few : many);
  });
  for_all(150, [](Draw& draw) {
    const int64_t few = draw.between(2, 17);
    const int64_t many = few + draw.between(1, 7);
    const int64_t depth = draw.chance(15) ? draw.between(2045, 2060) : draw.among({256, 257, 263, 513});
    const bool tall = draw.chance(2);
    expect_product(draw, {}, tall ? many : few, depth, tall ? few : many);
  });
  for_all(40, [](Draw& draw) {
    expect_product(draw, {}, draw.between(1, 2), draw.between(6000, 9000), draw.between(1, 3));
  });
}

TEST(Sums, EverySideOfAConvolutionEqualsTheSpecification) {
  for_all(900, [](Draw& draw) {
    const DType dtype = draw.numeric_dtype();
    const Data data = draw.data();
    const int64_t groups = draw.among({1, 1, 2, 3});
    const bool wide = draw.chance(6);
    const int64_t inputs = draw.between(1, wide ? 18 : 2);
    const int64_t outputs = draw.between(1, wide ? 10 : 3);
    const int64_t batch = draw.between(1, 2);
    const Shape extents = draw.shape(draw.among({1, 2, 2, 2, 3, 4}), wide ? 40 : 300);
    const Window window = draw.window(extents, !draw.chance(4));
    const Shape image = joined({batch, groups * inputs}, extents);
    const Shape filter = joined({groups * outputs, inputs}, window.size);
    const Shape response = with_positions({batch, groups * outputs}, window, extents);
    const auto side = draw.among({Conv::Side::response, Conv::Side::image, Conv::Side::filter});
    const Shape& result = side == Conv::Side::response ? response
                          : side == Conv::Side::image  ? image
                                                       : filter;
    std::vector<Tensor> operands{
        draw.tensor(side == Conv::Side::image ? response : image, dtype, data),
        draw.tensor(side == Conv::Side::filter ? response : filter, dtype, draw.data(data))};
    if (draw.chance(3)) operands.push_back(draw.tensor(result, dtype, draw.data(data)));
    expect_spec(Conv{side, window, groups, extents}, operands, {dtype, result});
  });
}

void expect_reduction(Reduction kind, const Tensor& x, const Axes& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!std::binary_search(axes.begin(), axes.end(), axis)) shape.push_back(x.shape()[axis]);
  }
  expect_spec(Reduce{kind, axes}, {x}, {kind >= Reduction::argmax ? i64 : x.dtype(), shape});
}

Axes some_axes(Draw& draw, int64_t rank) {
  Axes axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!draw.chance(3)) axes.push_back(axis);
  }
  return axes;
}

TEST(Sums, SumsAndMeansEqualTheSpecification) {
  for_all(1500, [](Draw& draw) {
    const int64_t rank = draw.between(0, 4);
    const Shape shape = draw.shape(rank, draw.chance(25) ? 200000 : 3000);
    expect_reduction(draw.among({Reduction::sum, Reduction::mean}),
                     draw.tensor(shape, draw.numeric_dtype(), draw.data()), some_axes(draw, rank));
  });
}

TEST(Sums, ProductsAndExtremesEqualTheSpecification) {
  for_all(1200, [](Draw& draw) {
    const int64_t rank = draw.between(1, 3);
    const auto kind = static_cast<Reduction>(draw.between(2, reduction_count - 1));
    const Tensor x =
        draw.tensor(draw.shape(rank, draw.chance(50) ? 200000 : 2000), draw.any_dtype(), draw.data());
    expect_reduction(kind, x,
                     kind >= Reduction::argmax ? Axes{draw.between(0, rank - 1)} : some_axes(draw, rank));
  });
}

TEST(Sums, MeansOverUnfoldedWindowsEqualTheSpecification) {
  for_all(100, [](Draw& draw) {
    const Shape extents = draw.shape(2, 400);
    const Tensor image = draw.tensor(joined({3}, extents), draw.floating_dtype(), draw.data());
    expect_reduction(Reduction::mean, *view_of(Unfold{draw.window(extents, false)}, image), {3, 4});
  });
}

TEST(Sums, SumsOfTensorsEqualTheSpecification) {
  for_all(600, [](Draw& draw) {
    const TensorType type{draw.any_dtype(), draw.shape(draw.between(0, 3), draw.chance(30) ? 30000 : 700)};
    const Data data = draw.data();
    std::vector<Tensor> terms;
    for (int64_t count = draw.among({1, 2, 3, 3, 3, 4, 5, 19}); count > 0; --count) {
      terms.push_back(draw.tensor(type.shape, type.dtype, draw.data(data)));
    }
    expect_spec(AddAll{}, terms, type);
  });
}

TEST(Sums, PrefixSumsAndSortingEqualTheSpecification) {
  for_all(400, [](Draw& draw) {
    const int64_t rank = draw.between(1, 3);
    const Tensor x = draw.tensor(draw.shape(rank, 2500), draw.any_dtype(), draw.data());
    const int64_t axis = draw.between(0, rank - 1);
    expect_spec(CumSum{axis, draw.chance(2), draw.chance(2)}, {x}, x.type());
    expect_spec(ArgSort{axis, draw.chance(2)}, {x}, {i64, x.shape()});
  });
}

/// Whether each window has a tap on the image.
bool always_meets(const Window& window, const Shape& image) {
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    for (int64_t position = 0; position < window.positions(axis, image[axis]); ++position) {
      bool meets = false;
      for (int64_t tap = 0; tap < window.size[axis]; ++tap) {
        const int64_t element =
            position * window.stride[axis] + tap * window.dilation[axis] - window.pad_before[axis];
        meets = meets || (element >= 0 && element < image[axis]);
      }
      if (!meets) return false;
    }
  }
  return true;
}

TEST(Sums, MaxPoolingEqualsTheSpecification) {
  for_all(400, [](Draw& draw) {
    const Shape extents = draw.shape(draw.between(1, 3), 300);
    Window window = draw.window(extents, true);
    while (!always_meets(window, extents)) window = draw.window(extents, !draw.chance(20));
    const Shape leading = draw.shape(2, 6);
    const DType dtype = draw.numeric_dtype();
    const Tensor x = is_floating(dtype) && draw.chance(10)
                         ? Tensor::filled({dtype, joined(leading, extents)}, -inf)
                         : draw.tensor(joined(leading, extents), dtype, draw.data());
    const bool indices = draw.chance(2);
    expect_spec(MaxPool{window, indices}, {x},
                {indices ? i64 : dtype, with_positions(leading, window, extents)});
  });
}

TEST(Sums, MaxPoolingInSeveralPartsEqualsTheSpecification) {
  for_all(8, [](Draw& draw) {
    const Shape leading = draw.chance(2) ? Shape{2, 23} : Shape{23, 2}, extents{61, 67};
    const Window window{{3, 3}, {4, 4}, {1, 1}, {1, 1}, {1, 1}};
    const bool indices = draw.chance(2);
    expect_spec(MaxPool{window, indices}, {draw.tensor(joined(leading, extents), f32, draw.data())},
                {indices ? i64 : f32, with_positions(leading, window, extents)});
  });
}

TEST(Sums, FoldingEqualsTheSpecification) {
  for_all(200, [](Draw& draw) {
    const Shape extents = draw.shape(draw.between(1, 3), 100);
    const Window window = draw.window(extents, false);
    const Shape leading = draw.shape(draw.between(0, 2), 70);
    const Shape taps = joined(with_positions(leading, window, extents), window.size);
    const DType dtype = draw.numeric_dtype();
    expect_spec(Fold{window, extents}, {draw.tensor(taps, dtype, draw.data())},
                {dtype, joined(leading, extents)});
  });
}

TEST(Sums, GatheringAndScatteringEqualTheSpecification) {
  for_all(600, [](Draw& draw) {
    const int64_t rank = draw.between(1, 3);
    const int64_t axis = draw.between(0, rank - 1);
    const Shape picked = draw.shape(rank, draw.chance(30) ? 60000 : 2000);
    Shape shape = picked;
    shape[axis] = draw.between(1, std::min<int64_t>(2 * picked[axis], 40));
    const Data data = draw.data();
    const Tensor base = draw.tensor(shape, draw.any_dtype(), data);
    const Tensor index = draw.index(picked, shape[axis]);
    expect_spec(Gather{axis}, {base, index}, {base.dtype(), picked});
    const Reduction kind =
        draw.chance(3) ? draw.among({Reduction::prod, Reduction::max, Reduction::min}) : Reduction::sum;
    expect_spec(Scatter{axis, kind}, {base, index, draw.tensor(picked, base.dtype(), draw.data(data))},
                base.type());
  });
}

TEST(Sums, PaddingAndConcatenationEqualTheSpecification) {
  for_all(200, [](Draw& draw) {
    const int64_t rank = draw.between(1, 3);
    const DType dtype = draw.any_dtype();
    const Tensor x = draw.tensor(draw.shape(rank, 5000), dtype, Data::special);
    Pad pad;
    for (const int64_t extent : x.shape()) {
      const int64_t step = draw.among({1, 1, 1, 2, -1});
      const int64_t before = draw.between(0, 2);
      pad.start.push_back(step < 0 ? before + extent - 1 : before);
      pad.step.push_back(step);
      pad.shape.push_back(before + (extent - 1) * std::abs(step) + draw.between(1, 2));
    }
    expect_spec(pad, {x, draw.tensor({}, dtype, Data::special)}, {dtype, pad.shape});

    const int64_t axis = draw.between(0, rank - 1);
    Shape shape = x.shape();
    shape[axis] = draw.between(0, 3);
    const Tensor other = draw.tensor(shape, dtype, Data::special);
    shape[axis] += 2 * x.shape()[axis];
    expect_spec(Concat{axis}, {x, other, x}, {dtype, shape});
  });
}

}  // namespace
}  // namespace halfulp::test
