#include "ops/mixed.hpp"

#include <halfulp/ops.hpp>

namespace halfulp {
namespace {

/// Rounding inside the recipe leaves nothing for the two conversions after it to round.
Value narrowing_recipe(const Call& c) {
  Attributes own = c.attributes();
  std::erase_if(own, [](const Attribute& each) { return each.name == "operation" || each.name == "to"; });
  const Value wide = halfulp::apply(c.text("operation"), c.operands(), own);
  return carried_to(carried_to(wide, dtype_named(c.text("to"))), f64);
}

}  // namespace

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
  attributes.insert(attributes.end(), {{"operation", name}, {"to", std::string(name_of(dtype))}});
  return carried_to(Recipe("mixed_" + name, narrowing_recipe)(operands, attributes), dtype);
}

}  // namespace halfulp
