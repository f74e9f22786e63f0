#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "onnx/import/site.hpp"

namespace halfulp::onnx {

struct Operator {
  std::string_view name;
  std::size_t most_inputs;
  /// Those of any opset, between spaces. A node with another is refused, so that none is silently ignored.
  std::string_view attributes;
  std::variant<Value (*)(const Site&), Items (*)(const Site&)> lowering;
};
using Operators = std::span<const Operator>;

inline constexpr std::size_t any_number = SIZE_MAX;
inline constexpr int64_t any_rank = 32;

// The families.
Operators elementwise_operators();
Operators activation_operators();
Operators reduction_operators();
Operators layout_operators();
Operators indexing_operators();
Operators layer_operators();
Operators window_operators();
Operators resize_operators();
Operators sampling_operators();
Operators attention_operators();
Operators linear_attention_operators();
Operators recurrent_operators();
Operators signal_operators();
Operators quantization_operators();
Operators packing_operators();
Operators control_operators();

Items lower(const Site& site);
/// Lists everything in the model that cannot be imported. Refuses functions that nest or expand too far.
void require_supported(const ModelData& model);

/// The operands broadcast to one shape.
Values broadcast_together(const Site& site, Values operands);
/// `forward` as a composite of this name, for integers too: those pass through f64, and are truncated.
Value composite(std::string name, const Values& operands, const Attributes& attributes,
                Recipe::Forward forward);
/// The same for floats that may differ in dtype. The result is rounded once, to `dtype`.
Value mixed_composite(std::string name, Values operands, const Attributes& attributes, DType dtype,
                      Recipe::Forward forward);
/// For a `forward` that records one built-in composite: that alone if all the floats have `dtype`, and
/// otherwise a `mixed_composite` around it.
Value rounded_once(const std::string& name, const Values& operands, DType dtype, Recipe::Forward forward);
/// Each head along `axis` repeated in place, to make `heads`, which is a multiple of their number.
Value repeated_heads(const Value& x, int64_t heads, int64_t axis);
/// A conversion that the model did not ask for, and that real arithmetic therefore leaves out.
Value carried_to(const Value& x, DType dtype);
/// By doubling: each element takes as many rounded products as its position has bits.
Value prefix_products(Value x, int64_t axis, bool exclusive);
/// 0, 1, ... along one axis of a shape of this rank whose other extents are 1.
Value positions_along(const Value& like, int64_t count, int64_t axis, int64_t rank, DType dtype = i64);
/// The extents of axes [first, last).
Shape extents_of(const Value& x, int64_t first, int64_t last);
Shape joined(Shape first, const Shape& second);

}  // namespace halfulp::onnx
