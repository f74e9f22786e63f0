#pragma once

#include <ggml.h>

#include <bit>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "reference.hpp"

/// A type, an operation or a mode that this example has no reference for.
struct NotCovered : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A copy of a ggml tensor. It has four axes, in the reverse of ggml's order: [ne3, ne2, ne1, ne0].
struct Contents {
  ggml_type type;
  /// Each float and each quantised value is here exactly, as f32.
  Array values;
  /// Q4_K's numbers are `values` less these. f32 holds both, but not their difference.
  std::optional<Array> minima;
};

/// Reads a tensor from any backend.
Contents contents_of(const ggml_tensor* tensor);
/// halfulp's name for a type that is not quantised.
const char* dtype_of(ggml_type type);

/// A node, with what its sources held just before it was computed.
struct Node {
  explicit Node(const ggml_tensor* about_to_run);

  const Array& source(int i) const { return sources[i].value().values; }
  /// By the name of its operation, or of its function if it is unary or gated.
  bool is(std::string_view name) const { return ggml_op_desc(tensor) == name; }
  std::int32_t integer(int i) const { return tensor->op_params[i]; }
  double real(int i) const { return std::bit_cast<float>(integer(i)); }

  const ggml_tensor* tensor;
  std::optional<Contents> sources[GGML_MAX_SRC];
};

inline Shape shape_of(const ggml_tensor* tensor) {
  return {tensor->ne[3], tensor->ne[2], tensor->ne[1], tensor->ne[0]};
}
