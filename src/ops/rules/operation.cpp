#include <fmt/core.h>

#include "graph/recorder.hpp"
#include "ops/require.hpp"
#include "ops/rules/rules.hpp"
#include "spec/unary.hpp"

namespace halfulp {
namespace {

template <class... Kinds>
bool is_one_of(const Primitive& primitive) {
  return (std::holds_alternative<Kinds>(primitive) || ...);
}

bool only_moves_or_converts(const Primitive& primitive) {
  using namespace primitive;
  return is_one_of<Cast, Select, StopGradient, Reshape, Permute, Broadcast, Slice, Pad, Concat, Gather,
                   Unfold>(primitive);
}

class PrimitiveOperation final : public Operation {
 public:
  explicit PrimitiveOperation(Primitive primitive) : primitive_(std::move(primitive)) {}

  std::string_view name() const override { return name_of(primitive_); }
  const Primitive* primitive() const override { return &primitive_; }

  TensorType result_type(std::span<const Value> operands) const override {
    if (!only_moves_or_converts(primitive_)) {
      for (const Value& operand : operands) require_arithmetic(name(), operand.dtype());
    }
    return std::visit([&](const auto& each) { return rules::shape(each, operands); }, primitive_);
  }

  // Indices, conditions and results that are not floats are left out by their dtype.
  bool has_cotangent(std::size_t /*operand*/) const override {
    if (const auto* map = std::get_if<primitive::Map>(&primitive_))
      return !spec::record_of(map->function).is_step_function();
    return !std::holds_alternative<primitive::StopGradient>(primitive_);
  }

  std::optional<Value> closed_form(std::size_t operand, const Value& cotangent,
                                   std::span<const Value> operands) const override {
    const rules::Edge edge{operand, cotangent, operands};
    return std::visit(
        [&](const auto& each) -> Value {
          if constexpr (requires { rules::derivative(each, edge); }) {
            if (has_cotangent(operand)) return rules::derivative(each, edge);
          }
          throw UsageError(fmt::format("{} has no derivative rule", name()));
        },
        primitive_);
  }

 private:
  Primitive primitive_;
};

}  // namespace

Value apply_primitive(Primitive primitive, const Values& operands) {
  return Recorder::apply(std::make_shared<const PrimitiveOperation>(std::move(primitive)), operands);
}

}  // namespace halfulp
