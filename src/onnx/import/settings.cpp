#include <algorithm>
#include <ranges>

#include "onnx/import/operators.hpp"

namespace halfulp::onnx {
namespace {

/// By operator, the positions of the inputs that hold statistics, tables or settings.
bool is_setting(std::string_view op_type, std::size_t input) {
  static const std::map<std::string_view, std::vector<std::size_t>> positions{
      {"BatchNormalization", {3, 4}},
      {"Clip", {1, 2}},
      {"DequantizeLinear", {1, 2}},
      {"Dropout", {1}},
      {"NegativeLogLikelihoodLoss", {2}},
      {"NonMaxSuppression", {3, 4}},
      {"OneHot", {1, 2}},
      {"Pad", {2}},
      {"QLinearConv", {1, 4, 6}},
      {"QLinearMatMul", {1, 4, 6}},
      {"QuantizeLinear", {1, 2}},
      {"Range", {0, 1, 2}},
      {"Resize", {1, 2}},
      {"RotaryEmbedding", {1, 2}},
      {"STFT", {2}},
      {"SoftmaxCrossEntropyLoss", {2}},
      {"Upsample", {1}},
      {"com.microsoft.DequantizeLinear", {1, 2}},
      {"com.microsoft.DynamicQuantizeMatMul", {2}},
      {"com.microsoft.GatherBlockQuantized", {2}},
      {"com.microsoft.GroupQueryAttention", {7, 8}},
      {"com.microsoft.MatMulIntegerToFloat", {2, 3}},
      {"com.microsoft.MatMulNBits", {2, 3}},
      {"com.microsoft.QAttention", {3, 4}},
      {"com.microsoft.QEmbedLayerNormalization", {8, 9, 10, 11, 12}},
      {"com.microsoft.QGemm", {1, 4, 7}},
      {"com.microsoft.QuantizeLinear", {1, 2}},
      {"com.microsoft.RotaryEmbedding", {2, 3}},
  };
  // The only floats that these take are scales.
  if (op_type.starts_with("com.microsoft.QLinear")) return true;
  const auto found = positions.find(op_type);
  return found != positions.end() && std::ranges::count(found->second, input) > 0;
}

/// The ways in which a tensor is read.
struct Use {
  bool as_setting = false, otherwise = false;

  void add(const Use& other) {
    as_setting = as_setting || other.as_setting;
    otherwise = otherwise || other.otherwise;
  }
};
using Uses = std::map<std::string_view, Use>;

class UseFinder {
 public:
  explicit UseFinder(const Functions& functions) : functions_(functions) {}

  /// The nodes are in order, so going backwards meets all readers of a tensor before its maker.
  void walk(const GraphData& graph, Uses& uses) {
    for (const Declaration& output : graph.outputs) uses[output.name].otherwise = true;
    for (const NodeData& node : std::views::reverse(graph.nodes)) {
      for (const auto& [name, value] : node.attributes) {
        if (const auto* subgraph = std::get_if<std::shared_ptr<GraphData>>(&value)) walk(**subgraph, uses);
      }
      for (std::size_t i = 0; i < node.inputs.size(); ++i) uses[node.inputs[i]].add(use_by(node, i, uses));
    }
  }

 private:
  Use use_by(const NodeData& node, std::size_t input, Uses& uses) {
    if (const auto function = functions_.find(node.op_type); function != functions_.end()) {
      const GraphData& body = function->second.body;
      const auto [inside, is_new] = in_bodies_.try_emplace(&body);
      if (is_new) walk(body, inside->second);
      return input < body.inputs.size() ? inside->second[body.inputs[input].name] : Use{};
    }
    // Exporters share equal initializers through Identity, and convert them with Cast.
    const bool passes_on = node.op_type == "Identity" || node.op_type == "Cast" || node.op_type == "CastLike";
    if (passes_on && !node.outputs.empty()) return input == 0 ? uses[node.outputs[0]] : Use{};
    const bool setting = is_setting(node.op_type, input);
    return {setting, !setting};
  }

  const Functions& functions_;
  std::map<const GraphData*, Uses> in_bodies_;
};

}  // namespace

std::set<std::string> settings_of(const ModelData& model) {
  Uses uses;
  UseFinder(*model.functions).walk(model.graph, uses);
  std::set<std::string> settings;
  for (const auto& [name, use] : uses) {
    if (use.as_setting && !use.otherwise) settings.emplace(name);
  }
  return settings;
}

}  // namespace halfulp::onnx
