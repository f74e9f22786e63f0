#include "kernels/sums/staging.hpp"

#include <algorithm>
#include <numeric>

#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "tensor/views.hpp"

namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

/// One axis of the copy: stretches of image elements that lie `stride` apart, end to end.
struct StagedAxis {
  /// Place i of the stretch is element first + i * stride. Those in [begin, end) are inside the image.
  struct Stretch {
    int64_t first, length, begin = 0, end = 0;
  };

  /// Rewrites `reach` for the copy.
  StagedAxis(Reach& reach, int64_t image_extent) : stride(reach.stride) {
    const auto phase = [&](int64_t element) { return (element % stride + stride) % stride; };
    std::vector<int64_t> taps(reach.first.size());
    std::iota(taps.begin(), taps.end(), 0);
    std::sort(taps.begin(), taps.end(), [&](int64_t a, int64_t b) {
      return std::pair(phase(reach.first[a]), reach.first[a]) <
             std::pair(phase(reach.first[b]), reach.first[b]);
    });
    for (const int64_t tap : taps) {
      const int64_t first = reach.first[tap];
      if (stretches.empty() || phase(first) != phase(stretches.back().first) ||
          (first - stretches.back().first) / stride > stretches.back().length) {
        stretches.push_back({first, 0});
      }
      Stretch& stretch = stretches.back();
      reach.first[tap] = extent - stretch.length + (first - stretch.first) / stride;
      const int64_t growth = reach.first[tap] + reach.positions - extent;
      stretch.length += growth;
      extent += growth;
    }
    reach.stride = 1;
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

template <class Element>
struct PlaneCopy {
  const std::vector<StagedAxis>& axes;
  const Strides& strides;
  Element fill;

  /// Writes the part of the copy from `axis` inwards, which has `size` elements, and returns its end.
  Element* operator()(std::size_t axis, int64_t size, const Element* from, Element* to) const {
    const int64_t inner = size / axes[axis].extent;
    for (const StagedAxis::Stretch& stretch : axes[axis].stretches) {
      to = std::fill_n(to, stretch.begin * inner, fill);
      const int64_t count = stretch.end - stretch.begin;
      if (count > 0) {
        const int64_t step = count > 1 ? axes[axis].stride * strides[axis + 2] : 0;
        const Element* start = from + (stretch.first + stretch.begin * axes[axis].stride) * strides[axis + 2];
        if (axis + 1 < axes.size()) {
          for (int64_t i = 0; i < count; ++i) to = (*this)(axis + 1, inner, start + i * step, to);
        } else if (step == 1) {
          to = std::copy_n(start, count, to);
        } else {
#pragma GCC unroll 4
          for (int64_t i = 0; i < count; ++i) to[i] = start[i * step];
          to += count;
        }
      }
      to = std::fill_n(to, (stretch.length - stretch.end) * inner, fill);
    }
    return to;
  }
};

template <class Element>
Tensor copy_planes(const Tensor& image, const std::vector<StagedAxis>& axes, Element fill) {
  const int64_t channels = image.shape()[1];
  Shape shape{image.shape()[0], channels};
  for (const StagedAxis& axis : axes) shape.push_back(axis.extent);
  TensorBuffer copy({image.dtype(), shape});
  const int64_t planes = shape[0] * channels;
  const int64_t size = copy.size() / planes;
  const Strides& strides = image.strides();
  parallel_for(planes, ceil_div(1 << 14, size), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t offset = plane / channels * strides[0] + plane % channels * strides[1];
      PlaneCopy<Element>{axes, strides, fill}(0, size, elements_of<Element>(image) + offset,
                                              copy.data<Element>() + plane * size);
    }
  });
  return std::move(copy).finish();
}

}  // namespace

std::vector<Reach> reaches_of(const primitive::Window& window, const Shape& positions) {
  std::vector<Reach> reaches;
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    // A stride that is never taken may be too large to multiply.
    Reach reach{positions[axis + 2], positions[axis + 2] > 1 ? window.stride[axis] : 1};
    for (int64_t tap = 0; tap < window.size[axis]; ++tap) {
      reach.first.push_back(tap * window.dilation[axis] - window.pad_before[axis]);
    }
    reaches.push_back(std::move(reach));
  }
  return reaches;
}

void Staged::append_positions(const Tensor& of, Index& index) const {
  for (std::size_t axis = 0; axis < reaches.size(); ++axis) {
    index.append(reaches[axis].positions, reaches[axis].stride * of.strides()[axis + 2]);
  }
}

void Staged::append_taps(const Tensor& of, Index& index) const {
  for (std::size_t axis = 0; axis < reaches.size(); ++axis) {
    std::vector<int64_t> offsets = reaches[axis].first;
    for (int64_t& offset : offsets) offset *= of.strides()[axis + 2];
    index.append(std::move(offsets));
  }
}

Staged stage(const Tensor& image, std::vector<Reach> reaches, double fill) {
  bool padded = false;
  for (std::size_t axis = 0; axis < reaches.size(); ++axis) {
    const Reach& reach = reaches[axis];
    if (reach.first.empty()) return {image, std::move(reaches)};
    const auto [lowest, highest] = std::minmax_element(reach.first.begin(), reach.first.end());
    padded =
        padded || *lowest < 0 || *highest + (reach.positions - 1) * reach.stride >= image.shape()[axis + 2];
  }
  if (!padded) return {image, std::move(reaches)};

  std::vector<StagedAxis> axes;
  axes.reserve(reaches.size());
  for (std::size_t axis = 0; axis < reaches.size(); ++axis) {
    axes.emplace_back(reaches[axis], image.shape()[axis + 2]);
  }
  Tensor copy = image.dtype() == f32 ? copy_planes(image, axes, static_cast<float>(fill))
                                     : copy_planes(image, axes, fill);
  Shape plane = image.shape();
  plane[0] = plane[1] = 1;
  Tensor presence = broadcasted(copy_planes(Tensor::filled({f32, plane}, 1), axes, 0.0F), copy.shape());
  return {std::move(copy), std::move(reaches), std::move(presence)};
}

}  // namespace halfulp::kernels::sums
