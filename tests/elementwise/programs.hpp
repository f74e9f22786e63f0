#pragma once

#include <cstdint>
#include <vector>

#include "elementwise/support.hpp"

namespace halfulp::test {

/// Writes a `Program` step by step, as a recipe would.
class Writer {
 public:
  using Id = std::uint32_t;

  /// Widened, if it is a float.
  Id operand(const Tensor& value);
  Id constant(const Tensor& value);
  /// In the shape of `like`.
  Id number(double value, Id like) { return constant(Tensor::filled({f64, type(like).shape}, value)); }
  Id step(const Primitive& primitive, std::vector<Id> operands, TensorType type);

  Id map(primitive::Unary function, Id x);
  /// Broadcasts the smaller operand.
  Id zip(primitive::Binary function, Id a, Id b);
  Id select(Id condition, Id a, Id b);
  Id cast(Id x, DType dtype);
  Id broadcast(Id x, const Shape& shape);
  /// Keeps the axis.
  Id reduce(primitive::Reduction kind, Id x, std::int64_t axis);
  Id sum_and(double last_term, Id x, std::int64_t axis);

  const TensorType& type(Id id) const { return program.steps[id].type; }
  const std::vector<Tensor>& operands() const { return operands_; }
  std::string listing() const;
  Tensor run(const kernels::Context& context) const { return kernels::evaluate(program, operands_, context); }
  /// Whether each instruction set gives the bits of `spec`: step by step in f64, and else the real value.
  ::testing::AssertionResult fuses_exactly() const;

  Program program;

 private:
  std::vector<Tensor> operands_;
};

/// Ordinary data of some scale, small integers, or every kind of special value.
Tensor some_data(Random& random, DType dtype, const Shape& shape);
/// A step from `values`, which broadcast to `shape`. It favours the steps that the first tier accepts, and
/// the latest values, so that estimates travel far.
Writer::Id random_step(Random& random, Writer& w, const std::vector<Writer::Id>& values, const Shape& shape);

}  // namespace halfulp::test
