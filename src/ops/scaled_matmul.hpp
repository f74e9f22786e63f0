#pragma once

#include <optional>

#include "ops/builtin.hpp"

namespace halfulp {

/// A matrix that stands for (values - zero_point) * scale * tensor_scale.
struct ScaledMatrix {
  Value values;
  /// One element, or one for each row, column or block.
  std::optional<Value> scale, zero_point;
  /// The extent of a block along the summed axis, or along the rows and the columns. The last may be short.
  Shape block;
  std::optional<Value> tensor_scale;
};

/// The real product of a[..., m, k] and b[..., k, n], plus the addend, rounded once to `dtype`.
Value scaled_matmul(const ScaledMatrix& a, const ScaledMatrix& b, DType dtype,
                    const std::optional<Value>& addend = {});

Builtin scaled_matmul_record();

}  // namespace halfulp
