#pragma once

#include <functional>

#include <halfulp/graph.hpp>
#include <halfulp/nn.hpp>
#include <halfulp/recipe.hpp>
#include <halfulp/run.hpp>

#include "support/tensors.hpp"

namespace halfulp::test {

using Function = std::function<Value(const Value&)>;

inline Run run_of(Tape& tape, const Numerics& numerics = Exact{}) {
  const Network network = std::move(tape).seal();
  return network.forward(network.parameters(), {}, numerics);
}

inline Tensor value_of(const Function& f, const Tensor& x, Conventions conventions = {}) {
  Tape tape(conventions);
  const Value y = f(tape.parameter("x", x));
  return run_of(tape).of(y);
}

/// Of the sum of f(x), by the eager scan.
inline Tensor gradient_of(const Function& f, const Tensor& x, Conventions conventions = {}) {
  Tape tape(conventions);
  const Value total = sum(f(tape.parameter("x", x)));
  return run_of(tape).backward(total).of("x");
}

/// The derivative of an elementwise f, as a function.
inline Function derivative_on(Tape& tape, const Function& f) {
  return [&tape, f](const Value& x) { return tape.differentiate(sum(f(x)), {x}).of(x); };
}

inline Tensor row(const std::vector<double>& values, DType dtype = f32) {
  return Tensor::of({std::ssize(values)}, values, dtype);
}

}  // namespace halfulp::test
