#include "kernels/sums/padded_image.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/parallel.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// One axis of the copy: stretches of image elements that lie `stride` apart, end to end.
struct PaddedAxis {
  /// Place i of the stretch is element first + i * stride. Those in [begin, end) are inside the image.
  struct Stretch {
    int64_t first, length, begin = 0, end = 0;
  };

  /// Rewrites `taps` for the copy.
  PaddedAxis(AxisTaps& taps, int64_t image_extent) : stride(taps.stride) {
    const auto phase = [&](int64_t element) { return (element % stride + stride) % stride; };
    std::vector<int64_t> order(taps.first.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return std::pair(phase(taps.first[a]), taps.first[a]) < std::pair(phase(taps.first[b]), taps.first[b]);
    });
    for (const int64_t tap : order) {
      const int64_t first = taps.first[tap];
      if (stretches.empty() || phase(first) != phase(stretches.back().first) ||
          (first - stretches.back().first) / stride > stretches.back().length) {
        stretches.push_back({first, 0});
      }
      Stretch& stretch = stretches.back();
      taps.first[tap] = extent - stretch.length + (first - stretch.first) / stride;
      const int64_t growth = taps.first[tap] + taps.positions - extent;
      stretch.length += growth;
      extent += growth;
    }
    taps.stride = 1;
    for (Stretch& stretch : stretches) {
      const auto before = [&](int64_t element) {
        return std::min(ceil_div(std::max<int64_t>(element - stretch.first, 0), stride), stretch.length);
      };
      stretch.begin = before(0);
      stretch.end = before(image_extent);
    }
  }

  int64_t stride;
  int64_t extent = 0;
  std::vector<Stretch> stretches;
};

/// Neighbours in a plane of the copy, which lie `step` apart in the image.
struct Segment {
  int64_t from, to, count, step;
};

/// Appends those of the part of the copy from `axis` inwards, which has `size` elements.
void list_segments(const std::vector<PaddedAxis>& axes, const Strides& strides, std::size_t axis,
                   int64_t size, int64_t from, int64_t to, std::vector<Segment>& segments) {
  const int64_t inner = size / axes[axis].extent;
  for (const PaddedAxis::Stretch& stretch : axes[axis].stretches) {
    if (const int64_t count = stretch.end - stretch.begin; count > 0) {
      const int64_t step = count > 1 ? axes[axis].stride * strides[axis + 2] : 0;
      const int64_t source = from + (stretch.first + stretch.begin * axes[axis].stride) * strides[axis + 2];
      const int64_t target = to + stretch.begin * inner;
      if (axis + 1 == axes.size()) {
        segments.push_back({source, target, count, step});
      } else {
        for (int64_t i = 0; i < count; ++i)
          list_segments(axes, strides, axis + 1, inner, source + i * step, target + i * inner, segments);
      }
    }
    to += stretch.length * inner;
  }
}

/// Rows are short, so they go in small vectors, of which the last overlaps the one before.
template <class Element>
void copy_segment(const Element* from, int64_t step, int64_t count, Element* to) {
  constexpr int64_t width = 16 / sizeof(Element);
  if (count >= width && step == 1) {
    for (int64_t i = 0; i + width < count; i += width) std::memcpy(to + i, from + i, 16);
    std::memcpy(to + count - width, from + count - width, 16);
    return;
  }
  int64_t i = 0;
  if constexpr (std::is_same_v<Element, float>) {
    using Four = float __attribute__((vector_size(16)));
    for (; step == 2 && i + width < count; i += width) {
      Four low, high;
      std::memcpy(&low, from + 2 * i, 16);
      std::memcpy(&high, from + 2 * i + width, 16);
      const Four even = __builtin_shufflevector(low, high, 0, 2, 4, 6);
      std::memcpy(to + i, &even, 16);
    }
  }
  for (; i < count; ++i) to[i] = from[i * step];
}

