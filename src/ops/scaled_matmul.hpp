#pragma once

#include <optional>

#include "ops/builtin.hpp"
#include "tensor/scaled_product.hpp"

namespace halfulp {

class Composite;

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

/// Empty unless it is this operation, without zero points.
std::optional<ScaledProduct> as_scaled_product(const Composite& composite);

Builtin scaled_matmul_record();

}  // namespace halfulp
