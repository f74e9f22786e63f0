#pragma once

#include <span>
#include <string_view>
#include <variant>

#include <halfulp/apply.hpp>

#include "onnx/import/site.hpp"
#include "ops/idioms.hpp"
#include "ops/mixed.hpp"

namespace halfulp::onnx {

using idioms::extents_of;
using idioms::joined;
using idioms::positions_along;
using idioms::span_of;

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

/// The window of this size that the node's strides, dilations, pads and auto_pad slide over `image`.
Window window_of(const Site& site, const Shape& image, const Shape& size);
/// The node's attributes for a convolution of these.
ConvOptions conv_options(const Site& site, const Value& x, const Value& filter);
/// `Conv`, with the node's attributes, of other operands than its own.
Value convolve(const Site& site, const Value& x, const Value& filter, const OptionalValue& bias);
/// [batch, positions, heads * d] as [batch, heads, positions, d], and back.
Value split_heads(const Site& site, const Value& x, int64_t heads);
Value merged_heads(const Value& x);

Items lower(std::string_view op_type, const Site& site);
/// Lists everything in the model that cannot be imported. Refuses functions that nest or expand too far.
void require_supported(const ModelData& model);
/// The tensors that are read only as what training must leave alone: running statistics, the scales of Resize
/// and of quantisation, bounds, and tables. The model's nodes must be sorted.
std::set<std::string> settings_of(const ModelData& model);

}  // namespace halfulp::onnx
