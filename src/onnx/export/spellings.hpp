#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "onnx/format/model.hpp"
#include "ops/composite.hpp"

namespace halfulp::onnx {

inline constexpr std::int64_t export_opset = 21;

/// An operation as one ONNX node.
struct Spelling {
  std::string op_type;
  AttributeMap attributes;
  /// Each is an operand's position, or a constant.
  std::vector<std::variant<std::size_t, Tensor>> inputs;
  std::size_t output = 0;  ///< which of the node's outputs is the result
};

/// For a primitive that has no expansion.
Spelling spelling_of(const Primitive& primitive, const std::vector<TensorType>& operands,
                     const TensorType& result);
/// The operator that imports as this composite's very recipe and rules, if there is one. A name alone decides
/// nothing.
std::optional<Spelling> spelling_of(const std::shared_ptr<const Operation>& operation);

/// All `count` operands, in order.
Spelling plain_spelling(std::string op_type, std::size_t count);
/// The attributes of Conv and of the pooling operators.
AttributeMap window_attributes(const primitive::Window& window);
/// The operator that composites of this name may be exported as; empty if there is none.
std::string_view native_operator(std::string_view composite);

}  // namespace halfulp::onnx
