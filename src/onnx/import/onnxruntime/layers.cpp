// Fused norms, activations, products and convolutions.
#include <algorithm>

#include "onnx/import/onnxruntime/operators.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx::onnxruntime {
namespace {

using idioms::non_negative_index;

/// Adding these changes no value, not even the sign of a zero.
Value no_bias(const Site& n, const Value& like, int64_t count) {
  return n.constant(Tensor::filled({like.dtype(), {count}}, -0.0));
}

/// `add_layer_norm` of two or three terms, or without a bias `add_rms_norm`.
Value norm_of_sum(const Site& n, const Values& terms, const Value& weight, const OptionalValue& bias) {
  Values operands{terms[0], terms[1], weight};
  if (bias) operands.push_back(*bias);
  if (terms.size() > 2) operands.push_back(terms[2]);
  return halfulp::apply(bias ? "add_layer_norm" : "add_rms_norm", operands,
                        {{"eps", n.real("epsilon", 1e-12)}});
}

Value sum_of(const Site& n, const Values& terms) {
  return add_all(idioms::broadcast_together(n.op_type(), terms));
}

Items skip_norm(const Site& n, const OptionalValue& bias, std::size_t addend) {
  if (n.wants(1) || n.wants(2)) n.unsupported("an output of the statistics", "export it for inference");
  Values terms{n[0], n[1]};
  if (n.has(addend)) terms.push_back(n[addend]);
  Items results{norm_of_sum(n, terms, n.ranked(2, 1, 1), bias), {}, {}};
  if (n.wants(3)) results.emplace_back(sum_of(n, terms));
  return results;
}

Items skip_layer_norm(const Site& n) {
  return skip_norm(n, n.has(3) ? n[3] : no_bias(n, n[0], n[0].extent(-1)), 4);
}

Items simplified_norm(const Site& n) {
  if (n.wants(1)) n.unsupported("an output of the statistics", "export it for inference");
  return n.as("RMSNormalization", n.items(), n.node().attributes);
}

/// `real(levels, input)` gives the values of rows of that input, or of all of it.
template <class Real>
Items embed(const Site& n, const OptionalValue& position_ids, Real real) {
  const Value& ids = n.ranked(0, 2, 2);
  n.require(n.has(1) == n.has(4), "segment_ids and segment_embedding go together");
  const auto rows = [&](std::size_t table, const Value& indices) {
    return real(gather(n.ranked(table, 2, 2), non_negative_index(indices, n[table].extent(0))), table);
  };
  Values terms{rows(2, ids), rows(3, position_ids ? *position_ids : iota(ids, ids.extent(1)))};
  if (n.has(4)) terms.push_back(rows(4, n[1]));
  const Value weight = real(n[5], 5), bias = real(n[6], 6);
  Items results{norm_of_sum(n, terms, weight, bias), {}};
  if (n.wants(1)) {
    results[1] = n.has(7) ? sum(cast(equal(n.ranked(7, 2, 2), 1.0), i32), 1)
                          : n.constant(Tensor::filled({i32, {ids.extent(0)}}, 0));
  }
  if (n.wants(2)) results.emplace_back(sum_of(n, terms));
  return results;
}

Items embed_floats(const Site& n) {
  return embed(n, n.maybe(8), [](const Value& x, std::size_t) { return x; });
}

Items embed_levels(const Site& n) {
  return embed(n, {},
               [&](const Value& x, std::size_t input) { return dequantised(n, x, input + 6, input + 11); });
}

Value fast_gelu(const Site& n) {
  return n.has(1) ? halfulp::apply("bias_gelu_tanh", {n[0], n[1]}) : gelu_tanh(n[0]);
}

Items quick_gelu(const Site& n) { return n.as("Swish", n.items(), {{"alpha", n.real("alpha", 1.702)}}); }

Value fused_matmul(const Site& n) {
  const auto factor = [&](std::size_t input, std::string_view batch_flag, std::string_view flag) {
    Value x = n[input];
    if (n.flag(batch_flag)) {
      // The first axis holds the rows.
      Axes order = axis_range(0, n.ranked(input, 3, any_rank).rank());
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      x = permute(x, order);
    }
    return n.flag(flag) && x.rank() > 1 ? transpose(x) : x;
  };
  const Value a = factor(0, "transBatchA", "transA"), b = factor(1, "transBatchB", "transB");
  const double alpha = n.real("alpha", 1);
  return alpha == 1 ? matmul(a, b) : halfulp::apply("scaled_matmul_add", {a, b}, {{"alpha", alpha}});
}

/// The attributes that choose the node's activation, which takes as many of `numbers` as it needs.
Attributes activation_of(const Site& n, const std::vector<double>& numbers) {
  static const std::map<std::string, std::pair<std::string, std::size_t>> known{
      {"", {"none", 0}},
      {"Celu", {"celu", 1}},
      {"Clip", {"clip", 2}},
      {"Elu", {"elu", 1}},
      {"HardSigmoid", {"hard_sigmoid", 2}},
      {"HardSwish", {"hard_swish", 0}},
      {"LeakyRelu", {"leaky_relu", 1}},
      {"Relu", {"relu", 0}},
      {"Selu", {"selu", 2}},
      {"Sigmoid", {"sigmoid", 0}},
      {"Softplus", {"softplus", 0}},
      {"Softsign", {"softsign", 0}},
      {"Tanh", {"tanh", 0}},
      {"ThresholdedRelu", {"thresholded_relu", 1}},
  };
  const auto found = known.find(n.has("activation") ? n.text("activation") : "");
  if (found == known.end())
    n.unsupported("the activation " + in_quotes(n.text("activation")), "check the model before its fusion");
  const auto& [name, count] = found->second;
  n.require(numbers.size() >= count, "a parameter of the activation is missing");
  Attributes attributes{{"activation", name}};
  if (count > 0) attributes.push_back({"activation_alpha", numbers[0]});
  if (count > 1) attributes.push_back({"activation_beta", numbers[1]});
  return attributes;
}

Value fused_gemm(const Site& n) {
  std::vector<double> numbers;
  for (const std::string_view name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    const bool is_unused = name == "activation_beta" && n.has("activation") && n.text("activation") == "Selu";
    if (n.has(name) && !is_unused) numbers.push_back(n.real(name, 0));
  }
  Attributes attributes = activation_of(n, numbers);
  attributes.insert(attributes.end(), {{"alpha", n.real("alpha", 1)}, {"beta", n.real("beta", 1)}});
  const Value &a = n.ranked(0, 2, 2), &b = n.ranked(1, 2, 2);
  Values operands{n.flag("transA") ? transpose(a) : a, n.flag("transB") ? transpose(b) : b};
  if (n.has(2)) operands.push_back(n[2]);
  return halfulp::apply("activated_matmul", operands, attributes);
}

Value fused_conv(const Site& n) {
  const ConvOptions options = conv_options(n, n[0], n[1]);
  Attributes attributes = activation_of(n, n.reals("activation_params"));
  attributes.insert(attributes.end(), {{"stride", options.stride},
                                       {"dilation", options.dilation},
                                       {"padding", options.pad_before},
                                       {"pad_after", options.pad_after},
                                       {"groups", options.groups}});
  Values operands{n[0], n[1], n.has(2) ? n[2] : no_bias(n, n[0], n[1].extent(0))};
  if (n.has(3)) operands.push_back(n[3]);
  return halfulp::apply("activated_conv", operands, attributes);
}

constexpr Operator layer_table[] = {
    {"SimplifiedLayerNormalization", 2, "axis epsilon stash_type", simplified_norm},
    {"com.microsoft.EmbedLayerNormalization", 9, "epsilon mask_index_type", embed_floats},
    {"com.microsoft.QEmbedLayerNormalization", 18, "epsilon", embed_levels},
    {"com.microsoft.SkipLayerNormalization", 5, "epsilon", skip_layer_norm},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 4, "epsilon",
     +[](const Site& n) { return skip_norm(n, {}, 3); }},

    {"com.microsoft.BiasGelu", 2, "",
     +[](const Site& n) { return halfulp::apply("bias_gelu", {n[0], n[1]}); }},
    {"com.microsoft.FastGelu", 2, "", fast_gelu},
    {"com.microsoft.Gelu", 1, "", +[](const Site& n) { return gelu(n[0]); }},
    {"com.microsoft.QuickGelu", 1, "alpha", quick_gelu},

    {"com.microsoft.FusedConv", 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides", fused_conv},
    {"com.microsoft.FusedGemm", 3,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB", fused_gemm},
    {"com.microsoft.FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", fused_matmul},
    {"com.microsoft.TransposeMatMul", 2, "alpha transA transB", fused_matmul},
};

}  // namespace

Operators layer_operators() { return layer_table; }

}  // namespace halfulp::onnx::onnxruntime
