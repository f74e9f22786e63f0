#pragma once

#include <optional>

#include <halfulp/ops.hpp>

// Primitives that ONNX lacks, or that ONNX Runtime has no kernel for at their dtype, in terms of others.
namespace halfulp::onnx {

/// Records the expansion beside the operands; empty if one ONNX operator will do. Where an expansion uses
/// its own primitive at the same types, that stands for the bare operator.
std::optional<Value> expansion(const Primitive& primitive, const Values& operands);

/// Whether its expansion is only the same primitive in a wider dtype.
bool runs_wider(const Primitive& primitive, DType dtype);

/// `expansion` for one elementary function.
std::optional<Value> expansion(primitive::Unary function, const Value& x);

}  // namespace halfulp::onnx
