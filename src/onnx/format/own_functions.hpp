#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <halfulp/primitive.hpp>

// ONNX has no way to state a derivative, or that some steps are one operation. So such an operation is
// exported as a model-local function, whose name tells the importer more. Any other reader inlines it.
//
//   halfulp.<primitive>_<number>     a formula for that primitive, such as `stop_gradient` or `erf`
//   halfulp.recipe_<name>_<number>   a composite in f64
//   <that>_rule_<operand>            its closed-form rule, of (cotangent, operands...); no node calls it
//   <that>_lost_<operand>            the rule exists, but could not be exported
//   halfulp.rounded_<number>         a call of such a composite, between casts from and to a narrower dtype
//   halfulp.rounded_to_<number>      the same, for one whose result has a dtype of its own
namespace halfulp::onnx {

inline constexpr std::string_view own_domain = "halfulp";
inline constexpr std::string_view recipe_tag = "recipe_", rounded_tag = "rounded", mixed_tag = "rounded_to";

/// The `NodeData::op_type` of a function. What is no letter or digit in `tag` becomes an underscore.
std::string own_function(std::string_view tag, std::size_t number);
/// Empty unless `own_function` made it.
std::string_view tag_of(std::string_view op_type);
std::string rule_function(std::string_view recipe, std::size_t operand);
std::string lost_rule_function(std::string_view recipe, std::size_t operand);

/// Empty for a primitive whose formula has its derivative.
std::string tag_of(const Primitive& primitive);
std::optional<Primitive> primitive_tagged(std::string_view tag);

}  // namespace halfulp::onnx
