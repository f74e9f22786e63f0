#include "tensor/shape.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <halfulp/limits.hpp>

namespace halfulp {

std::int64_t element_count(const Shape& shape) {
  if (shape.empty()) return 1;
  const Limits limit = limits();
  if (std::ssize(shape) > limit.rank) {
    throw LimitError(fmt::format("rank {} is past the limit of {}; raise the limit if it is meant",
                                 shape.size(), limit.rank));
  }
  // Zero extents are left out of the product, so that no part of an empty shape can overflow either.
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw ShapeError(fmt::format("the shape {} has a negative extent", to_string(shape)));
    empty = empty || extent == 0;
    if (extent != 0 && (__builtin_mul_overflow(count, extent, &count) || count > limit.elements)) {
      throw LimitError(
          fmt::format("the shape {} is past the limit of {} elements; raise the limit if it is meant",
                      to_string(shape), limit.elements));
    }
  }
  return empty ? 0 : count;
}

std::int64_t normal_axis(std::string_view operation, std::int64_t axis, const Shape& shape) {
  const std::int64_t rank = std::ssize(shape);
  if (axis < -rank || axis >= rank) {
    throw ShapeError(fmt::format("{}: {} has no axis {}", operation, to_string(shape), axis));
  }
  return axis < 0 ? axis + rank : axis;
}

Axes normal_axes(std::string_view operation, Axes axes, const Shape& shape) {
  for (std::int64_t& axis : axes) axis = normal_axis(operation, axis, shape);
  std::sort(axes.begin(), axes.end());
  if (const auto twice = std::adjacent_find(axes.begin(), axes.end()); twice != axes.end()) {
    throw ShapeError(fmt::format("{}: axis {} of {} is given twice", operation, *twice, to_string(shape)));
  }
  return axes;
}

Axes axis_range(std::int64_t first, std::int64_t last) {
  Axes axes;
  for (std::int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& extent = result[result.size() - shorter.size() + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != extent) {
      throw ShapeError(fmt::format("{}: {} and {} do not broadcast", operation, to_string(a), to_string(b)));
    }
  }
  return result;
}

Shape index_of(std::int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

}  // namespace halfulp
