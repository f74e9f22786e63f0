#pragma once

#include <halfulp/check.hpp>

#include "check/shape/errors.hpp"
#include "tensor/tiles/box.hpp"

namespace halfulp::checking {

/// Where the squared errors of a tensor lie, each over its variance. Those of its parts add up.
struct Location {
  Location() = default;
  /// With no errors yet.
  explicit Location(const Shape& shape);
  /// Of one box of a tensor of that shape.
  Location(const Shape& shape, const Box& box, const Elements& squares);

  void add(const Location& part, const Shape& start);
  /// Fills in the finding's `where` and `map`.
  void describe(const Shape& shape, Finding& finding) const;

  /// The sums by index along each axis of the box, and by cell of the whole tensor's map.
  std::vector<Elements> by_axis;
  Elements cells;
};

}  // namespace halfulp::checking
