#include "elementwise/programs.hpp"

#include "tensor/parallel.hpp"

namespace halfulp::test {

using namespace primitive;
using Id = Writer::Id;

Id Writer::operand(const Tensor& value) {
  program.steps.push_back({Program::Operand{operands_.size()}, {}, value.type()});
  operands_.push_back(value);
  const Id id = program.steps.size() - 1;
  return is_floating(value.dtype()) && value.dtype() != f64 ? cast(id, f64) : id;
}

Id Writer::constant(const Tensor& value) {
  program.steps.push_back({value, {}, value.type()});
  return program.steps.size() - 1;
}

Id Writer::step(const Primitive& primitive, std::vector<Id> operands, TensorType type) {
  program.steps.push_back({primitive, std::move(operands), std::move(type)});
  return program.steps.size() - 1;
}

Id Writer::map(Unary function, Id x) {
  const bool tests = function == Unary::isnan || function == Unary::isinf;
  return step(Map{function}, {x}, {tests ? boolean : type(x).dtype, type(x).shape});
}

Id Writer::broadcast(Id x, const Shape& shape) {
  return type(x).shape == shape ? x : step(Broadcast{shape}, {x}, {type(x).dtype, shape});
}

Id Writer::zip(Binary function, Id a, Id b) {
  Shape shape = type(a).shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = std::max(shape[axis], type(b).shape[axis]);
  const DType dtype = is_comparison(function) ? boolean : type(a).dtype;
  return step(Zip{function}, {broadcast(a, shape), broadcast(b, shape)}, {dtype, shape});
}

Id Writer::select(Id condition, Id a, Id b) {
  const TensorType result{type(a).dtype, type(condition).shape};
  return step(Select{}, {condition, broadcast(a, result.shape), broadcast(b, result.shape)}, result);
}

Id Writer::cast(Id x, DType dtype) {
  return step(Cast{dtype, Cast::Mode::carrying}, {x}, {dtype, type(x).shape});
}

Id Writer::reduce(Reduction kind, Id x, std::int64_t axis) {
  TensorType result = type(x);
  result.shape[axis] = 1;
  if (kind == Reduction::argmax || kind == Reduction::argmin) result.dtype = i64;
  return step(Reduce{kind, {axis}, true}, {x}, result);
}

Id Writer::sum_and(double last_term, Id x, std::int64_t axis) {
  TensorType joined = type(x);
  TensorType one_term = joined;
  ++joined.shape[axis];
  one_term.shape[axis] = 1;
  return reduce(Reduction::sum,
                step(Concat{axis}, {x, constant(Tensor::filled(one_term, last_term))}, joined), axis);
}

::testing::AssertionResult Writer::fuses_exactly() const {
  const Tensor expected = run({Kernels::spec});
  for (const Kernels set : instruction_sets()) {
    Tensor got = expected;
    with_threads(set == Kernels::scalar ? 1 : 3, [&] { got = run({set}); });
    ::testing::AssertionResult same = same_bits(got, expected);
    if (same) continue;
    same << " on " << name_of(set) << ", in";
    for (std::size_t id = 0; id < program.steps.size(); ++id) {
      const Program::Step& step = program.steps[id];
      const auto* primitive = std::get_if<Primitive>(&step.source);
      same << "\n  " << id << ": " << to_string(step.type) << " "
           << (primitive ? name_of(*primitive) : "given");
      for (const Id operand : step.operands) same << " " << operand;
    }
    return same;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace halfulp::test
