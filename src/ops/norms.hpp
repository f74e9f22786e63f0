#pragma once

#include <halfulp/value.hpp>

namespace halfulp {

/// A layer norm's weight or bias, broadcast to each row of `shape`. On the CPU, PyTorch adds the rows' shares
/// of its gradient in memory, as a scatter does, and so rounds each addition to the dtype. This declares
/// that.
Value on_each_row(const Value& weight, const Shape& shape);

}  // namespace halfulp
