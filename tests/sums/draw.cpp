#include "sums/draw.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include <rapidcheck.h>

#include "kernels/kernels.hpp"
#include "spec/spec.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/shape.hpp"

namespace halfulp::test {

using std::int64_t;
using std::uint64_t;

int64_t Draw::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % static_cast<uint64_t>(high - low + 1));
}

Shape Draw::shape(int64_t rank, int64_t elements) {
  Shape shape(rank);
  const int64_t first = between(0, rank);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t extent = between(1, std::min(elements, among<int64_t>({3, 9, 20, 70, 300, 1200, 70000})));
    shape[(first + i) % rank] = extent;
    elements /= extent;
  }
  return shape;
}

primitive::Window Draw::window(const Shape& image, bool padded) {
  primitive::Window window;
  for (const int64_t extent : image) {
    const int64_t before = padded ? among({0, 1, 1, 2, 5}) : 0;
    const int64_t after = padded ? among({0, 1, 1, 3}) : 0;
    const int64_t dilation = among({1, 1, 1, 2, 3});
    const int64_t most = (extent + before + after - 1) / dilation + 1;
    window.size.push_back(between(1, std::min<int64_t>(most, image.size() == 1 ? 12 : 3)));
    window.stride.push_back(among({1, 1, 1, 2, 2, 3, 7}));
    window.dilation.push_back(dilation);
    window.pad_before.push_back(before);
    window.pad_after.push_back(after);
  }
  return window;
}

double Draw::value(DType dtype, Data data) {
  const NumberFormat& format = format_of(dtype);
  const int p = format.precision;
  const double sign = chance(2) ? 1 : -1;
  const double fraction = static_cast<double>(random_() >> 11) * 0x1p-53;
  const auto scaled = [&](double x, int64_t exponent) {
    return sign * std::ldexp(x, static_cast<int>(exponent));
  };
  switch (data) {
    case Data::dense: return scaled(fraction, between(-2, 1));
    case Data::small_integers: return sign * static_cast<double>(between(0, 3));
    case Data::few_bits:
      return scaled(static_cast<double>(between(1, 1 << (p / 2))), between(-p / 2 - 3, -p / 2));
    case Data::sparse: return chance(6) ? fraction : 0;
    case Data::one_hot: return chance(12) ? 1 : 0;
    case Data::zeros: return chance(40) ? 0.0 : -0.0;
    case Data::ties:
      return chance(2) ? 0 : scaled(1, -among({0, 0, 0, p - 1, p, p, p + 1, 2 * p, 54, 108, 125}));
    case Data::cancelling:
      return scaled(among({1.0, 1 / 3.0}), among({0, 0, -p, 2 * p / 3, format.max_exponent / 2}));
    case Data::any_exponent:
      return scaled(1 + fraction, between(format.min_exponent - p, format.max_exponent - 1));
    case Data::huge:
      return sign * among({format.largest, format.largest / 2, std::sqrt(format.largest), 1.0, 0.0});
    case Data::tiny:
      return scaled(between(0, 7), among({format.min_exponent - p + 1, (format.min_exponent - p) / 2, 0}));
    default: return chance(30) ? sign * among({inf, inf, nan}) : sign * among({0.0, 1.0, fraction});
  }
}

Tensor Draw::arranged(const Shape& shape, DType dtype, int repeat_one_in,
                      const std::function<uint64_t()>& bits) {
  const bool plain = chance(3);
  Axes order = axis_range(0, std::ssize(shape));
  if (!plain && chance(2)) {
    for (int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[between(0, i)]);
  }
  Strides strides(shape.size(), 0);
  int64_t size = 1;
  int64_t offset = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] == 0 || (!plain && chance(repeat_one_in))) continue;
    const int64_t stride = !plain && chance(8) ? 2 * size : size;
    const bool reversed = !plain && chance(8);
    strides[*axis] = reversed ? -stride : stride;
    offset += reversed ? (shape[*axis] - 1) * stride : 0;
    size = stride * shape[*axis] + (!plain && chance(6) ? 1 : 0);
  }
  TensorBuffer storage({dtype, {size}});
  for (int64_t i = 0; i < size; ++i) storage.set_bits(i, bits());
  return std::move(storage).finish().view(shape, strides, offset);
}

Tensor Draw::tensor(const Shape& shape, DType dtype, Data data) {
  // All of one sign, at times, since only then can a product of zeros be -0 throughout.
  const bool positive = chance(5);
  return arranged(shape, dtype, 8, [&]() -> uint64_t {
    if (dtype == boolean) return chance(3) ? 1 : 0;
    if (!is_floating(dtype)) return data < Data::ties ? between(-2, 2) : random_();
    const double drawn = value(dtype, data);
    const uint64_t bits = encode_float(positive ? std::abs(drawn) : drawn, dtype);
    return std::isnan(drawn) && chance(2) ? ~uint64_t{0} : bits;
  });
}

Tensor Draw::index(const Shape& shape, int64_t extent) {
  const int64_t reach = chance(3) ? std::min<int64_t>(extent, 2) : extent;
  return arranged(shape, i64, 2, [&] { return between(-reach, reach - 1); });
}

void for_all(int cases, const std::function<void(Draw&)>& property) {
  // rapidcheck makes 100 trials unless RC_PARAMS says otherwise. They share the cases.
  int64_t trials = 0;
  int64_t done = 0;
  EXPECT_TRUE(rc::check([&] {
    Draw draw(*rc::gen::noShrink(rc::gen::resize(100, rc::gen::arbitrary<uint64_t>())));
    for (++trials; done * 100 < trials * cases; ++done) property(draw);
  }));
}

std::vector<Kernels> vector_kernels() {
  std::vector<Kernels> all = available_kernels();
  std::erase(all, Kernels::spec);
  return all;
}

Tensor on_kernels(const Primitive& primitive, const std::vector<Tensor>& operands, const TensorType& result,
                  Kernels kernels, TierCounts* tiers, bool fast) {
  return kernels::evaluate(primitive, operands, result, {kernels::resolve(kernels), fast, tiers});
}

void expect_spec(const Primitive& primitive, const std::vector<Tensor>& operands, const TensorType& result) {
  const auto compare = [&](const Tensor& expected, Kernels kernels) {
    const auto same = same_bits(on_kernels(primitive, operands, result, kernels), expected);
    if (same) return;
    std::ostringstream message;
    message << name_of(primitive) << " on " << name_of(kernels) << ": " << same.message();
    for (const Tensor& x : operands) message << "\n  " << x << " with strides " << to_string(x.strides());
    throw std::runtime_error(message.str());
  };
  std::optional<Tensor> expected;
  with_threads(1, [&] {
    expected = spec::evaluate(primitive, operands, result);
    for (const Kernels kernels : vector_kernels()) compare(*expected, kernels);
  });
  if (operands[0].size() > 1000) with_threads(3, [&] { compare(*expected, Kernels::best); });
}

Shape with_positions(Shape leading, const primitive::Window& window, const Shape& image) {
  for (std::size_t axis = 0; axis < image.size(); ++axis)
    leading.push_back(window.positions(axis, image[axis]));
  return leading;
}

Shape joined(Shape leading, const Shape& rest) {
  leading.insert(leading.end(), rest.begin(), rest.end());
  return leading;
}

}  // namespace halfulp::test
