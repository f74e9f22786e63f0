#include "autodiff/pullback.hpp"

#include <fmt/core.h>

#include <halfulp/ops.hpp>
#include <halfulp/recipe.hpp>

#include "autodiff/sweep.hpp"
#include "graph/recorder.hpp"
#include "ops/composite.hpp"
#include "ops/idioms.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace {

using namespace primitive;

Value differentiated_recipe(const Composite& composite, std::size_t operand, const Value& cotangent,
                            std::span<const Value> operands) {
  return composite.derived_form(operand, cotangent, operands, [&](const Values& inputs) {
    const Graph& graph = Recorder::of(inputs[0]).graph();
    const Value result = Composite::replay(composite.parts().recipe, {inputs.begin() + 1, inputs.end()});
    return record_gradients({{graph.id_of(result), inputs[0]}}, {graph.id_of(inputs[operand + 1])})[0];
  });
}

/// A product's share with the terms 0 * inf and 0 * NaN left out, wherever those are the only ones not
/// finite.
Value annihilated_product(const Operation& product, std::size_t operand, const Value& cotangent,
                          std::span<const Value> operands, const Value& plain) {
  const Value& other = operands[1 - operand];
  const auto share = [&](const Value& g, const Value& factor) {
    Values replaced(operands.begin(), operands.end());
    replaced[1 - operand] = factor;
    return product.closed_form(operand, g, replaced).value();
  };
  const Value ordinary = isfinite(other);
  const Value counts = cast(not_equal(cotangent, 0.0), other.dtype());
  const Value met = share(counts, cast(~ordinary, other.dtype()));
  const Value clean = share(cotangent, where(ordinary, other, 0.0));
  return where(equal(met, 0.0), clean, plain);
}

// Only a NaN is replaced. Replacing every share of a zero cotangent would lose its derivative by that
// cotangent.
Value annihilated(const Operation& operation, std::size_t operand, const Value& cotangent,
                  std::span<const Value> operands, const Value& plain) {
  if (const Composite* composite = operation.composite()) {
    const Value derived = differentiated_recipe(*composite, operand, cotangent, operands);
    return where(isnan(plain), derived, plain);
  }
  const auto zero_where = [&](const Value& g) {
    const Value is_zero = equal(g, 0.0);
    return where(is_zero & isnan(plain), 0.0, plain);
  };
  const Primitive& primitive = *operation.primitive();
  if (std::holds_alternative<Map>(primitive) || std::holds_alternative<Zip>(primitive))
    return zero_where(cotangent);
  if (const auto* reduce = std::get_if<Reduce>(&primitive);
      reduce != nullptr && reduce->kind == Reduction::prod) {
    return zero_where(reshape(cotangent, idioms::kept_shape(plain.shape(), reduce->axes)));
  }
  if (const auto* scatter = std::get_if<Scatter>(&primitive);
      scatter != nullptr && scatter->kind == Reduction::prod) {
    return zero_where(operand == 0 ? cotangent : gather_elements(cotangent, operands[1], scatter->axis));
  }
  if (std::holds_alternative<ProdOfOthers>(primitive)) return zero_where(max(abs(cotangent), -1, true));
  if (operand < 2 && (std::holds_alternative<MatMul>(primitive) || std::holds_alternative<Conv>(primitive))) {
    return annihilated_product(operation, operand, cotangent, operands, plain);
  }
  return plain;
}

}  // namespace

Value pullback(const Operation& operation, std::size_t operand, const Value& cotangent,
               std::span<const Value> operands) {
  std::optional<Value> share = operation.closed_form(operand, cotangent, operands);
  if (!share) return differentiated_recipe(*operation.composite(), operand, cotangent, operands);
  if (cotangent.conventions().zero_annihilates)
    return annihilated(operation, operand, cotangent, operands, *share);
  return std::move(*share);
}

Value pullback(const Value& node, std::size_t operand, const Value& cotangent) {
  return atomically(node, cotangent, [&] {
    Recorder& recorder = Recorder::of(node);
    const Graph& graph = recorder.graph();
    const NodeId id = graph.id_of(node);
    if (!graph.passes_cotangent(id, operand)) {
      throw UsageError(
          fmt::format("{} passes no cotangent to an operand {}; ask Graph::passes_cotangent first",
                      in_quotes(graph.describe(id)), operand));
    }
    require_seed(graph, id, cotangent.type());
    Values operands;
    for (const NodeId each : graph.node(id).operands) operands.push_back(recorder.value(each));
    return pullback(*graph.node(id).operation, operand, cotangent, operands);
  });
}

bool same_derivatives(const std::shared_ptr<const Operation>& a, const std::shared_ptr<const Operation>& b) {
  const Composite::Parts &ours = a->composite()->parts(), &theirs = b->composite()->parts();
  if (ours.origin == theirs.origin) return true;
  if (ours.has_cotangent != theirs.has_cotangent) return false;
  Tape tape;
  Values operands;
  for (const TensorType& type : ours.operands) {
    operands.push_back(tape.input(std::to_string(operands.size()), type.shape, type.dtype));
  }
  const Value first = Recorder::apply(a, operands), second = Recorder::apply(b, operands);
  const Graph& graph = tape.graph();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!graph.passes_cotangent(graph.id_of(first), i)) continue;
    const auto rule_of = [&](const Value& result) -> const Composite& {
      return *graph.node(graph.id_of(pullback(result, i, first))).operation->composite();
    };
    if (!has_same_steps(rule_of(first), rule_of(second))) return false;
  }
  return true;
}

}  // namespace halfulp
