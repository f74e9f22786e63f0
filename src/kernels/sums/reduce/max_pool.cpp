#include <algorithm>

#include "kernels/sums/padded_image.hpp"
#include "kernels/sums/reduce/totals.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

constexpr int64_t padded_elements = 1 << 16;  // for each thread

/// Every sum of an entry of `outer` times `extent` and an entry of `inner`, in row-major order.
std::vector<int64_t> with_axis(const std::vector<int64_t>& outer, int64_t extent,
                               const std::vector<int64_t>& inner) {
  std::vector<int64_t> sums;
  sums.reserve(outer.size() * inner.size());
  for (const int64_t a : outer) {
    for (const int64_t b : inner) sums.push_back(a * extent + b);
  }
  return sums;
}

/// Replaces the number of each winning tap by the position of its element in the plane.
void locate_taps(const std::vector<AxisTaps>& axis_taps, const Shape& image, const TensorBuffer& result) {
  std::vector<int64_t> taps{0};
  std::vector<int64_t> origins{0};
  std::vector<int64_t> first_elements{0};
  for (std::size_t axis = 0; axis < axis_taps.size(); ++axis) {
    const AxisTaps& reach = axis_taps[axis];
    std::vector<int64_t> origin;
    std::vector<int64_t> first_element;
    for (int64_t position = 0; position < reach.positions; ++position) {
      origin.push_back(position * reach.stride);
      first_element.push_back(origin.back() +
                              *std::lower_bound(reach.first.begin(), reach.first.end(), -origin.back()));
    }
    taps = with_axis(taps, image[axis + 2], reach.first);
    origins = with_axis(origins, image[axis + 2], origin);
    first_elements = with_axis(first_elements, image[axis + 2], first_element);
  }
  const int64_t positions = std::ssize(origins);
  parallel_for(result.size() / positions, ceil_div(1 << 15, positions), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      int64_t* places = result.data<int64_t>() + plane * positions;
      // The padding is -infinity, so it wins only as tap 0 of a window with nothing larger.
      for (int64_t p = 0; p < positions; ++p) {
        places[p] = places[p] == 0 ? first_elements[p] : origins[p] + taps[places[p]];
      }
    }
  });
}

Matrix windows_of(const Tensor& image, const std::vector<AxisTaps>& axis_taps) {
  const PaddedImage padded = with_padding(image, axis_taps, -HUGE_VAL);
  Matrix windows(padded.tensor);
  for (std::size_t axis = 0; axis < 2; ++axis) {
    windows.lines.append(image.shape()[axis], padded.tensor.strides()[axis]);
  }
  padded.append_positions(padded.tensor, windows.lines);
  padded.append_taps(padded.tensor, windows.depth);
  return windows;
}

}  // namespace

Tensor max_pool(const primitive::MaxPool& pool, const KernelCall& call) {
  // Integers of up to 32 bits are doubles.
  const DType dtype = is_floating(call.operands[0].dtype()) ? call.operands[0].dtype() : f64;
  const Tensor image = converted(call.operands[0], working_dtype(dtype), call.context);
  const std::vector<AxisTaps> axis_taps = axis_taps_of(pool.window, call.result.shape);
  const int64_t images = image.shape()[0], channels = image.shape()[1];
  TensorBuffer result({pool.indices ? i64 : dtype, call.result.shape});
  const auto plane_bytes =
      static_cast<int64_t>(size_of(result.type().dtype)) * result.size() / (images * channels);

  // A few planes at a time, so that their padded copy is small and stays in the cache.
  const int64_t planes = ceil_div(thread_count() * padded_elements, image.size() / (images * channels));
  const int64_t images_at_once = std::max<int64_t>(planes / channels, 1);
  for (int64_t n = 0; n < images; n += images_at_once) {
    for (int64_t c = 0; c < channels; c += planes) {
      Shape shape = image.shape();
      shape[0] = std::min(images_at_once, images - n);
      shape[1] = std::min(planes, channels - c);
      const Tensor part = image.view(shape, image.strides(), n * image.strides()[0] + c * image.strides()[1]);
      reduce_lines({pool.indices ? Reduction::argmax : Reduction::max, dtype, call.context},
                   windows_of(part, axis_taps), result.data() + (n * channels + c) * plane_bytes);
    }
  }
  if (pool.indices) locate_taps(axis_taps, image.shape(), result);
  return converted(std::move(result).finish(), call.result.dtype, call.context);
}

}  // namespace halfulp::kernels::sums
