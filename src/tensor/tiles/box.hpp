#pragma once

#include <span>
#include <vector>

#include <halfulp/primitive.hpp>

namespace halfulp {

/// The elements of an array from `start` to before `start + shape`, on each axis.
struct Box {
  Shape start, shape;

  static Box of(const Shape& shape) { return {Shape(shape.size()), shape}; }
  primitive::Slice slice() const { return {start, Shape(shape.size(), 1), shape}; }
  /// The row-major position in an array of shape `whole` of the element at `position` in this box of it.
  std::int64_t position_in(const Shape& whole, std::int64_t position) const;
  auto operator<=>(const Box&) const = default;
};

/// Those that fill `whole`, in row-major order. The last along an axis may be shorter.
std::vector<Box> boxes_in(const Box& whole, const Shape& shape);
/// A view.
Tensor part_of(const Tensor& x, const Box& box);

/// Puts together the `parts` that have those `boxes`, as `boxes_in` gives them. `concat(axis, parts, shape)`
/// joins them along one axis.
template <class Part, class Concat>
Part joined(std::vector<Part> parts, std::vector<Box> boxes, const Concat& concat) {
  for (auto axis = std::ssize(boxes[0].shape); axis-- > 0;) {
    const std::int64_t first = boxes[0].start[axis];
    std::vector<Part> lines;
    std::vector<Box> line_boxes;
    for (std::size_t begin = 0, end = 0; begin < parts.size(); begin = end) {
      Box line = boxes[begin];
      for (end = begin + 1; end < parts.size() && boxes[end].start[axis] != first; ++end)
        line.shape[axis] += boxes[end].shape[axis];
      lines.push_back(end == begin + 1 ? parts[begin]
                                       : concat(axis, std::vector(parts.begin() + begin, parts.begin() + end),
                                                line.shape));
      line_boxes.push_back(std::move(line));
    }
    parts = std::move(lines);
    boxes = std::move(line_boxes);
  }
  return parts[0];
}

}  // namespace halfulp
