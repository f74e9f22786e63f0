#include "ops/extents.hpp"

#include "ops/idioms.hpp"
#include "tensor/shape.hpp"

namespace halfulp::idioms {

Value positions_along(const Value& like, std::int64_t count, std::int64_t axis, std::int64_t rank,
                      DType dtype) {
  return along(iota(like, count, dtype), axis, rank);
}

Shape extents_of(const Value& x, std::int64_t first, std::int64_t last) {
  return {x.shape().begin() + first, x.shape().begin() + last};
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values broadcast_together(std::string_view operation, Values operands) {
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(operation, shape, operand.shape());
  for (Value& operand : operands) operand = broadcast(operand, shape);
  return operands;
}

}  // namespace halfulp::idioms
