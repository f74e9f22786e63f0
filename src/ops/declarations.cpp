#include "ops/declarations.hpp"

#include "ops/builtin.hpp"
#include "ops/composite.hpp"

namespace halfulp {
namespace {

Value first_operand(const Call& call) { return call[0]; }

/// A user's recipe may have a declaration's name and mean something else. An import from ONNX adds a reshape.
bool gives_first_of(std::size_t operands, const Composite& composite) {
  const Graph& body = composite.parts().recipe.graph();
  const Node* node = &body.node(body.named(body.outputs()[0]));
  if (node->operation && std::get_if<primitive::Reshape>(node->operation->primitive()) != nullptr)
    node = &body.node(node->operands[0]);
  return body.inputs().size() == operands && node == &body.node(body.inputs()[0]) &&
         node->type.shape == composite.type().shape;
}

}  // namespace

/// In the order of `Declaration`.
template <>
std::vector<Builtin> builtins_of<Family::declaration>() {
  constexpr auto form = Form::elementwise;
  return {{{"computed_as", first_operand},
           "x; tells `check` that backends compute it by `formula`",
           form,
           {{"x"}, {"formula"}}},
          {{"stored", first_operand}, "x; tells `check` that even a fused kernel rounds it", form, {{"x"}}},
          {{"off_by", first_operand},
           "x; tells `check` that backends err by about `size` times their unit roundoff more",
           form,
           {{"x"}, {"size"}}},
          {{"or_as", first_operand},
           "x; tells `check` that a backend may use `other` in its place",
           form,
           {{"x"}, {"other"}}}};
}

std::optional<Declaration> declaration_of(const Operation& operation) {
  static const std::vector<Builtin> rows = builtins_of<Family::declaration>();
  const Composite* composite = operation.composite();
  for (std::size_t i = 0; composite != nullptr && i < rows.size(); ++i) {
    if (composite->name() == rows[i].recipe.name() && gives_first_of(rows[i].operands.size(), *composite))
      return static_cast<Declaration>(i);
  }
  return std::nullopt;
}

Value computed_as(const Value& x, const Value& formula) {
  return record_builtin("computed_as", {x, formula});
}
Value stored(const Value& x) { return record_builtin("stored", {x}); }
Value off_by(const Value& x, const Value& size) { return record_builtin("off_by", {x, size}); }
Value or_as(const Value& x, const Value& other) { return record_builtin("or_as", {x, other}); }

}  // namespace halfulp
