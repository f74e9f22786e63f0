#include <halfulp/value.hpp>

#include "graph/recorder.hpp"
#include "tensor/shape.hpp"

namespace halfulp {

const TensorType& Value::type() const {
  if (tensor_) return tensor_->type();
  const Graph& graph = recorder_->graph();
  return graph.node(graph.id_of(*symbol_)).type;
}

std::int64_t Value::extent(std::int64_t axis) const { return shape()[normal_axis("extent", axis, shape())]; }

const Conventions& Value::conventions() const { return recorder_->graph().conventions(); }

Value Value::constant(Tensor tensor) const { return recorder_->constant(std::move(tensor)); }

Symbol Value::symbol() const {
  if (!symbol_) throw UsageError("a value that was computed inside a scan has no symbol");
  return *symbol_;
}

void Recorder::require_same(const Value& a, const Value& b) {
  if (a.recorder_ != b.recorder_) {
    throw NameError(
        "the operands are on different tapes; after reopening a network, get its earlier values with "
        "tape.value(symbol)");
  }
}

Value Recorder::apply(std::shared_ptr<const Operation> operation, std::span<const Value> operands) {
  if (operands.empty()) throw ShapeError(std::string(operation->name()) + ": there are no operands");
  return atomically(operands[0], [&] {
    for (const Value& operand : operands) require_same(operands[0], operand);
    TensorType result = operation->result_type(operands);
    element_count(result.shape);
    return of(operands[0]).take(std::move(operation), operands, std::move(result));
  });
}

}  // namespace halfulp
