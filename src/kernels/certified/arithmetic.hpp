#pragma once

#include <initializer_list>

#include "kernels/certified/ball_kernels.hpp"
#include "kernels/certified/balls.hpp"

namespace halfulp::kernels::certified {

/// The most by which a rounding to f64 errs, relative to its result.
inline constexpr double unit = 0x1p-53;

/// What the primitives on balls are written in. Operands have one shape, unless a function says otherwise.
class Arithmetic {
 public:
  Arithmetic(Tier tier, const Context& context)
      : tier_(tier), context_{context.kernels}, loops_(ball_loops(context.kernels)) {}

  // elementwise.cpp

  Balls map(primitive::Unary function, const Balls& x) const;
  Balls zip(primitive::Binary function, const Balls& a, const Balls& b) const;
  /// For a `Cast` that rounds, or a `Map` that is a rising step function.
  Balls stepped(const Primitive& primitive, const Balls& x, DType dtype, bool is_last = false) const;
  /// For a primitive that is monotonic and never rounds, such as max pooling.
  Balls chosen(const Primitive& primitive, const Balls& x, const Shape& shape) const;
  Balls without_low(const Balls& x, double margin = 0) const;

  // choices.cpp

  /// For `bit_and` and `bit_or` of bools.
  Balls logic(primitive::Binary function, const Balls& a, const Balls& b) const;
  Balls place_of_extreme(const primitive::Reduce& reduce, const Balls& x, const Shape& shape) const;

  // sums.cpp

  /// For a sum `Reduce`, `CumSum`, `Fold` or a sum `Scatter`.
  Balls summed(const Primitive& primitive, std::span<const Balls> operands, const Shape& shape) const;
  Balls reduced(const primitive::Reduce& reduce, const Balls& x, const Shape& shape) const;
  Balls products_of_others(const Balls& x) const;

  // products.cpp

  /// For `MatMul` or `Conv`.
  Balls contracted(const Primitive& primitive, std::span<const Balls> operands, const Shape& shape) const;

  // arithmetic.cpp

  /// For a primitive that only moves the elements of its operands, but for a condition or an index.
  Balls rearranged(const Primitive& primitive, std::span<const Balls> operands, const Shape& shape) const;
  /// The primitive of the high parts. An element is known if those of all the operands are.
  Balls of_high_parts(const Primitive& primitive, std::span<const Balls> operands, DType dtype) const;
  /// A primitive's correctly rounded result.
  Tensor rounded(const Primitive& primitive, const std::vector<Tensor>& operands,
                 const TensorType& type) const {
    return kernels::evaluate(primitive, operands, type, context_);
  }
  Tensor wide(const Tensor& x) const;

  static Balls number(double value, const Shape& shape) { return Balls(Tensor::filled({f64, shape}, value)); }
  static Balls unknown(const TensorType& type);

 private:
  /// An operand of a kernel, which repeats to the shape of the first.
  struct Input {
    // NOLINTBEGIN(google-explicit-constructor): a list of them is written as its values
    Input(const Tensor& x) : tensor(&x) {}
    Input(const std::optional<Tensor>& x) : tensor(x ? &*x : nullptr) {}
    Input(double x) : value(x) {}
    // NOLINTEND(google-explicit-constructor)
    const Tensor* tensor = nullptr;
    double value = 0;
  };
  std::vector<Tensor> run(BallKernel kernel, std::initializer_list<Input> inputs, int results) const;
  Tensor one(BallKernel kernel, std::initializer_list<Input> inputs) const {
    return run(kernel, inputs, 1)[0];
  }
  /// Without the parts that are all zeros.
  Balls balls(BallKernel kernel, std::initializer_list<Input> inputs) const;
  static std::optional<Tensor> unless_zero(const Tensor& x);

  Balls monotonic(primitive::Unary function, const Balls& x) const;
  Balls wave(primitive::Unary function, const Balls& x) const;
  Balls power(const Balls& base, const Balls& exponent) const;
  Balls whole_power(const Balls& base, int exponent) const;
  Balls by_halves(primitive::Binary function, Balls x, std::size_t axis) const;
  Balls products_before(const Balls& x) const;
  Tensor largest(const Tensor& x, const Axes& axes) const;
  Balls plain_product(const Balls& a, const Balls& b, const Shape& shape) const;
  Balls split_product(const Primitive& primitive, const Balls& a, const Balls& b, const Shape& shape) const;
  Balls with_special_values(const Primitive& primitive, const Balls& a, const Balls& b, const Balls& y) const;

  Balls with_unsigned_zeros(const Balls& a, const Balls& b, const Balls& y) const;

  Tier tier_;
  Context context_;
  const BallLoops& loops_;
};

}  // namespace halfulp::kernels::certified
