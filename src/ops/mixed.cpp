#include "ops/mixed.hpp"

#include <algorithm>

#include <halfulp/ops.hpp>

namespace halfulp {
namespace {

constexpr const char* result_dtype_name = "result_dtype";

Value mixed_recipe(const Call& c) {
  Attributes own = c.attributes();
  std::erase_if(
      own, [](const Attribute& each) { return each.name == "operation" || each.name == result_dtype_name; });
  return halfulp::apply(c.text("operation"), c.operands(), own);
}

}  // namespace

Attribute result_dtype(DType dtype) { return {result_dtype_name, std::string(name_of(dtype))}; }

std::optional<DType> result_dtype_in(const Attributes& attributes) {
  if (std::ranges::count(attributes, result_dtype_name, &Attribute::name) == 0) return std::nullopt;
  return dtype_named(Call({}, attributes).text(result_dtype_name));
}

Value carried_to(const Value& x, DType dtype) { return cast(x, dtype, primitive::Cast::Mode::carrying); }

Value apply_as(DType dtype, const std::string& name, Values operands, Attributes attributes) {
  DType common = dtype;
  for (const Value& operand : operands) {
    if (!is_floating(operand.dtype()) || operand.dtype() == common) continue;
    common = common == f64 || operand.dtype() == f64 ? f64 : f32;
  }
  for (Value& operand : operands) {
    if (is_floating(operand.dtype())) operand = carried_to(operand, common);
  }
  if (common == dtype) return halfulp::apply(name, operands, attributes);
  attributes.insert(attributes.end(), {{"operation", name}, result_dtype(dtype)});
  return Recipe("mixed_" + name, mixed_recipe)(operands, attributes);
}

}  // namespace halfulp
