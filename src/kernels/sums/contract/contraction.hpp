#pragma once

#include <optional>

#include "kernels/sums/matrix.hpp"
#include "kernels/sums/sums.hpp"
#include "tensor/buffer.hpp"

namespace halfulp::kernels::sums {

/// result[b, i, j] = addend[b, i, j] + the sum over k of left[b, i, k] * right[b, j, k]. Matrix products and
/// all sides of a convolution are this with different offsets.
struct Contraction {
  Matrix left, right;
  /// Laid out as `right`. Where it is 0, `right` holds 0 and there is no term.
  std::optional<Matrix> presence;
  /// In these two, i runs along the depth and j along the lines.
  std::optional<Matrix> addend;
  Layout result;

  /// Each adds an axis of the result, given its strides there and in the addend.
  void append_batch(std::int64_t extent, std::int64_t result_stride, std::int64_t addend_stride);
  void append_rows(std::int64_t extent, std::int64_t result_stride, std::int64_t addend_stride);
  void append_columns(std::int64_t extent, std::int64_t result_stride, std::int64_t addend_stride);
};

/// The operands of a contraction in dtypes that a `Matrix` reads, and the place for its result.
class ContractionOperands {
 public:
  explicit ContractionOperands(const KernelCall& call);

  /// Writes the part of the result that `contraction` covers.
  void run(Contraction contraction, std::int64_t result_offset = 0) const;
  Tensor finish() &&;

  const Tensor first, second;
  const std::optional<Tensor> addend;
  const Strides result_strides, addend_strides;

 private:
  const KernelCall& call_;
  TensorBuffer result_;
};

}  // namespace halfulp::kernels::sums
