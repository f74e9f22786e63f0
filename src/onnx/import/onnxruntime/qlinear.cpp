// Operators from levels to levels. The input after each tensor of levels is its scale, and the next its zero
// point.
#include <algorithm>

#include "onnx/import/onnxruntime/operators.hpp"
#include "ops/declarations.hpp"
#include "tensor/shape.hpp"

namespace halfulp::onnx::onnxruntime {
namespace {

Value single(const Site& n, std::size_t input) {
  n.require(n[input].size() == 1, "a scale or a zero point must be one number");
  return reshape(n[input], {});
}

Value zero_point_of(const Site& n, std::size_t input, DType dtype) {
  return n.has(input) ? single(n, input) : n.constant(Tensor::scalar(0, dtype));
}

/// Some operators are defined as their float ones between DequantizeLinear and QuantizeLinear, in f32. The
/// others have a formula, which is followed in f64.
Value real_values(const Site& n, std::size_t input, DType dtype = f32) {
  const Value zero_point = zero_point_of(n, input + 2, n[input].dtype());
  return n.value_as("DequantizeLinear", {n[input], cast(single(n, input + 1), dtype), zero_point});
}

Value levels_of(const Site& n, const Value& y, std::size_t scale, DType levels) {
  return n.value_as("QuantizeLinear",
                    {y, cast(single(n, scale), y.dtype()), zero_point_of(n, scale + 1, levels)});
}

Value result_of(const Site& n, const Value& y) { return levels_of(n, y, 3, n[0].dtype()); }

/// The inputs of QLinearAdd and QLinearMul, in f64. Their zero point is added before the rounding.
struct Binary {
  explicit Binary(const Site& n)
      : levels(n[0].dtype()),
        a(cast(n[0], f64)),
        a_scale(cast(single(n, 1), f64)),
        a_zero(cast(zero_point_of(n, 2, levels), f64)),
        b(cast(n[3], f64)),
        b_scale(cast(single(n, 4), f64)),
        b_zero(cast(zero_point_of(n, 5, levels), f64)),
        scale(cast(single(n, 6), f64)),
        zero(cast(zero_point_of(n, 7, levels), f64)) {}

  DType levels;
  Value a, a_scale, a_zero, b, b_scale, b_zero, scale, zero;
};

Value add(const Site& n) {
  const auto [levels, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero] = Binary(n);
  const Value y = (a_scale * (a - a_zero) + b_scale * (b - b_zero)) / scale + zero;
  // The kernels gather the zero points into one term, which cancels against the others.
  const Value a_step = a_scale / scale, b_step = b_scale / scale;
  const Value formula = a * a_step + (b * b_step + (zero - (a_step * a_zero + b_step * b_zero)));
  return cast(round(computed_as(y, formula)), levels);
}

Value multiply(const Site& n) {
  const auto [levels, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero] = Binary(n);
  return cast(round((a - a_zero) * (b - b_zero) * (a_scale * b_scale) / scale + zero), levels);
}

Value quantised_softmax(const Site& n) {
  const Value x = real_values(n, 0, f64);
  const int64_t axis = n.axis(x, -1);
  if (n.integer("opset") >= 13) return result_of(n, softmax(x, axis));
  const Shape flat = joined(extents_of(x, 0, axis), {element_count(extents_of(x, axis, x.rank()))});
  return result_of(n, reshape(softmax(reshape(x, flat), axis), x.shape()));
}

Value concatenate(const Site& n) {
  n.require(n.items().size() >= 5 && n.items().size() % 3 == 2, "each tensor needs a scale and a zero point");
  Values parts;
  for (std::size_t input = 2; input < n.items().size(); input += 3) parts.push_back(real_values(n, input));
  return levels_of(n, concat(parts, n.integer("axis")), 0, n[2].dtype());
}

Value choose(const Site& n) {
  const Value x = real_values(n, 1), y = real_values(n, 4);
  return levels_of(n, where(n[0], x, y), 7, n[1].dtype());
}

/// `function` of an image that has its channels first, for one that may have them `last`.
template <class Function>
Value by_channel(const Site& n, const Value& x, bool last, Function function) {
  n.ranked(0, 3, any_rank);
  if (!last) return function(x);
  Axes forth = axis_range(0, x.rank()), back = forth;
  std::rotate(forth.begin() + 1, forth.end() - 1, forth.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return permute(function(permute(x, forth)), back);
}

Value average_pool(const Site& n) {
  return result_of(n, by_channel(n, real_values(n, 0), n.flag("channels_last"), [&](const Value& x) {
                     return n.value_as("AveragePool", {x}, n.node().attributes);
                   }));
}

Value global_average_pool(const Site& n) {
  return result_of(n, by_channel(n, real_values(n, 0, f64), n.flag("channels_last"), global_avg_pool));
}

Value convolution(const Site& n) {
  return by_channel(n, n[0], n.flag("channels_last"), [&](const Value& x) {
    Items inputs = n.items();
    inputs[0] = x;
    return n.value_as("QLinearConv", inputs, n.node().attributes);
  });
}

Value max_pooling(const Site& n) {
  return by_channel(n, n[0], true,
                    [&](const Value& x) { return n.value_as("MaxPool", {x}, n.node().attributes); });
}

constexpr Operator qlinear_table[] = {
    {"com.microsoft.DequantizeLinear", 3, "axis",
     +[](const Site& n) { return n.as("DequantizeLinear", n.items(), n.node().attributes); }},
    {"com.microsoft.QuantizeLinear", 3, "axis",
     +[](const Site& n) { return n.as("QuantizeLinear", n.items(), n.node().attributes); }},

    {"com.microsoft.QLinearAdd", 8, "", add},
    {"com.microsoft.QLinearConcat", any_number, "axis", concatenate},
    {"com.microsoft.QLinearLeakyRelu", 5, "alpha",
     +[](const Site& n) { return result_of(n, leaky_relu(real_values(n, 0), n.real("alpha", 0.01))); }},
    {"com.microsoft.QLinearMul", 8, "", multiply},
    {"com.microsoft.QLinearSigmoid", 5, "",
     +[](const Site& n) { return result_of(n, sigmoid(real_values(n, 0))); }},
    {"com.microsoft.QLinearSoftmax", 5, "axis opset", quantised_softmax},
    {"com.microsoft.QLinearWhere", 9, "", choose},

    {"com.microsoft.NhwcMaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads strides", max_pooling},
    {"com.microsoft.QLinearAveragePool", 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", average_pool},
    {"com.microsoft.QLinearConv", 9, "auto_pad channels_last dilations group kernel_shape pads strides",
     convolution},
    {"com.microsoft.QLinearGlobalAveragePool", 5, "channels_last", global_average_pool},
};

}  // namespace

Value dequantised(const Site& site, const Value& levels, std::size_t scale, std::size_t zero_point) {
  return site.value_as("DequantizeLinear",
                       {levels, single(site, scale), zero_point_of(site, zero_point, levels.dtype())});
}

Operators qlinear_operators() { return qlinear_table; }

}  // namespace halfulp::onnx::onnxruntime
