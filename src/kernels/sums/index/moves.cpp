#include <cstring>
#include <utility>

#include <fmt/core.h>

#include "kernels/sums/sums.hpp"
#include "tensor/buffer.hpp"
#include "tensor/parallel.hpp"
#include "tensor/strided.hpp"
#include "tensor/views.hpp"
#include "tensor/widths.hpp"

// The primitives that only move elements.
namespace halfulp::kernels::sums {
namespace {

using std::int64_t;

template <class Element>
void gather_elements(const Tensor& x, const Tensor& index, int64_t axis, const TensorBuffer& result) {
  Strides others = x.strides();
  const int64_t spacing = std::exchange(others[axis], 0);
  const int64_t extent = x.shape()[axis];
  const StridedWalk<2> walk(index.shape(), {&index.strides(), &others});
  const int64_t index_step = walk.step()[0];
  const int64_t step = walk.step()[1];
  parallel_for(result.size(), 1 << 15, [&](int64_t begin, int64_t end) {
    walk.runs(begin, end, [&](int64_t position, const auto& offsets, int64_t count) {
      const int64_t* indices = elements_of<int64_t>(index) + offsets[0];
      const auto source = [&](int64_t i) {
        const int64_t place = indices[i * index_step];
        return elements_of<Element>(x) + offsets[1] + i * step +
               (place < 0 ? place + extent : place) * spacing;
      };
      Element* to = result.data<Element>() + position;
      if (index_step == 0 && step == 1) {
        std::memcpy(to, source(0), count * sizeof(Element));
      } else {
        for (int64_t i = 0; i < count; ++i) to[i] = *source(i);
      }
    });
  });
}

void copy_into(const TensorBuffer& result, const Tensor& x, const Strides& strides, int64_t offset) {
  if (x.size() == 0) return;
  const std::size_t size = size_of(x.dtype());
  copy_strided(x.shape(), size, x.data(), x.strides(), result.data() + offset * size, strides);
}

}  // namespace

void require_in_range(std::string_view operation, const Tensor& index, int64_t axis, int64_t extent) {
  const Tensor distinct = unrepeated(index).contiguous();
  for (const int64_t place : std::span(elements_of<int64_t>(distinct), distinct.size())) {
    if (place < -extent || place >= extent) {
      throw ValueError(fmt::format("{}: index {} is out of range for axis {}, which has extent {}", operation,
                                   place, axis, extent));
    }
  }
}

Tensor gather(const primitive::Gather& gather, const KernelCall& call) {
  const Tensor& x = call.operands[0];
  const Tensor& index = call.operands[1];
  require_in_range("gather", index, gather.axis, x.shape()[gather.axis]);
  TensorBuffer result(call.result);
  with_width(size_of(x.dtype()),
             [&]<class Bits>(Bits) { gather_elements<Bits>(x, index, gather.axis, result); });
  return std::move(result).finish();
}

Tensor pad(const primitive::Pad& pad, const KernelCall& call) {
  const Tensor& x = call.operands[0];
  TensorBuffer result(call.result);
  Strides strides = row_major_strides(pad.shape);
  if (x.size() < result.size()) copy_into(result, broadcasted(call.operands[1], pad.shape), strides, 0);
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.size() && x.size() > 0; ++axis) {
    offset += pad.start[axis] * strides[axis];
    if (x.shape()[axis] > 1) strides[axis] *= pad.step[axis];
  }
  copy_into(result, x, strides, offset);
  return std::move(result).finish();
}

Tensor concatenate(const primitive::Concat& concat, const KernelCall& call) {
  TensorBuffer result(call.result);
  const Strides strides = row_major_strides(call.result.shape);
  int64_t start = 0;
  for (const Tensor& part : call.operands) {
    copy_into(result, part, strides, start * strides[concat.axis]);
    start += part.shape()[concat.axis];
  }
  return std::move(result).finish();
}

}  // namespace halfulp::kernels::sums
