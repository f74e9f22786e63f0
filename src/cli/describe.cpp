#include <set>

#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "cli/shared_options.hpp"
#include "cli/terminal.hpp"
#include "io/model.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "tensor/text.hpp"

namespace halfulp::cli {
namespace {

using io::Json;
using io::JsonArray;
using io::JsonObject;
using io::kind_of;

/// For a quoted label, in which Graphviz reads backslashes and HTML entities.
std::string dot_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text.substr(0, 200))) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
    if (letter == '&') escaped += "amp;";
  }
  return escaped;
}

std::string dot_of(const Graph& graph) {
  std::set<NodeId> outputs;
  for (const std::string& name : graph.outputs()) outputs.insert(graph.named(name));
  std::string dot = "digraph network {\n  node [shape=box, fontname=\"sans-serif\"];\n";
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph.node(id);
    const std::string name = graph.name_of(id).empty() ? "" : dot_text(graph.name_of(id)) + "\\n";
    dot += fmt::format("  n{} [label=\"{}{}\\n{}\"{}{}];\n", id, name, dot_text(kind_of(node)),
                       to_string(node.type), node.operation ? "" : ", style=rounded",
                       outputs.contains(id) ? ", peripheries=2" : "");
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      dot += fmt::format("  n{} -> n{}{};\n", node.operands[i], id,
                         graph.passes_cotangent(id, i) ? "" : " [style=dashed]");
    }
  }
  return dot + "}\n";
}

/// The same facts as text and as JSON.
class Description {
 public:
  explicit Description(const Model& model) {
    JsonArray list;
    Rows rows;
    for (const Model::Input& input : model.inputs()) {
      JsonObject entry = io::with_type({{"name", input.name}}, {input.dtype, input.shape});
      entry.insert({{"dimensions", io::array_of(input.dimensions)}, {"has_default", input.has_default}});
      list.push_back(std::move(entry));
      rows.push_back({printable(input.name), io::type_text(input), input.has_default ? "optional" : ""});
    }
    add("inputs", std::move(list), "inputs\n" + table(rows, "  "));
  }

  void add(const char* key, Json value, const std::string& lines) {
    json[key] = std::move(value);
    text += lines;
  }

  void add_network(const Network& network) {
    const Graph& graph = network.graph();
    add_values("outputs", graph, graph.outputs());
    std::vector<std::string> names;
    double elements = 0;
    double bytes = 0;
    for (const NodeId id : graph.parameters()) {
      names.emplace_back(graph.name_of(id));
      elements += static_cast<double>(element_count(graph.node(id).type.shape));
      bytes += io::byte_count(graph.node(id).type);
    }
    add_values("parameters", graph, names, fmt::format(": {:.0f} elements, {}", elements, bytes_text(bytes)));

    std::map<std::string_view, std::int64_t> counts;
    for (NodeId id = 0; id < graph.size(); ++id) ++counts[kind_of(graph.node(id))];
    std::multimap<std::int64_t, std::string_view> commonest;
    for (const auto& [kind, count] : counts) commonest.emplace(-count, kind);
    JsonObject operations;
    Rows rows;
    for (const auto& [negated, kind] : commonest) {
      operations[kind] = -negated;
      rows.push_back({printable(kind), std::to_string(-negated)});
    }
    add("nodes", graph.size(), fmt::format("nodes: {}\n", graph.size()));
    add("operations", std::move(operations), table(rows, "  "));
  }

  JsonObject json;
  std::string text;

 private:
  void add_values(const char* key, const Graph& graph, const std::vector<std::string>& names,
                  const std::string& summary = "") {
    JsonArray list;
    Rows rows;
    for (const std::string& name : names) {
      const TensorType& type = graph.node(graph.named(name)).type;
      list.push_back(io::with_type({{"name", name}}, type));
      rows.push_back({printable(name), to_string(type)});
    }
    add(key, std::move(list), fmt::format("{}{}\n{}", key, summary, table(rows, "  ")));
  }
};

class DescribeCommand final : public Command {
 public:
  void declare(Options& options) override {
    model_.declare(options);
    gradient_.declare(options);
    options.flag("--dot", dot_, "Print the graph for Graphviz");
    options.flag("--json", json_, "Print JSON");
  }

  Status run() override {
    if (dot_ && json_) throw UsageError("choose one of --dot and --json");
    const Model model = Model::load(model_.path);
    NamedTensors inputs = model_.read_inputs(model);
    const bool bare = model_.inputs_path.empty();
    const std::vector<std::string> assumed =
        bare ? assume_extents(model, inputs) : std::vector<std::string>();
    std::optional<Model::Bound> bound;
    std::string obstacle;
    try {
      bound = model_.bind(model, inputs);
    } catch (const Error& error) {
      // Only what real inputs could put right is passed over.
      const bool may_need_inputs = dynamic_cast<const UsageError*>(&error) != nullptr ||
                                   (!assumed.empty() && dynamic_cast<const ShapeError*>(&error) != nullptr);
      if (!bare || dot_ || !may_need_inputs) throw;
      obstacle = error.what();
    }
    const io::Request request = gradient_.request();
    if (dot_) {
      print(dot_of(io::with_requested_outputs(bound->network, request).graph()));
      return Status::success;
    }

    Description description(model);
    if (!bound) {
      JsonArray outputs;
      Rows rows;
      for (const std::string& name : model.outputs()) {
        outputs.push_back(JsonObject{{"name", name}});
        rows.push_back({printable(name)});
      }
      description.add("outputs", std::move(outputs), "outputs\n" + table(rows, "  "));
      warn("the rest needs --inputs or --dim: " + obstacle);
    } else {
      description.add("assumed", io::array_of(assumed),
                      assumed.empty()
                          ? ""
                          : fmt::format("assuming an extent of 1 for {}; set it with --dim or --inputs\n",
                                        io::name_list(assumed)));
      description.add_network(bound->network);
      const bool computes = !model.outputs().empty() || !request.grad.empty();
      io::Request recorded = request;
      recorded.route = io::Route::recorded;
      const std::int64_t peak = computes ? io::Job(*bound, recorded).plan().peak_bytes() : 0;
      description.add("peak_bytes", peak,
                      fmt::format("peak memory{}: {}, besides parameters and inputs\n",
                                  request.grad.empty() ? "" : " with the gradients",
                                  bytes_text(static_cast<double>(peak))));
    }
    print(json_ ? io::indented(description.json) : description.text);
    return Status::success;
  }

 private:
  /// Sets the dynamic extents that were not given to 1, and returns their names.
  std::vector<std::string> assume_extents(const Model& model, NamedTensors& stand_ins) {
    std::map<std::string, std::int64_t> extents = model_.bind_options().dimensions;
    std::vector<std::string> assumed;
    for (const Model::Input& input : model.inputs()) {
      if (input.has_default) continue;
      Shape shape = input.shape;
      bool nameless = false;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) continue;
        const std::string name = axis < input.dimensions.size() ? input.dimensions[axis] : "";
        if (name.empty()) {
          assumed.push_back(fmt::format("{}[{}]", input.name, axis));
        } else if (extents.emplace(name, 1).second) {
          assumed.push_back(name);
          model_.dimensions.push_back(name + "=1");
        }
        shape[axis] = name.empty() ? 1 : extents.at(name);
        nameless = nameless || name.empty();
      }
      if (nameless) stand_ins.emplace(input.name, Tensor::filled({input.dtype, shape}, 0));
    }
    return assumed;
  }

  ModelOptions model_;
  GradientOptions gradient_;
  bool dot_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> describe_command() { return std::make_unique<DescribeCommand>(); }

}  // namespace halfulp::cli
