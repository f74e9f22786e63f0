#pragma once

#include <halfulp/ops.hpp>

namespace halfulp::idioms {

/// 0, 1, ... along one axis of a shape of this rank whose other extents are 1.
Value positions_along(const Value& like, std::int64_t count, std::int64_t axis, std::int64_t rank,
                      DType dtype = i64);
/// The extents of axes [first, last).
Shape extents_of(const Value& x, std::int64_t first, std::int64_t last);
Shape joined(Shape first, const Shape& second);
/// The operands broadcast to one shape. `operation` starts the message if they do not fit.
Values broadcast_together(std::string_view operation, Values operands);

}  // namespace halfulp::idioms
