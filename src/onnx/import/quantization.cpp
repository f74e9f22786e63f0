#include <fmt/core.h>

#include "onnx/import/operators.hpp"

namespace halfulp::onnx {
namespace {

/// A scale or a zero point that broadcasts to `x`: one for all, for each position along `axis`, or for each
/// block there.
Value spread(const Site& n, const Value& parameter, const Value& x, int64_t axis, int64_t block = 0) {
  if (parameter.size() == 1) return reshape(parameter, {});
  const int64_t extent = x.extent(axis);
  if (block <= 0 && parameter.rank() > 1) return parameter;
  Shape shape = block > 0 ? x.shape() : Shape(x.rank(), 1);
  shape[axis < 0 ? axis + x.rank() : axis] =
      block > 0 ? extent / block + (extent % block != 0 ? 1 : 0) : extent;
  if (const Shape needed = block > 0 ? shape : Shape{extent}; parameter.shape() != needed) {
    throw ShapeError(fmt::format("{}: a scale or zero point is {}, but a tensor of {} needs {}", n.op_type(),
                                 to_string(parameter.shape()), to_string(x.shape()), to_string(needed)));
  }
  return block > 0 ? gather(parameter, iota(x, extent) / n.constant(Shape{block}), axis)
                   : reshape(parameter, shape);
}

Value spread_input(const Site& n, std::size_t input) {
  return spread(n, n[input], n[0], n.integer("axis", 1), n.integer("block_size", 0));
}

/// The attribute's dtype, unless it is absent or 0.
DType chosen_dtype(const Site& n, std::string_view name, DType otherwise) {
  return n.integer(name, 0) == 0 ? otherwise : dtype_of_code(n.integer(name));
}

/// The scale's dtype, unless that has no arithmetic, or no fractions.
DType dtype_of_scale(const Site& n, DType otherwise) {
  const DType dtype = n[1].dtype();
  return is_floating(dtype) && !is_storage_only(dtype) ? dtype : otherwise;
}

/// Rounds to a whole number, moves it by the zero point, and saturates.
Value to_levels(const Value& ratio, const Value& zero_point) {
  return cast(cast(round(ratio), f64) + cast(zero_point, f64), zero_point.dtype());
}

Value quantize(const Site& n) {
  // The division is rounded to this dtype before it is rounded to a level.
  const DType precision = chosen_dtype(n, "precision", dtype_of_scale(n, n[0].dtype()));
  const Value ratio = cast(n[0], precision) / cast(spread_input(n, 1), precision);
  const Value zero_point =
      n.has(2) ? spread_input(n, 2) : n.constant(Tensor::scalar(0, chosen_dtype(n, "output_dtype", u8)));
  if (!is_floating(zero_point.dtype())) return to_levels(ratio, zero_point);
  // ONNX's reference reads a zero point of four bits, and passes over one of float8.
  const bool is_moved = n.has(2) && is_sub_byte(zero_point.dtype());
  return n.converted(is_moved ? ratio + cast(zero_point, precision) : ratio, zero_point.dtype());
}

Value dequantize(const Site& n) {
  const DType dtype = chosen_dtype(n, "output_dtype", dtype_of_scale(n, f32));
  // f32 holds the narrow levels and their differences.
  const DType wide = size_of(n[0].dtype()) <= 2 && dtype == f32 ? f32 : f64;
  Value levels = cast(n[0], wide);
  if (n.has(2)) levels = levels - cast(spread_input(n, 2), wide);
  return carried_to(levels * carried_to(spread_input(n, 1), wide), dtype);
}

Items dynamic_quantize(const Site& n) {
  const Value low = minimum(min(n[0]), 0.0), high = maximum(max(n[0]), 0.0);
  const Value scale = where(equal(low, high), 1.0, (high - low) / 255.0);
  const Value zero_point = cast(round(-low / scale), u8);
  return {to_levels(n[0] / scale, zero_point), scale, zero_point};
}

/// An input less its zero point, which may vary along `axis`.
Value centred(const Site& n, std::size_t input, std::size_t zero_point, int64_t axis) {
  const Value x = cast(n[input], i32);
  return n.has(zero_point) ? x - cast(spread(n, n[zero_point], x, axis), i32) : x;
}

/// Integer sums in the scale `a` times `b`, as levels of the scale and zero point in inputs 6 and 7.
Value requantized(const Site& n, const Value& sums, const Value& a, const Value& b) {
  const Value step = cast(a, f64) * cast(b, f64);
  return to_levels(cast(sums, f64) * step / cast(reshape(n[6], {}), f64), reshape(n[7], {}));
}

Value quantized_matmul(const Site& n) {
  if (is_floating(n[0].dtype()) || is_floating(n[3].dtype()) || is_floating(n[7].dtype())) {
    n.unsupported("float8", "use DequantizeLinear and MatMul");
  }
  const Value a = centred(n, 0, 2, -2), sums = matmul(a, centred(n, 3, 5, -1));
  const Value scale = spread(n, n[1], n[0], -2);
  return requantized(n, sums, scale, spread(n, n[4], n[3], -1));
}

Value quantized_conv(const Site& n) {
  const Value x = centred(n, 0, 2, 1), sums = convolve(n, x, centred(n, 3, 5, 0), n.maybe(8));
  const Value scale = reshape(n[1], {});
  return requantized(n, sums, scale, spread(n, n[4], sums, 1));
}

Value integer_matmul(const Site& n) {
  const Value a = centred(n, 0, 2, -2);
  return matmul(a, centred(n, 1, 3, -1));
}

Value integer_conv(const Site& n) {
  const Value x = centred(n, 0, 2, 1);
  return convolve(n, x, centred(n, 1, 3, 0), {});
}

constexpr std::string_view convolving = "auto_pad dilations group kernel_shape pads strides";

constexpr Operator quantization_table[] = {
    {"ConvInteger", 4, convolving, integer_conv},
    {"DequantizeLinear", 3, "axis block_size output_dtype", dequantize},
    {"DynamicQuantizeLinear", 1, "", dynamic_quantize},
    {"MatMulInteger", 4, "", integer_matmul},
    {"QLinearConv", 9, convolving, quantized_conv},
    {"QLinearMatMul", 8, "", quantized_matmul},
    {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize},
};

}  // namespace

Operators quantization_operators() { return quantization_table; }

}  // namespace halfulp::onnx
