#include <algorithm>

#include <fmt/core.h>

#include <halfulp/limits.hpp>
#include <halfulp/ops.hpp>

#include "graph/recorder.hpp"
#include "io/model.hpp"
#include "io/network_format.hpp"
#include "io/tensor_file.hpp"
#include "ops/composite.hpp"
#include "tensor/mapping.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"
#include "tensor/views.hpp"

namespace halfulp::io {
namespace {

/// Plain data, from which composites are made when they are needed.
struct Table {
  std::string path;
  Conventions conventions;
  JsonArray composites;
  NamedTensors tensors;
};

/// Each rule gets composites of its own, since shared ones would keep themselves alive through their rules.
std::optional<Network> stored_rule(const std::shared_ptr<const Table>& table, std::size_t index,
                                   std::size_t operand);

std::size_t index_from(const Json& json, std::size_t count, const char* kind) {
  const std::int64_t index = as<std::int64_t>(json);
  if (index < 0 || static_cast<std::size_t>(index) >= count) {
    throw FileError(fmt::format("it refers to {} {}, which does not come before it", kind, index));
  }
  return index;
}

std::vector<TensorType> operand_types(const Json& composite) {
  std::vector<TensorType> types;
  for (const Json& operand : field<JsonArray>(composite, "operands")) types.push_back(type_from(operand));
  if (types.empty()) throw FileError("a composite has no operands");
  return types;
}

void require_type(const TensorType& stated, const TensorType& actual) {
  if (stated == actual) return;
  throw FileError(fmt::format("it is stated to be {}, but is {}", to_string(stated), to_string(actual)));
}

/// Records nodes again, through the checks of any recording.
class Replayer {
 public:
  explicit Replayer(std::shared_ptr<const Table> table) : table_(std::move(table)) {}

  /// `leaf` records a node that is an input or a parameter, and `labels` is null inside a composite.
  Values nodes(const JsonArray& list, TapeRecorder& recorder, const std::function<Value(const Json&)>& leaf,
               const std::vector<std::shared_ptr<const Label>>* labels) {
    Values values;
    locating([&] { return fmt::format("node {}", values.size()); },
             [&] {
               for (const Json& node : list) {
                 const Json* label = labels != nullptr ? optional_member(node, "label") : nullptr;
                 recorder.current_label =
                     label != nullptr ? (*labels)[index_from(*label, labels->size(), "label")] : nullptr;
                 const Json* no_grad = optional_member(node, "no_grad");
                 recorder.detached = no_grad != nullptr && as<bool>(*no_grad);
                 Value value = record(node, values, recorder, leaf, labels == nullptr);
                 require_type(type_from(node), value.type());
                 values.push_back(std::move(value));
               }
             });
    recorder.current_label = nullptr;
    recorder.detached = false;
    return values;
  }

  Network body(const Json& json, const std::vector<TensorType>& types) {
    return Composite::record(types, table_->conventions, [&](const Values& inputs) {
      std::size_t used = 0;
      const auto next_input = [&](const Json& node) {
        if (field<std::string>(node, "op") != "input" || used == inputs.size()) {
          throw FileError("a composite's only leaves are its operands and constants");
        }
        return inputs[used++];
      };
      auto& recorder = dynamic_cast<TapeRecorder&>(Recorder::of(inputs[0]));
      const Values values = nodes(field<JsonArray>(json, "nodes"), recorder, next_input, nullptr);
      return values[index_from(member(json, "result"), values.size(), "node")];
    });
  }

