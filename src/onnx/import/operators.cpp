#include "onnx/import/operators.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/core.h>

#include <halfulp/limits.hpp>

#include "onnx/import/onnxruntime/operators.hpp"
#include "tensor/overloaded.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

const std::map<std::string_view, const Operator*>& operators() {
  static const auto table = [] {
    std::map<std::string_view, const Operator*> result;
    for (const Operators family : {elementwise_operators(),
                                   activation_operators(),
                                   reduction_operators(),
                                   layout_operators(),
                                   indexing_operators(),
                                   layer_operators(),
                                   window_operators(),
                                   resize_operators(),
                                   sampling_operators(),
                                   attention_operators(),
                                   linear_attention_operators(),
                                   recurrent_operators(),
                                   signal_operators(),
                                   quantization_operators(),
                                   packing_operators(),
                                   control_operators(),
                                   onnxruntime::layer_operators(),
                                   onnxruntime::attention_operators(),
                                   onnxruntime::group_query_operators(),
                                   onnxruntime::qlinear_operators(),
                                   onnxruntime::quantised_product_operators()}) {
      for (const Operator& entry : family) result[entry.name] = &entry;
    }
    return result;
  }();
  return table;
}

bool has_word(std::string_view words, std::string_view word) {
  return fmt::format(" {} ", words).find(fmt::format(" {} ", word)) != std::string::npos;
}

bool is_for_one_processor(const std::string& op_type) {
  return op_type.starts_with("com.microsoft.nchwc.") || op_type.starts_with("com.ms.internal.") ||
         op_type.starts_with("com.microsoft.Nhwc");
}

/// Walks what the main graph reaches.
class Survey {
 public:
  explicit Survey(const ModelData& model) : model_(model) {
    for (const auto& [kind, example] : model.unsupported)
      findings_[kind] = {"tensor " + in_quotes(example), 1};
    if (walk(model.graph, model.opset, 0) > static_cast<double>(limits().nodes)) {
      throw LimitError(fmt::format("the model, with its functions expanded, is past the limit of {} nodes",
                                   limits().nodes));
    }
  }

  void report() const {
    if (findings_.empty()) return;
    std::string list;
    for (const auto& [what, finding] : findings_) {
      list += fmt::format("\n  {} ({}{})", what, finding.example,
                          finding.count > 1 ? fmt::format(" and {} more", finding.count - 1) : "");
    }
    const std::string remedy =
        std::ranges::any_of(std::views::keys(findings_), is_for_one_processor)
            ? "onnxruntime laid it out for one processor, so save it at the level ORT_ENABLE_EXTENDED"
            : fmt::format("replace these by what docs/onnx.md lists, at an opset from 7 to {}", newest_opset);
    throw UnsupportedError(fmt::format("the model uses what halfulp does not support; {}:{}", remedy, list));
  }

 private:
  struct Finding {
    std::string example;
    int64_t count = 0;
  };

  void note(const std::string& what, const NodeData& node) {
    Finding& finding = findings_[printable(what)];
    if (finding.count++ == 0) finding.example = "node " + in_quotes(node.label());
  }

  void inspect(const NodeData& node, int64_t opset) {
    const auto found = operators().find(node.op_type);
    if (found == operators().end()) return note(node.op_type, node);
    if (opset < 1 || opset > newest_opset) return note(fmt::format("opset {}", opset), node);
    // The other operators of the first opsets differ from today's only by attributes, which are checked.
    if (opset < 7 && has_word("BatchNormalization Dropout GRU LSTM PRelu RNN Tile Upsample", node.op_type)) {
      return note(fmt::format("{} of opset {}", node.op_type, opset), node);
    }
    for (const auto& [name, value] : node.attributes) {
      if (!name.starts_with("__") && !has_word(found->second->attributes, name)) {
        note(fmt::format("the attribute {} of {}", name, node.op_type), node);
      }
    }
    const auto* to = node.op_type == "Cast" && node.attributes.contains("to")
                         ? std::get_if<int64_t>(&node.attributes.at("to"))
                         : nullptr;
    if (to != nullptr && !find_dtype(*to)) note("Cast to " + name_of_code(*to), node);
  }

  /// The number of nodes, with functions expanded.
  double walk(const GraphData& graph, int64_t opset, int64_t depth) {
    if (depth > limits().nesting) {
      throw LimitError(fmt::format(
          "the model's functions call themselves, or nest past the limit of {}; export it with them inlined",
          limits().nesting));
    }
    double count = 0;
    for (const NodeData& node : graph.nodes) {
      ++count;
      for (const auto& [name, value] : node.attributes) {
        if (const auto* subgraph = std::get_if<std::shared_ptr<GraphData>>(&value))
          count += walk(**subgraph, opset, depth + 1);
      }
      const auto found = model_.functions->find(node.op_type);
      if (found == model_.functions->end()) {
        inspect(node, opset);
        continue;
      }
      const FunctionData& function = found->second;
      if (!sizes_.contains(&function))
        sizes_.emplace(&function, walk(function.body, function.opset, depth + 1));
      count += sizes_[&function];
    }
    return count;
  }

  const ModelData& model_;
  std::map<std::string, Finding> findings_;
  std::map<const FunctionData*, double> sizes_;
};

}  // namespace

void require_supported(const ModelData& model) { Survey(model).report(); }

Items lower(std::string_view op_type, const Site& site) {
  const Operator& entry = *operators().at(op_type);
  site.require(site.items().size() <= entry.most_inputs, "it has too many inputs");
  return std::visit(Overloaded{[&](Value (*one)(const Site&)) { return Items{one(site)}; },
                               [&](Items (*many)(const Site&)) { return many(site); }},
                    entry.lowering);
}

}  // namespace halfulp::onnx
