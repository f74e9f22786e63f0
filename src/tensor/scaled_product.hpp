#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include <halfulp/tensor.hpp>

namespace halfulp {

/// The roles of the operands of a product of quantised matrices, by their positions. Its recipe scales the
/// factors first, whereas a matrix unit multiplies the levels.
struct ScaledProduct {
  struct Side {
    std::size_t levels;
    std::optional<std::size_t> scale, tensor_scale;
    /// The rows and the columns that share an element of `scale`, or 0 for an axis without blocks.
    Shape block;
  };
  std::array<Side, 2> sides;
  std::optional<std::size_t> addend;
};

}  // namespace halfulp
