#include "kernels/certified/selection.hpp"

#include <algorithm>
#include <cstring>
#include <functional>

#include "tensor/buffer.hpp"
#include "tensor/strided.hpp"
#include "tensor/views.hpp"
#include "tensor/widths.hpp"

namespace halfulp::kernels::certified {

using std::int64_t;

Selection::Selection(std::vector<Shape> coordinates, const Shape& whole)
    : coordinates_(std::move(coordinates)) {
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    Shape& along = coordinates_[axis];
    if (whole[axis] == 1) along.clear();
    if (along.size() > 1 && std::ranges::adjacent_find(along, std::not_equal_to()) == along.end())
      along.resize(1);
    count_ = std::max(count_, std::ssize(along));
  }
}

Selection Selection::of_lines(std::span<const int64_t> lines, int64_t length, const Shape& whole) {
  std::vector<Shape> coordinates(whole.size());
  Shape rest(lines.begin(), lines.end());
  int64_t trailing = 1;
  for (std::size_t axis = whole.size(); axis-- > 0;) {
    trailing *= whole[axis];
    if (trailing <= length) continue;
    coordinates[axis].reserve(rest.size());
    for (int64_t& line : rest) {
      coordinates[axis].push_back(line % whole[axis]);
      line /= whole[axis];
    }
  }
  return {std::move(coordinates), whole};
}

std::optional<std::size_t> Selection::carrier() const {
  for (std::size_t axis = 0; axis < coordinates_.size(); ++axis) {
    if (varies(axis)) return axis;
  }
  return std::nullopt;
}

Shape Selection::shape_in(Shape whole) const {
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (has(axis)) whole[axis] = 1;
  }
  if (const std::optional<std::size_t> axis = carrier()) whole[*axis] = count_;
  return whole;
}

Shape Selection::offsets(const Strides& strides) const {
  Shape sums(count_);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    for (int64_t point = 0; has(axis) && point < count_; ++point)
      sums[point] += at(axis, point) * strides[axis];
  }
  return sums;
}

Tensor selected(const Tensor& x, const Selection& selection) {
  const Shape shape = selection.shape_in(x.shape());
  if (element_count(shape) == 0) return Tensor::filled({x.dtype(), shape}, 0);
  const Shape offsets = selection.offsets(x.strides());
  const std::optional<std::size_t> carrier = selection.carrier();
  if (!carrier) return x.view(shape, x.strides(), offsets[0]);
  const int64_t step = offsets[1] - offsets[0];
  if (std::ranges::adjacent_find(offsets, [step](int64_t a, int64_t b) { return b - a != step; }) ==
      offsets.end()) {
    Strides strides = x.strides();
    strides[*carrier] = step;
    return x.view(shape, std::move(strides), offsets[0]);
  }

  // One point after another, without what only repeats.
  Shape each = shape;
  for (std::size_t axis = 0; axis < each.size(); ++axis) {
    if (axis == *carrier || x.strides()[axis] == 0) each[axis] = 1;
  }
  Strides strides = row_major_strides(each);
  const int64_t size = element_count(each), width = static_cast<int64_t>(size_of(x.dtype()));
  TensorBuffer copy({x.dtype(), {selection.count() * size}});
  if (size == 1) {
    with_width(width, [&](auto bits) {
      for (int64_t point = 0; point < selection.count(); ++point)
        std::memcpy(copy.data() + point * width, x.data() + offsets[point] * width, sizeof bits);
    });
  } else {
    for (int64_t point = 0; point < selection.count(); ++point)
      copy_strided(each, width, x.data() + offsets[point] * width, x.strides(),
                   copy.data() + point * size * width, strides);
  }
  strides[*carrier] = size;
  each[*carrier] = selection.count();
  return broadcasted(std::move(copy).finish().view(each, std::move(strides)), shape);
}

}  // namespace halfulp::kernels::certified
