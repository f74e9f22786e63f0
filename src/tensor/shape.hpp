#pragma once

#include <cstdint>
#include <string_view>

#include <halfulp/tensor.hpp>

// Shape arithmetic. `operation` starts the message of any error.
namespace halfulp {

/// `axis` counted from zero; it may be given from the end.
std::int64_t normal_axis(std::string_view operation, std::int64_t axis, const Shape& shape);
/// The axes counted from zero, ascending. Refuses a repeated one.
Axes normal_axes(std::string_view operation, Axes axes, const Shape& shape);
/// first, first + 1, ..., last - 1
Axes axis_range(std::int64_t first, std::int64_t last);
/// NumPy's rule.
Shape broadcast_shapes(std::string_view operation, const Shape& a, const Shape& b);
/// The index along each axis of a row-major position.
Shape index_of(std::int64_t position, const Shape& shape);

}  // namespace halfulp
