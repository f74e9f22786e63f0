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

std::string Writer::listing() const {
  std::string text;
  for (std::size_t id = 0; id < program.steps.size(); ++id) {
    const Program::Step& step = program.steps[id];
    const auto* primitive = std::get_if<Primitive>(&step.source);
    const auto* constant = std::get_if<Tensor>(&step.source);
    text += "\n  " + std::to_string(id) + ": " + (constant ? to_string(*constant) : to_string(step.type)) +
            " " + std::string(primitive ? name_of(*primitive) : "given");
    for (const Id operand : step.operands) text += " " + std::to_string(operand);
  }
  return text;
}

::testing::AssertionResult Writer::fuses_exactly() const {
  const Tensor expected = run({Kernels::spec});
  for (const Kernels set : instruction_sets()) {
    Tensor got = expected;
    with_threads(set == Kernels::scalar ? 1 : 3, [&] { got = run({set}); });
    ::testing::AssertionResult same = same_bits(got, expected);
    if (same) continue;
    return same << " on " << name_of(set) << ", in" << listing();
  }
  return ::testing::AssertionSuccess();
}

Tensor some_data(Random& random, DType dtype, const Shape& shape) {
  const auto scale = pick<double>(random, {1e-9, 1, 1, 4, 30, 800});
  switch (random() % 5) {
    case 0: return awkward_view(random, dtype, shape);
    case 1: {
      std::vector<double> values(element_count(shape));
      for (double& value : values) value = pick<double>(random, {-2, -1, -0.0, 0, 0, 1, 3});
      return Tensor::of(shape, values, dtype);
    }
    default: return uniform(shape, random(), dtype, -scale, scale);
  }
}

Id random_step(Random& random, Writer& w, const std::vector<Id>& values, const Shape& shape) {
  const Id a = random() % 4 != 0 ? values.back() : pick(random, values);
  const Id b = pick(random, values);
  const std::int64_t axis = random() % 5 != 0 ? 1 : 0;
  switch (random() % 25) {
    case 0: return w.map(static_cast<Unary>(random() % static_cast<int>(Unary::isnan)), a);
    case 1: return w.zip(static_cast<Binary>(random() % static_cast<int>(Binary::equal)), a, b);
    case 2:
      return w.zip(pick<Binary>(random, {Binary::add, Binary::mul, Binary::pow, Binary::maximum}), a,
                   w.number(pick<double>(random, {0, 1, -1, 2, 3, 0x1p-1010, 0x1p990, inf}), a));
    case 3: return w.cast(w.cast(a, pick<DType>(random, {f32, bf16, boolean})), f64);
    case 4: {
      const Id test = w.zip(pick<Binary>(random, {Binary::less, Binary::greater_equal, Binary::equal}), a, b);
      return random() % 3 == 0 ? w.cast(test, f64)
                               : w.select(w.broadcast(test, shape), a, pick(random, values));
    }
    case 5:
      return w.reduce(pick<Reduction>(random, {Reduction::max, Reduction::min, Reduction::prod}), a, axis);
    case 6: {
      const Id place = w.reduce(pick<Reduction>(random, {Reduction::argmax, Reduction::argmin}), a, axis);
      const Id other = w.constant(awkward_view(random, i64, shape));
      const Id both = w.zip(pick<Binary>(random, {Binary::bit_and, Binary::bit_or, Binary::bit_xor}),
                            w.map(pick<Unary>(random, {Unary::isnan, Unary::isinf}), b),
                            w.zip(Binary::less, place, other));
      return w.select(random() % 2 == 0 ? both : w.map(Unary::invert, both), b, w.cast(place, f64));
    }
    case 7: return w.sum_and(pick<double>(random, {-1, 0, 2}), a, axis);
    case 8:
    case 9: return w.reduce(pick<Reduction>(random, {Reduction::sum, Reduction::mean}), a, axis);
    case 10: {
      const TensorType type = w.type(b);
      const Shape turned{type.shape[1], type.shape[0]};
      const Id moved = w.step(Permute{{1, 0}}, {b}, {f64, turned});
      return w.zip(Binary::add, a, w.step(Reshape{type.shape}, {moved}, type));
    }
    case 11: {
      const Id x = w.broadcast(a, shape);
      std::vector<std::int64_t> places(shape[0]);
      for (std::int64_t& place : places) place = static_cast<std::int64_t>(random() % shape[1]);
      const Id index = w.constant(Tensor::of_integers({shape[0], 1}, places));
      return w.step(Gather{1}, {x, index}, {f64, {shape[0], 1}});
    }
    case 15: {
      const Id x = w.broadcast(a, shape), other = w.broadcast(b, shape);
      const Id turned = w.step(Permute{{1, 0}}, {x}, {f64, {shape[1], shape[0]}});
      const Id square = w.step(MatMul{}, {turned, other}, {f64, {shape[1], shape[1]}});
      return w.step(MatMul{}, {w.broadcast(values[1], shape), square}, {f64, shape});
    }
    case 16:
      return w.step(pick<Primitive>(random, {CumSum{axis}, CumSum{axis, true, true}, ProdOfOthers{}}), {a},
                    w.type(a));
    case 17: return w.map(Unary::exp, w.zip(Binary::sub, a, w.reduce(Reduction::max, a, 1)));
    case 18: return w.zip(Binary::div, a, w.number(pick<double>(random, {3, 7, 12}), a));
    case 12:
    case 13:
    case 14:
      return w.map(pick<Unary>(random, {Unary::exp, Unary::exp, Unary::log, Unary::log1p, Unary::expm1,
                                        Unary::tanh, Unary::sigmoid, Unary::erf, Unary::erfc, Unary::rsqrt,
                                        Unary::recip, Unary::sqrt, Unary::neg, Unary::abs}),
                   a);
    default: return w.zip(static_cast<Binary>(random() % 4), a, b);
  }
}

}  // namespace halfulp::test
