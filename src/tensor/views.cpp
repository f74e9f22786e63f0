#include "tensor/views.hpp"

#include "tensor/overloaded.hpp"
#include "tensor/reshape.hpp"
#include "tensor/strided.hpp"

namespace halfulp {
namespace {

Tensor sliced(const Tensor& x, const primitive::Slice& slice) {
  if (element_count(slice.shape) == 0) return x.view(slice.shape, x.strides());
  Strides strides = x.strides();
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    offset += slice.start[axis] * strides[axis];
    if (slice.shape[axis] > 1) strides[axis] *= slice.step[axis];
  }
  return x.view(slice.shape, std::move(strides), offset);
}

Tensor unfolded(const Tensor& x, const primitive::Window& window) {
  Shape shape = x.shape();
  Strides strides = x.strides();
  const std::size_t first = shape.size() - window.size.size();
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    shape[first + axis] = window.positions(axis, shape[first + axis]);
    shape.push_back(window.size[axis]);
    strides.push_back(strides[first + axis] * window.dilation[axis]);
    strides[first + axis] *= window.stride[axis];
  }
  return x.view(std::move(shape), std::move(strides));
}

}  // namespace

std::int64_t primitive::Window::positions(std::size_t axis, std::int64_t extent) const {
  const std::int64_t room =
      extent + pad_before[axis] + pad_after[axis] - (size[axis] - 1) * dilation[axis] - 1;
  return room < 0 ? 0 : room / stride[axis] + 1;
}

Tensor reshaped(const Tensor& x, Shape shape) {
  if (shape == x.shape()) return x;
  if (!x.is_contiguous()) {
    if (std::optional<Strides> strides = reshaped_strides(x.shape(), x.strides(), shape)) {
      return x.view(std::move(shape), std::move(*strides));
    }
  }
  Strides strides = row_major_strides(shape);
  return x.contiguous().view(std::move(shape), std::move(strides));
}

Tensor permuted(const Tensor& x, const Axes& order) {
  Shape shape;
  Strides strides;
  for (const std::int64_t axis : order) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(x.strides()[axis]);
  }
  return x.view(std::move(shape), std::move(strides));
}

Tensor broadcasted(const Tensor& x, Shape shape) {
  if (shape == x.shape()) return x;
  Strides strides(shape.size(), 0);
  const std::size_t added = shape.size() - x.shape().size();
  for (std::size_t axis = 0; axis < x.shape().size(); ++axis) {
    if (x.shape()[axis] != 1) strides[added + axis] = x.strides()[axis];
  }
  return x.view(std::move(shape), std::move(strides));
}

Tensor unrepeated(const Tensor& x) {
  if (x.is_contiguous()) return x;
  Shape shape = x.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (x.strides()[axis] == 0) shape[axis] = 1;
  }
  return x.view(std::move(shape), x.strides());
}

std::optional<Tensor> view_of(const Primitive& of, const Tensor& x) {
  using namespace primitive;
  using Result = std::optional<Tensor>;
  return std::visit(Overloaded{[&](const StopGradient&) -> Result { return x; },
                               [&](const Reshape& reshape) -> Result { return reshaped(x, reshape.shape); },
                               [&](const Permute& permute) -> Result { return permuted(x, permute.order); },
                               [&](const Broadcast& to) -> Result { return broadcasted(x, to.shape); },
                               [&](const Slice& slice) -> Result { return sliced(x, slice); },
                               [&](const Unfold& unfold) -> Result { return unfolded(x, unfold.window); },
                               [](const auto&) -> Result { return std::nullopt; }},
                    of);
}

}  // namespace halfulp
