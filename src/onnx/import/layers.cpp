#include "onnx/import/operators.hpp"
#include "tensor/formats.hpp"
#include "tensor/shape.hpp"

// Matrix products, norms and losses.
namespace halfulp::onnx {
namespace {

Value gemm(const Site& n) {
  const Value &a = n.ranked(0, 2, 2), &b = n.ranked(1, 2, 2);
  const Transposes transposes{n.flag("transA"), n.flag("transB")};
  const double alpha = n.real("alpha", 1), beta = n.has(2) ? n.real("beta", 1) : 0;
  if (alpha == 1 && beta == 0) return matmul(a, b, transposes);
  if (alpha == 1 && beta == 1) return matmul_add(a, b, n[2], transposes);
  Values operands{a, b};
  if (beta != 0) operands.push_back(n[2]);
  return composite("gemm", operands,
                   {{"alpha", alpha}, {"beta", beta}, {"transposes", Shape{transposes.a, transposes.b}}},
                   [=](const Call& c) {
                     if (c.size() == 2) return alpha * matmul(c[0], c[1], transposes);
                     // Scaling an operand is exact in f64, so the sum can cancel without loss.
                     return matmul_add(alpha * c[0], c[1], beta * c[2], transposes);
                   });
}

/// All the inputs in one dtype that holds them exactly.
Values in_common_dtype(const Site& n) {
  Values operands = n.tensors();
  DType dtype = n[0].dtype();
  for (const Value& operand : operands) {
    if (operand.dtype() != dtype) dtype = dtype == f64 || operand.dtype() == f64 ? f64 : f32;
  }
  for (Value& operand : operands) operand = carried_to(operand, dtype);
  return operands;
}

double epsilon(const Site& n) { return n.real("epsilon", 1e-5); }
Axes trailing_axes(const Site& n) { return axis_range(n.axis(n[0], -1), n[0].rank()); }

Items layer_normalization(const Site& n) {
  const Axes axes = trailing_axes(n);
  Items results{layer_norm(n[0], n[1], n.maybe(2), epsilon(n), axes)};
  if (!n.wants(1) && !n.wants(2)) return results;
  const DType stash = dtype_of_code(n.integer("stash_type", 1));
  const Value wide = carried_to(n[0], n[0].dtype() == f64 ? f64 : f32);
  const Value scale = composite(
      "inverse_deviation", {wide}, {{"eps", epsilon(n)}, {"axes", axes}},
      [](const Call& c) { return rsqrt(variance(c[0], c.integers("axes"), true) + c.real("eps")); });
  return {results[0], carried_to(mean(wide, axes, true), stash), carried_to(scale, stash)};
}

Value rms_normalization(const Site& n) {
  const Values operands = in_common_dtype(n);
  const DType dtype = n[1].dtype();
  return carried_to(rms_norm(operands[0], operands[1], epsilon(n), trailing_axes(n)), dtype);
}

Value group_normalization(const Site& n) {
  const Value& x = n.ranked(0, 2, any_rank);
  const int64_t groups = n.bounded("num_groups", {n.integer("num_groups")}, 1, 1)[0];
  // Before opset 21 there is a scale and a bias for each group.
  const auto by_channel = [&](const Value& vector) {
    if (n.opset() >= 21 || vector.size() == x.extent(1)) return vector;
    return reshape(broadcast(reshape(vector, {groups, 1}), {groups, x.extent(1) / groups}), {x.extent(1)});
  };
  const Value scale = by_channel(n[1]), bias = by_channel(n[2]);
  return group_norm(x, groups, scale, bias, epsilon(n));
}

Items batch_normalization(const Site& n) {
  const DType statistics = n[4].dtype();
  const Values v = in_common_dtype(n);
  const Value& x = n.ranked(0, 2, any_rank);
  if (!n.flag("spatial", true)) n.unsupported("spatial = 0", "export at opset 9 or later");
  if (n.opset() < 14 && n.wants(1)) n.unsupported("training before opset 14", "export at a later opset");
  if (!n.flag("training_mode")) {
    return {carried_to(batch_norm_inference(v[0], v[3], v[4], v[1], v[2], epsilon(n)), x.dtype())};
  }
  const Attributes attributes{{"momentum", n.real("momentum", 0.9)},
                              {"axes", joined({0}, axis_range(2, x.rank()))}};
  const auto blend = [](const Call& c, const Value& current) {
    return c[1] * c.real("momentum") + current * (1 - c.real("momentum"));
  };
  const Value y = batch_norm(v[0], v[1], v[2], epsilon(n));
  const Value running_mean = composite("running_mean", {v[0], v[3]}, attributes, [=](const Call& c) {
    return blend(c, mean(c[0], c.integers("axes")));
  });
  const Value running_variance = composite("running_variance", {v[0], v[4]}, attributes, [=](const Call& c) {
    return blend(c, variance(c[0], c.integers("axes")));
  });
  return {carried_to(y, x.dtype()), carried_to(running_mean, statistics),
          carried_to(running_variance, statistics)};
}

Value mean_variance_normalization(const Site& n) {
  const Axes axes = normal_axes(n.op_type(), n.integers("axes", Axes{0, 2, 3}), n[0].shape());
  return composite("mean_variance_norm", {n[0]}, {{"axes", axes}}, [](const Call& c) {
    const Axes& over = c.integers("axes");
    return (c[0] - mean(c[0], over, true)) / (sqrt(variance(c[0], over, true)) + round_to(1e-9, f32));
  });
}

Value lp_normalization(const Site& n) {
  const int64_t p = n.integer("p", 2);
  n.require(p == 1 || p == 2, "p must be 1 or 2");
  return composite("lp_normalize", {n[0]}, {{"axis", n.axis(n[0], -1)}, {"p", p}}, [](const Call& c) {
    const int64_t axis = c.integer("axis");
    const Value length = c.integer("p") == 1 ? sum(abs(c[0]), axis, true) : norm(c[0], axis, true);
    const Value empty = equal(length, 0.0);
    return where(empty, 0.0, c[0] / where(empty, 1.0, length));
  });
}

Value local_response_normalization(const Site& n) {
  const Attributes attributes{{"alpha", n.real("alpha", 1e-4)},
                              {"beta", n.real("beta", 0.75)},
                              {"bias", n.real("bias", 1)},
                              {"size", n.bounded("size", {n.integer("size")}, 1, 1)[0]}};
  return composite("local_response_norm", {n.ranked(0, 3, any_rank)}, attributes, [](const Call& c) {
    const int64_t size = c.integer("size");
    const Window channels{{size}, {1}, {1}, {(size - 1) / 2}, {size / 2}};
    const Value squares = transpose(sum(unfold(transpose(c[0] * c[0], 1, -1), channels), -1), 1, -1);
    return c[0] / pow(c.real("bias") + c.real("alpha") * squares / static_cast<double>(size), c.real("beta"));
  });
}

ClassOptions class_options(const Site& n) {
  n.require(is_integer(n[1].dtype()), "the labels must be integers");
  const std::string reduction = n.choice("reduction", {"mean", "sum", "none"});
  return {reduction == "mean"  ? LossReduction::mean
          : reduction == "sum" ? LossReduction::sum
                               : LossReduction::none,
          n.has("ignore_index") ? std::optional(n.integer("ignore_index")) : std::nullopt, n.maybe(2)};
}

Items softmax_cross_entropy(const Site& n) {
  Items results{cross_entropy(n.ranked(0, 2, any_rank), n[1], class_options(n))};
  if (n.wants(1)) results.emplace_back(log_softmax(n[0], 1));
  return results;
}

constexpr Operator table[] = {
    {"Einsum", any_number, "equation",
     +[](const Site& n) { return einsum(n.text("equation"), n.tensors()); }},
    {"Gemm", 3, "alpha beta transA transB", gemm},
    {"MatMul", 2, "", +[](const Site& n) { return matmul(n[0], n[1]); }},

    {"BatchNormalization", 5, "epsilon momentum spatial training_mode", batch_normalization},
    {"GroupNormalization", 3, "epsilon num_groups stash_type", group_normalization},
    {"InstanceNormalization", 3, "epsilon",
     +[](const Site& n) { return group_norm(n[0], n[0].extent(1), n[1], n[2], epsilon(n)); }},
    {"LRN", 1, "alpha beta bias size", local_response_normalization},
    {"LayerNormalization", 3, "axis epsilon stash_type", layer_normalization},
    {"LpNormalization", 1, "axis p", lp_normalization},
    {"MeanVarianceNormalization", 1, "axes", mean_variance_normalization},
    {"RMSNormalization", 2, "axis epsilon stash_type", rms_normalization},

    {"NegativeLogLikelihoodLoss", 3, "ignore_index reduction",
     +[](const Site& n) { return nll_loss(n.ranked(0, 2, any_rank), n[1], class_options(n)); }},
    {"SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", softmax_cross_entropy},
};

}  // namespace

Operators layer_operators() { return table; }

}  // namespace halfulp::onnx
