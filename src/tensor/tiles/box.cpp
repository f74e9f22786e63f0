#include "tensor/tiles/box.hpp"

#include <algorithm>

#include "tensor/shape.hpp"
#include "tensor/views.hpp"

namespace halfulp {

std::int64_t Box::position_in(const Shape& whole, std::int64_t position) const {
  const Shape index = index_of(position, shape);
  std::int64_t outer = 0;
  for (std::size_t axis = 0; axis < whole.size(); ++axis)
    outer = outer * whole[axis] + start[axis] + index[axis];
  return outer;
}

std::vector<Box> boxes_in(const Box& whole, const Shape& shape) {
  std::vector<Box> boxes{whole};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= whole.shape[axis]) continue;
    std::vector<Box> finer;
    for (const Box& box : boxes) {
      for (std::int64_t first = 0; first < whole.shape[axis]; first += shape[axis]) {
        Box& part = finer.emplace_back(box);
        part.start[axis] += first;
        part.shape[axis] = std::min(shape[axis], whole.shape[axis] - first);
      }
    }
    boxes = std::move(finer);
  }
  return boxes;
}

Tensor part_of(const Tensor& x, const Box& box) {
  return box.shape == x.shape() ? x : view_of(box.slice(), x).value();
}

}  // namespace halfulp
