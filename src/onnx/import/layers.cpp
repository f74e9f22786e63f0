#include "onnx/import/operators.hpp"
#include "ops/idioms.hpp"
#include "tensor/shape.hpp"

// Matrix products, gated units, norms and losses.
namespace halfulp::onnx {
namespace {

Value gemm(const Site& n) {
  const Value &a = n.opset() < 29 ? n.ranked(0, 2, 2) : n.ranked(0, 1, any_rank), &b = n.ranked(1, 2, 2);
  const Transposes transposes{n.flag("transA") && a.rank() > 1, n.flag("transB")};
  const double alpha = n.real("alpha", 1), beta = n.has(2) ? n.real("beta", 1) : 0;
  if (alpha == 1 && beta == 0) return matmul(a, b, transposes);
  if (alpha == 1 && beta == 1) return matmul_add(a, b, n[2], transposes);
  Values operands{transposes.a ? transpose(a) : a, transposes.b ? transpose(b) : b};
  if (beta != 0) operands.push_back(n[2]);
  const Attributes factors{{"alpha", alpha}, {"beta", beta}};
  if (is_floating(a.dtype())) return halfulp::apply("scaled_matmul_add", operands, factors);
  for (Value& operand : operands) operand = cast(operand, f64);
  return cast(halfulp::apply("scaled_matmul_add", operands, factors), a.dtype());
}

/// Each row times every group's matrix, as one product, from which the selected ones are taken. Gathering the
/// matrices instead would need one for each row.
Value grouped_matmul(const Site& n) {
  const Value &x = n.ranked(0, 2, 2), &indices = n.ranked(2, 2, 2);
  const Value weights = n.flag("transB") ? n.ranked(1, 3, 3) : transpose(n.ranked(1, 3, 3));
  const int64_t rows = x.extent(0), groups = weights.extent(0), width = weights.extent(1);
  n.require(indices.extent(0) == rows && (!n.has(3) || n[3].shape() == Shape{groups, width}),
            "the indices or the bias do not fit");
  const Value matrix = reshape(weights, {groups * width, weights.extent(2)});
  const Value all =
      linear(x, matrix, n.has(3) ? OptionalValue(reshape(n[3], {groups * width})) : std::nullopt);
  const Value chosen = broadcast(unsqueeze(idioms::non_negative_index(indices, groups), {2}),
                                 joined(indices.shape(), {width}));
  return gather_elements(reshape(all, {rows, groups, width}), chosen, 1);
}

Values gate_and_value(const Site& n) {
  n.require(n[0].shape() == n[1].shape(), "the gate and the value differ in shape");
  return n.tensors();
}

Value gated_swish(const Site& n) {
  const Values operands = gate_and_value(n);
  const double alpha = n.real("alpha", 1);
  if (alpha == 1) return swiglu(operands[0], operands[1]);
  return halfulp::apply("scaled_swiglu", operands, {{"alpha", alpha}});
}

Value gated_gelu(const Site& n) {
  const bool approximate = n.choice("approximate", {"none", "tanh"}) == "tanh";
  return halfulp::apply(approximate ? "geglu_tanh" : "geglu", gate_and_value(n));
}

double epsilon(const Site& n) { return n.real("epsilon", 1e-5); }
Axes trailing_axes(const Site& n) { return axis_range(n.axis(n[0], -1), n[0].rank()); }

Items layer_normalization(const Site& n) {
  const Axes axes = trailing_axes(n);
  Items results{layer_norm(n[0], n[1], n.maybe(2), epsilon(n), axes)};
  if (!n.wants(1) && !n.wants(2)) return results;
  const DType stash = dtype_of_code(n.integer("stash_type", 1));
  Attributes over{{"axes", axes}, {"keep", int64_t{1}}};
  results.emplace_back(apply_as(stash, "mean", {n[0]}, over));
  over.push_back({"eps", epsilon(n)});
  results.emplace_back(apply_as(stash, "inverse_deviation", {n[0]}, over));
  return results;
}

Value rms_normalization(const Site& n) {
  return apply_as(n[1].dtype(), "rms_norm", {n[0], n[1]}, {{"eps", epsilon(n)}, {"axes", trailing_axes(n)}});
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
  const Value& x = n.ranked(0, 2, any_rank);
  if (!n.flag("spatial", true)) n.unsupported("spatial = 0", "export at opset 9 or later");
  if (n.opset() < 14 && n.wants(1)) n.unsupported("training before opset 14", "export at a later opset");
  const Attributes eps{{"eps", epsilon(n)}}, momentum{{"momentum", n.real("momentum", 0.9)}};
  if (!n.flag("training_mode"))
    return {apply_as(x.dtype(), "batch_norm_inference", {x, n[3], n[4], n[1], n[2]}, eps)};
  return {apply_as(x.dtype(), "batch_norm", {x, n[1], n[2]}, eps),
          apply_as(n[3].dtype(), "running_mean", {x, n[3]}, momentum),
          apply_as(n[4].dtype(), "running_variance", {x, n[4]}, momentum)};
}

Value mean_variance_normalization(const Site& n) {
  const Axes listed = n.integers("axes", Axes{0, 2, 3});
  const Axes axes =
      listed.empty() ? axis_range(0, n[0].rank()) : normal_axes(n.op_type(), listed, n[0].shape());
  return halfulp::apply("mean_variance_norm", {n[0]}, {{"axes", axes}, {"eps", n.real("epsilon", 1e-9)}});
}

Value lp_normalization(const Site& n) {
  const int64_t p = n.integer("p", 2), axis = n.axis(n[0], -1);
  n.require(p == 1 || p == 2, "p must be 1 or 2");
  return halfulp::apply("lp_normalize", {n[0]}, {{"axis", axis}, {"p", p}});
}

Value local_response_normalization(const Site& n) {
  const Attributes attributes{{"alpha", n.real("alpha", 1e-4)},
                              {"beta", n.real("beta", 0.75)},
                              {"bias", n.real("bias", 1)},
                              {"size", n.bounded("size", {n.integer("size")}, 1, 1)[0]}};
  return halfulp::apply("local_response_norm", {n.ranked(0, 2, any_rank)}, attributes);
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

constexpr Operator layer_table[] = {
    {"Einsum", any_number, "equation",
     +[](const Site& n) { return einsum(n.text("equation"), n.tensors()); }},
    {"Gemm", 3, "alpha beta transA transB", gemm},
    {"GroupedMatMul", 4, "transB", grouped_matmul},
    {"MatMul", 2, "", +[](const Site& n) { return matmul(n[0], n[1]); }},
    {"GeGLU", 2, "approximate", gated_gelu},
    {"SwiGLU", 2, "alpha", gated_swish},

    {"BatchNormalization", 5, "epsilon momentum spatial training_mode", batch_normalization},
    {"GroupNormalization", 3, "epsilon num_groups stash_type", group_normalization},
    {"InstanceNormalization", 3, "epsilon",
     +[](const Site& n) { return group_norm(n[0], n[0].extent(1), n[1], n[2], epsilon(n)); }},
    {"LRN", 1, "alpha beta bias size", local_response_normalization},
    {"LayerNormalization", 3, "axis epsilon stash_type", layer_normalization},
    {"LpNormalization", 1, "axis p", lp_normalization},
    {"MeanVarianceNormalization", 1, "axes epsilon", mean_variance_normalization},
    {"RMSNormalization", 2, "axis epsilon stash_type", rms_normalization},

    {"NegativeLogLikelihoodLoss", 3, "ignore_index reduction",
     +[](const Site& n) { return nll_loss(n.ranked(0, 2, any_rank), n[1], class_options(n)); }},
    {"SoftmaxCrossEntropyLoss", 3, "ignore_index reduction", softmax_cross_entropy},
};

}  // namespace

Operators layer_operators() { return layer_table; }

}  // namespace halfulp::onnx
