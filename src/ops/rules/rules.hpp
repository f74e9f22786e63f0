#pragma once

#include <span>
#include <string_view>

#include <halfulp/ops.hpp>

// Each primitive's shape rule and derivative rule, side by side in the file of its family. A derivative rule
// works from the operands, never from the rounded result, and is a composite if it rounds more than once.
namespace halfulp::rules {

using namespace primitive;
using Operands = std::span<const Value>;

/// The way from a node's cotangent `g` to one of its operands.
struct Edge {
  std::size_t position;
  const Value& g;
  Operands operands;

  const Value& operand() const { return operands[position]; }
};

// elementwise.cpp
TensorType shape(const Map& map, Operands operands);
Value derivative(const Map& map, const Edge& edge);
/// Through the function of that name in ops.hpp, which therefore cannot be left out.
Value call(Unary function, const Value& x);
/// A function that ONNX lacks, in terms of those that it has. In f64 it keeps its relative
/// accuracy, in the tails too, given that of exp, log, pow and tanh.
Value formula(Unary function, const Value& x);
/// The part of erfc's formula that is an integral, for x >= 0.
Value erfc_quadrature(const Value& magnitude);
TensorType shape(const Zip& zip, Operands operands);
Value derivative(const Zip& zip, const Edge& edge);
TensorType shape(const Select& select, Operands operands);
Value derivative(const Select& select, const Edge& edge);
TensorType shape(const Cast& cast, Operands operands);
Value derivative(const Cast& cast, const Edge& edge);
TensorType shape(const StopGradient& stop, Operands operands);
TensorType shape(const AddAll& add, Operands operands);
Value derivative(const AddAll& add, const Edge& edge);

// reduce.cpp
TensorType shape(const Reduce& reduce, Operands operands);
Value derivative(const Reduce& reduce, const Edge& edge);
TensorType shape(const CumSum& scan, Operands operands);
Value derivative(const CumSum& scan, const Edge& edge);
TensorType shape(const ProdOfOthers& others, Operands operands);
Value derivative(const ProdOfOthers& others, const Edge& edge);
TensorType shape(const ArgSort& sort, Operands operands);

// contract.cpp
TensorType shape(const MatMul& product, Operands operands);
Value derivative(const MatMul& product, const Edge& edge);
TensorType shape(const Conv& conv, Operands operands);
Value derivative(const Conv& conv, const Edge& edge);
TensorType shape(const MaxPool& pool, Operands operands);
Value derivative(const MaxPool& pool, const Edge& edge);
TensorType shape(const Unfold& unfold, Operands operands);
Value derivative(const Unfold& unfold, const Edge& edge);
TensorType shape(const Fold& fold, Operands operands);
Value derivative(const Fold& fold, const Edge& edge);
/// Refuses a window that is malformed for an image of `extents`.
void require_window(std::string_view operation, const Window& window, const Shape& extents);
/// Also refuses one that is larger than the image.
Shape window_positions(std::string_view operation, const Window& window, const Shape& extents);

// layout.cpp
TensorType shape(const Reshape& reshape, Operands operands);
Value derivative(const Reshape& reshape, const Edge& edge);
TensorType shape(const Permute& permute, Operands operands);
Value derivative(const Permute& permute, const Edge& edge);
TensorType shape(const Broadcast& broadcast, Operands operands);
Value derivative(const Broadcast& broadcast, const Edge& edge);
TensorType shape(const Slice& slice, Operands operands);
Value derivative(const Slice& slice, const Edge& edge);
TensorType shape(const Pad& pad, Operands operands);
Value derivative(const Pad& pad, const Edge& edge);
TensorType shape(const Concat& concat, Operands operands);
Value derivative(const Concat& concat, const Edge& edge);
TensorType shape(const Gather& gather, Operands operands);
Value derivative(const Gather& gather, const Edge& edge);
TensorType shape(const Scatter& scatter, Operands operands);
Value derivative(const Scatter& scatter, const Edge& edge);

}  // namespace halfulp::rules
