#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <halfulp/tensor.hpp>

namespace halfulp::kernels::certified {

/// Some points of an array, each with all of the axes that have no coordinates. They are held as an array of
/// the same rank, in which they lie along the first axis whose coordinates vary.
class Selection {
 public:
  /// For each axis: none, one for all the points, or one for each.
  Selection(std::vector<Shape> coordinates, const Shape& whole);
  /// Runs of `length` elements, numbered in row-major order. Each is all of some trailing axes.
  static Selection of_lines(std::span<const std::int64_t> lines, std::int64_t length, const Shape& whole);

  const std::vector<Shape>& coordinates() const { return coordinates_; }
  bool has(std::size_t axis) const { return !coordinates_[axis].empty(); }
  bool varies(std::size_t axis) const { return coordinates_[axis].size() > 1; }
  std::int64_t at(std::size_t axis, std::int64_t point) const {
    return !has(axis) ? 0 : coordinates_[axis][varies(axis) ? point : 0];
  }
  std::int64_t count() const { return count_; }
  /// The axis along which the points lie, if there are several.
  std::optional<std::size_t> carrier() const;
  Shape shape_in(Shape whole) const;
  /// For each point, the sum of its coordinates times the strides.
  Shape offsets(const Strides& strides) const;

  bool operator<(const Selection& other) const { return coordinates_ < other.coordinates_; }

 private:
  std::vector<Shape> coordinates_;
  std::int64_t count_ = 1;
};

/// A view, where strides can say it.
Tensor selected(const Tensor& x, const Selection& selection);

}  // namespace halfulp::kernels::certified
