#include "ops/extents.hpp"

namespace halfulp::idioms {

Value positions_along(const Value& like, std::int64_t count, std::int64_t axis, std::int64_t rank,
                      DType dtype) {
  Shape shape(rank, 1);
  shape[axis] = count;
  return reshape(iota(like, count, dtype), shape);
}

Shape extents_of(const Value& x, std::int64_t first, std::int64_t last) {
  return {x.shape().begin() + first, x.shape().begin() + last};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace halfulp::idioms