template <class Element>
Tensor copy_planes(const Tensor& image, const std::vector<PaddedAxis>& axes, Element fill) {
  const int64_t channels = image.shape()[1];
  Shape shape{image.shape()[0], channels};
  for (const PaddedAxis& axis : axes) shape.push_back(axis.extent);
  TensorBuffer copy({image.dtype(), shape});
  const int64_t planes = shape[0] * channels;
  const int64_t size = copy.size() / planes;
  const Strides& strides = image.strides();
  std::vector<Segment> segments;
  list_segments(axes, strides, 0, size, 0, 0, segments);
  parallel_for(planes, ceil_div(1 << 14, size), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const Element* from =
          elements_of<Element>(image) + plane / channels * strides[0] + plane % channels * strides[1];
      Element* to = copy.data<Element>() + plane * size;
      int64_t done = 0;
      const auto fill_to = [&](int64_t place) {
        for (; done < place; ++done) to[done] = fill;
      };
      for (const Segment& segment : segments) {
        fill_to(segment.to);
        copy_segment(from + segment.from, segment.step, segment.count, to + done);
        done += segment.count;
      }
      fill_to(size);
    }
  });
  return std::move(copy).finish();
}

}  // namespace

std::vector<AxisTaps> axis_taps_of(const primitive::Window& window, const Shape& positions) {
  std::vector<AxisTaps> axis_taps;
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    // A stride that is never taken may be too large to multiply.
    AxisTaps taps{positions[axis + 2], positions[axis + 2] > 1 ? window.stride[axis] : 1};
    for (int64_t tap = 0; tap < window.size[axis]; ++tap) {
      taps.first.push_back(tap * window.dilation[axis] - window.pad_before[axis]);
    }
    axis_taps.push_back(std::move(taps));
  }
  return axis_taps;
}

void PaddedImage::append_positions(const Tensor& of, OffsetMap& index) const {
  for (std::size_t axis = 0; axis < axis_taps.size(); ++axis) {
    index.append(axis_taps[axis].positions, axis_taps[axis].stride * of.strides()[axis + 2]);
  }
}

void PaddedImage::append_taps(const Tensor& of, OffsetMap& index) const {
  for (std::size_t axis = 0; axis < axis_taps.size(); ++axis) {
    std::vector<int64_t> offsets = axis_taps[axis].first;
    for (int64_t& offset : offsets) offset *= of.strides()[axis + 2];
    index.append(std::move(offsets));
  }
}

PaddedImage with_padding(const Tensor& image, std::vector<AxisTaps> axis_taps, double fill) {
  bool padded = false;
  for (std::size_t axis = 0; axis < axis_taps.size(); ++axis) {
    const AxisTaps& taps = axis_taps[axis];
    if (taps.first.empty()) return {image, std::move(axis_taps)};
    const auto [lowest, highest] = std::minmax_element(taps.first.begin(), taps.first.end());
    padded =
        padded || *lowest < 0 || *highest + (taps.positions - 1) * taps.stride >= image.shape()[axis + 2];
  }
  if (!padded) return {image, std::move(axis_taps)};

  std::vector<PaddedAxis> axes;
  axes.reserve(axis_taps.size());
  for (std::size_t axis = 0; axis < axis_taps.size(); ++axis) {
    axes.emplace_back(axis_taps[axis], image.shape()[axis + 2]);
  }
  Tensor copy = with_element(image.dtype(), [&]<class Element>(Element) {
    if constexpr (sizeof(Element) == 2) {
      return copy_planes(image, axes, static_cast<Element>(encode_float(fill, image.dtype())));
    } else {
      return copy_planes(image, axes, static_cast<Element>(fill));
    }
  });
  Shape plane = image.shape();
  plane[0] = plane[1] = 1;
  Tensor presence = broadcasted(copy_planes(Tensor::filled({f32, plane}, 1), axes, 0.0F), copy.shape());
  return {std::move(copy), std::move(axis_taps), std::move(presence)};
}

}  // namespace halfulp::kernels::sums