  std::optional<Tensor> value_of(const Json& node) const {
    const TensorType type = type_from(node);
    if (const Json* fill = optional_member(node, "fill")) {
      return is_floating(type.dtype)
                 ? Tensor::filled(type, hex_from(*fill))
                 : broadcasted(Tensor::of_integers({}, {as<std::int64_t>(*fill)}, type.dtype), type.shape);
    }
    const Json* name = optional_member(node, "tensor");
    if (name == nullptr) return std::nullopt;
    const auto found = table_->tensors.find(as<std::string>(*name));
    if (found == table_->tensors.end()) {
      throw FileError(fmt::format("the tensor {} is missing", in_quotes(as<std::string>(*name))));
    }
    const Tensor& stored = found->second;
    require_type(type, {stored.dtype(), broadcast_shapes("its tensor", stored.shape(), type.shape)});
    return broadcasted(stored, type.shape);
  }

  Tensor required_value_of(const Json& node) const {
    if (std::optional<Tensor> value = value_of(node)) return *std::move(value);
    throw FileError("it has no value");
  }

 private:
  /// Of a recipe with those inside it written out.
  struct Extent {
    double nodes = 0;
    std::int64_t nesting = 0;
  };
  struct Made {
    std::shared_ptr<const Composite> composite;  // null while its recipe is being recorded
    Extent extent;
  };

  Value record(const Json& node, const Values& earlier, TapeRecorder& recorder,
               const std::function<Value(const Json&)>& leaf, bool is_in_recipe) {
    ++extent_.nodes;
    const std::string op = field<std::string>(node, "op");
    if (op == "constant") {
      // A run tests only the network's own leaves for a file that has changed.
      const Tensor value = required_value_of(node);
      return recorder.constant(is_in_recipe ? unmapped(value) : value);
    }
    if (op == "input" || op == "parameter") return leaf(node);
    Values operands;
    for (const Json& operand : field<JsonArray>(node, "operands")) {
      operands.push_back(earlier[index_from(operand, earlier.size(), "node")]);
    }
    if (operands.empty()) throw FileError("it has no operands");
    if (op != "composite") return apply_primitive(primitive_from(node), operands);

    const Made& made =
        composite(index_from(member(node, "composite"), table_->composites.size(), "composite"));
    extent_ = {extent_.nodes + made.extent.nodes, std::max(extent_.nesting, made.extent.nesting)};
    return Recorder::apply(made.composite, operands);
  }

  const Made& composite(std::size_t index) {
    const auto [place, is_new] = made_.try_emplace(index);
    Made& made = place->second;
    if (made.composite) return made;
    if (!is_new) throw FileError(fmt::format("the recipe of composite {} contains itself", index));

    require_nesting(++depth_);
    const Extent outer = std::exchange(extent_, {});
    const Json& json = table_->composites[index];
    const std::vector<TensorType> types = operand_types(json);
    Network recipe = body(member(json, "recipe"), types);
    made.extent = {extent_.nodes, extent_.nesting + 1};
    extent_ = outer;
    --depth_;
    require_nesting(made.extent.nesting);
    // Recipes that each use the one before twice make a small file stand for an endless program.
    if (made.extent.nodes > static_cast<double>(limits().nodes)) {
      throw LimitError(
          fmt::format("composite {} expands past the limit of {} nodes; raise the limit if it is meant",
                      index, limits().nodes));
    }

    std::vector<bool> has_cotangent;
    for (const Json& operand : field<JsonArray>(json, "operands"))
      has_cotangent.push_back(field<bool>(operand, "has_cotangent"));
    made.composite = std::make_shared<const Composite>(Composite::Parts{
        field<std::string>(json, "name"), attributes_from(member(json, "attributes")), types,
        std::move(recipe), std::move(has_cotangent),
        [table = table_, index](std::size_t operand) { return stored_rule(table, index, operand); },
        std::shared_ptr<const void>(table_, &json)});
    require_type(type_from(json), made.composite->type());
    return made;
  }

  static void require_nesting(std::int64_t nesting) {
    if (nesting <= limits().nesting) return;
    throw LimitError(
        fmt::format("recipes nest past the limit of {}; raise the limit if it is meant", limits().nesting));
  }

