#pragma once

#include "onnx/import/operators.hpp"

// What onnxruntime's optimiser, quantisers and model builder write, mostly in the domain com.microsoft.
namespace halfulp::onnx::onnxruntime {

Operators layer_operators();
Operators attention_operators();
Operators group_query_operators();
Operators qlinear_operators();
Operators quantised_product_operators();

/// `attention` with the node's `scale`, of which 0 stands for the usual one.
Value attend(const Site& site, const Value& q, const Value& k, const Value& v, AttentionOptions options);
/// x[batch, heads, positions, d], turned by the rows `positions` of the cosines and sines in the inputs
/// `tables` and `tables + 1`.
Value rotated(const Site& site, const Value& x, const Value& positions, std::size_t tables, bool interleaved);
/// `Attention`, from the projection of its input to the queries, keys and values.
Items self_attention(const Site& site, const Value& projected, const OptionalValue& mask,
                     const OptionalValue& past, const OptionalValue& bias);

/// The standard `DequantizeLinear` of `levels`, by the single scale and zero point in these inputs.
Value dequantised(const Site& site, const Value& levels, std::size_t scale, std::size_t zero_point);

}  // namespace halfulp::onnx::onnxruntime
