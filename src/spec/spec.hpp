#pragma once

#include <span>

#include <halfulp/primitive.hpp>

// The definition of `exact`: slow, obvious, and what every kernel is tested against. Operands fit the
// primitive, and `result` is the type that its shape rule gave.
namespace halfulp::spec {

Tensor evaluate(const Primitive& primitive, std::span<const Tensor> operands, const TensorType& result);

/// One element of a floating-point `Map` or `Zip`, rounded to `dtype`: the last tier of the kernels.
double unary(primitive::Unary function, double x, DType dtype);
double binary(primitive::Binary function, double a, double b, DType dtype);

}  // namespace halfulp::spec
