#include <algorithm>
#include <cmath>

#include "autodiff/pullback.hpp"
#include "onnx/export/spellings.hpp"
#include "onnx/import/operators.hpp"
#include "tensor/formats.hpp"

namespace halfulp::onnx {
namespace {

/// Adjusts a node that has the composite's operands in order, and no attributes. False if ONNX or ONNX
/// Runtime would not take the result.
using Adjust = bool (*)(Spelling& node, const Call& call, const std::vector<TensorType>& operands);

struct Native {
  std::string_view composite, op_type;
  Adjust adjust;
};

bool same_attributes(Spelling& node, const Call& call, const std::vector<TensorType>& /*operands*/) {
  for (const Attribute& attribute : call.attributes()) {
    std::visit([&](const auto& value) { node.attributes[attribute.name] = value; }, attribute.value);
  }
  return true;
}

bool leaky(Spelling& node, const Call& call, const std::vector<TensorType>& /*operands*/) {
  node.attributes["alpha"] = call.real("slope");
  return true;
}

/// What ONNX has no attribute for is left out. If it mattered, the node does not import as the composite.
bool alpha_alone(Spelling& node, const Call& call, const std::vector<TensorType>& /*operands*/) {
  node.attributes["alpha"] = call.real("alpha");
  return true;
}

bool alpha_and_beta(Spelling& node, const Call& call, const std::vector<TensorType>& /*operands*/) {
  node.attributes = {{"alpha", call.real("alpha")}, {"beta", call.real("beta")}};
  return true;
}

bool tanh_form(Spelling& node, const Call& /*call*/, const std::vector<TensorType>& /*operands*/) {
  node.attributes["approximate"] = std::string("tanh");
  return true;
}

bool reducing(Spelling& node, const Call& call, const std::vector<TensorType>& /*operands*/) {
  const Axes& axes = call.integers("axes");
  node.inputs.emplace_back(Tensor::of_integers({std::ssize(axes)}, axes));
  return !axes.empty();
}

bool layer_statistics(Spelling& node, const Call& call, const std::vector<TensorType>& operands) {
  const Shape& shape = operands[0].shape;
  const int64_t count = std::ssize(call.integers("axes"));
  node.attributes = {{"axis", -count}, {"epsilon", call.real("eps")}};
  return count > 0 && count <= std::ssize(shape) &&
         std::all_of(operands.begin() + 1, operands.end(), [&](const TensorType& type) {
           return type.shape == Shape(shape.end() - count, shape.end());
         });
}

bool channel_statistics(Spelling& node, const Call& call, const std::vector<TensorType>& operands) {
  node.attributes["epsilon"] = call.real("eps");
  // The running statistics follow the weight and the bias.
  if (operands.size() == 5) std::rotate(node.inputs.begin() + 1, node.inputs.begin() + 3, node.inputs.end());
  return operands[0].shape.size() >= 3;
}

bool averaging(Spelling& node, const Call& call, const std::vector<TensorType>& operands) {
  const Window window{call.integers("size"), call.integers("stride"), call.integers("dilation"),
                      call.integers("pad_before"), call.integers("pad_after")};
  node.attributes = window_attributes(window);
  node.attributes["count_include_pad"] = call.integer("count_padding");
  node.attributes["ceil_mode"] = call.integer("ceil");
  const auto within_size = [&](const Shape& pads) {
    return std::equal(pads.begin(), pads.end(), window.size.begin(), window.size.end(), std::less());
  };
  // Before opset 22, shape inference counts a last window that starts past the image.
  return call.integer("ceil") == 0 && operands[0].shape.size() <= 5 && within_size(window.pad_before) &&
         within_size(window.pad_after);
}

bool class_loss(Spelling& node, const Call& call, const std::vector<TensorType>& operands) {
  const auto reduction = static_cast<LossReduction>(call.integer("reduction"));
  node.attributes["reduction"] = std::string(reduction == LossReduction::none  ? "none"
                                             : reduction == LossReduction::sum ? "sum"
                                                                               : "mean");
  for (const int64_t ignored : call.integers("ignore")) node.attributes["ignore_index"] = ignored;
  return operands.size() >= 2 && (operands[1].dtype == i64 || operands[1].dtype == i32);
}

constexpr Native natives[] = {
    {"avg_pool", "AveragePool", averaging},
    {"batch_norm_inference", "BatchNormalization", channel_statistics},
    {"cross_entropy", "SoftmaxCrossEntropyLoss", class_loss},
    {"elu", "Elu", alpha_alone},
    {"gelu", "Gelu", same_attributes},
    {"gelu_tanh", "Gelu", tanh_form},
    {"group_norm", "InstanceNormalization", channel_statistics},
    {"hard_sigmoid", "HardSigmoid", alpha_and_beta},
    {"hard_swish", "HardSwish", same_attributes},
    {"layer_norm", "LayerNormalization", layer_statistics},
    {"leaky_relu", "LeakyRelu", leaky},
    {"log_softmax", "LogSoftmax", same_attributes},
    {"logsumexp", "ReduceLogSumExp", reducing},
    {"mish", "Mish", same_attributes},
    {"norm", "ReduceL2", reducing},
    {"relu", "Relu", same_attributes},
    {"selu", "Selu", same_attributes},
    {"softmax", "Softmax", same_attributes},
    {"softplus", "Softplus", same_attributes},
    {"softsign", "Softsign", same_attributes},
    {"thresholded_relu", "ThresholdedRelu", same_attributes},
};

const Native* find_native(std::string_view composite) {
  const auto* found = std::ranges::find(natives, composite, &Native::composite);
  return found == std::end(natives) ? nullptr : found;
}

/// ONNX keeps a real attribute in f32. That must cost no more than a rounding of the result, which it could
/// outside the normal range, or where it moves a kink or a jump.
bool keeps_attributes(const Spelling& spelling) {
  const bool has_thresholds = spelling.op_type == "ThresholdedRelu" || spelling.op_type == "HardSigmoid";
  return std::ranges::all_of(spelling.attributes, [&](const auto& attribute) {
    const auto* real = std::get_if<double>(&attribute.second);
    if (real == nullptr) return true;
    const double stored = round_to(*real, f32);
    return stored == *real || (!has_thresholds && std::isnormal(static_cast<float>(stored)));
  });
}

bool imports_as(const Spelling& spelling, const std::shared_ptr<const Operation>& operation) {
  const Composite& composite = *operation->composite();
  ModelData model{.opset = export_opset};
  std::map<std::string, TensorType> types;
  for (const TensorType& type : composite.parts().operands) {
    model.graph.inputs.push_back({std::to_string(types.size())});
    types.emplace(model.graph.inputs.back().name, type);
  }
  NodeData node{spelling.op_type, {}, {"result"}, spelling.attributes};
  for (const auto& input : spelling.inputs) {
    const auto* constant = std::get_if<Tensor>(&input);
    node.inputs.push_back(constant != nullptr ? "constant" : std::to_string(std::get<std::size_t>(input)));
    if (constant != nullptr) model.graph.initializers.push_back({"constant", *constant});
  }
  model.graph.nodes.push_back(node);
  require_supported(model);
  const Network network =
      Importer(model, types, {}, {}, composite.parts().recipe.graph().conventions()).seal();

  const Graph& graph = network.graph();
  const Node& result = graph.node(graph.named("result"));
  const Composite* imported = result.operation ? result.operation->composite() : nullptr;
  if (imported == nullptr || result.operands != graph.inputs()) return false;
  return has_same_steps(composite, *imported) && same_derivatives(operation, result.operation);
}

}  // namespace

std::string_view native_operator(std::string_view composite) {
  const Native* native = find_native(composite);
  return native == nullptr ? "" : native->op_type;
}

std::optional<Spelling> spelling_of(const std::shared_ptr<const Operation>& operation) {
  const Composite& composite = *operation->composite();
  const Composite::Parts& parts = composite.parts();
  const Native* native = find_native(parts.name);
  const DType dtype = composite.type().dtype;
  // Few runtimes have these in other dtypes, and the attributes have only the precision of f32.
  if (native == nullptr || (dtype != f32 && dtype != f16)) return std::nullopt;
  Spelling spelling = plain_spelling(std::string(native->op_type), parts.operands.size());
  try {
    if (native->adjust(spelling, Call({}, parts.attributes), parts.operands) && keeps_attributes(spelling) &&
        imports_as(spelling, operation)) {
      return spelling;
    }
  } catch (const Error&) {
    return std::nullopt;  // another operation of the same name
  }
  return std::nullopt;
}

}  // namespace halfulp::onnx
