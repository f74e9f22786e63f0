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

Items lower(const Site& site);
/// Lists everything in the model that cannot be imported. Refuses functions that nest or expand too far.
void require_supported(const ModelData& model);

}  // namespace halfulp::onnx