  std::shared_ptr<const Table> table_;
  std::map<std::size_t, Made> made_;
  Extent extent_;
  std::int64_t depth_ = 0;
};

void require_version(const TensorFile& file, const char* key, const char* kind, int known) {
  const auto stated = file.metadata.find(key);
  if (stated == file.metadata.end()) throw FileError(fmt::format("the metadata lacks \"{}\"", key));
  for (int version = 1; version <= known; ++version) {
    if (stated->second == std::to_string(version)) return;
  }
  throw UnsupportedError(
      fmt::format("it has {} version {}, and this release reads version {}; use a newer halfulp", kind,
                  printable(stated->second.substr(0, 40)), known));
}

Network replay(const Json& document, const std::shared_ptr<const Table>& table) {
  std::vector<std::shared_ptr<const Label>> labels;
  for (const Json& label : field<JsonArray>(document, "labels")) {
    labels.push_back(std::make_shared<const Label>(
        Label{field<std::string>(label, "name"), field<std::string>(label, "kind")}));
  }

  Tape tape(table->conventions);
  Replayer replayer(table);
  const auto leaf = [&](const Json& node) {
    const auto names = field<std::vector<std::string>>(node, "names");
    if (names.empty()) throw FileError("it has no name");
    const std::string& name = names[0];
    if (field<std::string>(node, "op") == "parameter")
      return tape.parameter(name, replayer.required_value_of(node));
    if (const std::optional<Tensor> value = replayer.value_of(node)) return tape.input(name, *value);
    const TensorType type = type_from(node);
    return tape.input(name, type.shape, type.dtype);
  };
  const JsonArray& nodes = field<JsonArray>(document, "nodes");
  const Values values = replayer.nodes(nodes, TapeRecorder::of(tape), leaf, &labels);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Json* names = optional_member(nodes[i], "names");
    if (names == nullptr) continue;
    for (const std::string& name : as<std::vector<std::string>>(*names)) {
      if (name.empty() || name != tape.graph().name_of(tape.graph().id_of(values[i])))
        tape.name(values[i], name);
    }
  }
  for (const std::string& name : field<std::vector<std::string>>(document, "outputs"))
    tape.output(tape.value(name), name);
  return std::move(tape).seal();
}

std::optional<Network> stored_rule(const std::shared_ptr<const Table>& table, std::size_t index,
                                   std::size_t operand) {
  const Json& composite = table->composites[index];
  const Json& json = field<JsonArray>(composite, "operands")[operand];
  if (const Json* error = optional_member(json, "error"))
    throw UnsupportedError(printable(as<std::string>(*error)));
  const Json* body = optional_member(json, "rule");
  if (body == nullptr) return std::nullopt;
  const auto place = [&] { return fmt::format("{}, a rule of composite {}", in_quotes(table->path), index); };
  return locating(place, [&] {
    std::vector<TensorType> types = operand_types(composite);
    types.insert(types.begin(), type_from(composite));
    return Replayer(table).body(*body, types);
  });
}

}  // namespace

Network read_graph(std::string_view text, NamedTensors tensors, const std::string& path) {
  const Json document = parse_json(text, "the graph");
  return replay(document, std::make_shared<const Table>(
                              Table{path, conventions_from(member(document, "conventions")),
                                    field<JsonArray>(document, "composites"), std::move(tensors)}));
}

Network parse_network(const Bytes& bytes) {
  TensorFile file = parse_safetensors(bytes);
  const auto place = [&] { return in_quotes(bytes.path); };
  return locating(place, [&] {
    if (!file.metadata.contains(format_key)) {
      throw FileError("it holds tensors but no graph; give an ONNX or .halfulp file as the model");
    }
    require_version(file, format_key, ".halfulp format", format_version);
    require_version(file, "halfulp.contract", "contract", contract_version);
    return read_graph(file.metadata[graph_key], file.read_all(), bytes.path);
  });
}

}  // namespace halfulp::io
