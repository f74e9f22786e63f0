#include <algorithm>

#include <fmt/core.h>

#include "onnx/import/importer.hpp"
#include "onnx/import/operators.hpp"
#include "onnx/onnx.hpp"
#include "tensor/float_environment.hpp"
#include "tensor/parallel.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

std::set<std::string_view> initializer_names(const GraphData& graph) {
  std::set<std::string_view> names;
  for (const NamedTensor& initializer : graph.initializers) names.insert(initializer.name);
  return names;
}

/// The type of each input, from the tensors given and the extents that they give to named dimensions.
class Signature {
 public:
  Signature(const GraphData& graph, const NamedTensors& given, const BindOptions& options) {
    for (const Declaration& input : graph.inputs) {
      if (const auto tensor = given.find(input.name); tensor != given.end())
        take(input, tensor->second.type());
    }
    for (const auto& [name, tensor] : given) {
      if (!types.contains(name)) refuse_unknown(graph, name);
    }
    extents_.insert(options.dimensions.begin(), options.dimensions.end());
    const std::set<std::string_view> defaulted = initializer_names(graph);
    for (const Declaration& input : graph.inputs) {
      if (!given.contains(input.name) && !defaulted.contains(input.name)) infer(input);
    }
  }

  std::map<std::string, TensorType> types;
  /// About a dimension that has two extents. Exporters reuse names loosely, so that alone is no error.
  std::string conflict;

 private:
  [[noreturn]] static void refuse_unknown(const GraphData& graph, const std::string& name) {
    const std::set<std::string_view> defaulted = initializer_names(graph);
    std::string known;
    for (const Declaration& input : graph.inputs) {
      if (!defaulted.contains(input.name)) known += ", " + in_quotes(input.name);
    }
    throw NameError(fmt::format("the model has no input {}; it takes{}", in_quotes(name),
                                known.empty() ? " none" : known.substr(1)));
  }

  void take(const Declaration& input, const TensorType& type) {
    types.emplace(input.name, type);
    if (type.dtype != input.dtype) {
      throw DTypeError(fmt::format("input {} is {}, but the model takes {}; convert it",
                                   in_quotes(input.name), name_of(type.dtype), name_of(input.dtype)));
    }
    if (!input.shape) return;
    if (!std::equal(input.shape->begin(), input.shape->end(), type.shape.begin(), type.shape.end(),
                    [](int64_t declared, int64_t extent) { return declared < 0 || declared == extent; })) {
      throw ShapeError(fmt::format("input {} is {}, but the model takes {}", in_quotes(input.name),
                                   to_string(type.shape), shape_text(*input.shape, input.dimensions)));
    }
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      const std::string& dimension = input.dimensions[axis];
      if (dimension.empty()) continue;
      const int64_t first = extents_.emplace(dimension, type.shape[axis]).first->second;
      if (first != type.shape[axis]) {
        conflict = fmt::format("the dimension {} is {} in input {}, but {} before it", in_quotes(dimension),
                               type.shape[axis], in_quotes(input.name), first);
      }
    }
  }

  void infer(const Declaration& input) {
    if (!input.shape) {
      throw UsageError(fmt::format("input {} has no declared shape; give that input", in_quotes(input.name)));
    }
    Shape shape = *input.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      const std::string& dimension = input.dimensions[axis];
      const auto extent = extents_.find(dimension);
      if (extent == extents_.end()) {
        throw UsageError(fmt::format("input {} is {}; give that input{}", in_quotes(input.name),
                                     shape_text(*input.shape, input.dimensions),
                                     dimension.empty() ? "" : ", or an extent for " + in_quotes(dimension)));
      }
      shape[axis] = extent->second;
    }
    types.emplace(input.name, TensorType{input.dtype, shape});
  }

  std::map<std::string, int64_t> extents_;
};

bool has_initializer(const GraphData& graph, const std::string& name) {
  if (initializer_names(graph).contains(name)) return true;
  for (const NodeData& node : graph.nodes) {
    for (const auto& [attribute, value] : node.attributes) {
      const auto* subgraph = std::get_if<std::shared_ptr<GraphData>>(&value);
      if (subgraph != nullptr && has_initializer(**subgraph, name)) return true;
    }
  }
  return false;
}

Imported record(const ModelData& model, const Signature& signature, const NamedTensors& inputs,
                const BindOptions& options) {
  const Conventions conventions{
      model.conventions.kinks == Kinks::jax ? Kinks::jax : options.conventions.kinks,
      model.conventions.zero_annihilates || options.conventions.zero_annihilates};
  Importer first(model, signature.types, inputs, {}, conventions, options.initializers);
  std::set<std::string> baked;
  for (const std::string& name : first.consulted()) {
    if (signature.types.contains(name)) baked.insert(name);
  }
  std::vector<std::string> built_in;
  NamedTensors replaced;
  for (const auto& [name, trainable] : first.initializers()) {
    if (trainable && !first.consulted().contains(name)) continue;
    built_in.push_back(name);
    if (options.initializers.contains(name)) replaced.emplace(name, options.initializers.at(name));
  }
  if (baked.empty() && replaced.size() == options.initializers.size())
    return {std::move(first).seal(), {}, built_in};
  // Inputs and parameters are recorded before it is known which of them decide a shape.
  return {Importer(model, signature.types, inputs, baked, conventions, replaced).seal(),
          {baked.begin(), baked.end()},
          built_in};
}

}  // namespace

std::string shape_text(const Shape& shape, const std::vector<std::string>& dimensions) {
  std::string extents;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool named = axis < dimensions.size() && !dimensions[axis].empty();
    extents += axis > 0 ? ", " : "";
    extents += shape[axis] >= 0 ? std::to_string(shape[axis]) : (named ? printable(dimensions[axis]) : "?");
  }
  return "[" + extents + "]";
}

ParsedModel::ParsedModel(std::span<const std::byte> bytes, const std::string& path,
                         const std::vector<ExternalTensor>& held) {
  const DefaultFloatEnvironment environment;
  ModelData model = read_model(bytes, path, held);
  require_supported(model);
  sort_nodes(model);
  // An export has its constants as nodes, so all its initializers were parameters.
  if (!model.is_exported) model.settings = settings_of(model);
  data_ = std::make_shared<const ModelData>(std::move(model));
}

const std::vector<ExternalTensor>& ParsedModel::external() const { return data_->external; }

bool ParsedModel::stores(const std::string& name) const { return has_initializer(data_->graph, name); }

std::vector<ModelInput> ParsedModel::inputs() const {
  const std::set<std::string_view> defaulted = initializer_names(data_->graph);
  std::vector<ModelInput> inputs;
  for (const bool has_default : {false, true}) {
    for (const Declaration& input : data_->graph.inputs) {
      if (defaulted.contains(input.name) != has_default) continue;
      inputs.push_back(
          {input.name, input.dtype, input.shape.value_or(Shape{}), input.dimensions, has_default});
    }
  }
  return inputs;
}

std::vector<std::string> ParsedModel::outputs() const {
  std::vector<std::string> names;
  for (const Declaration& output : data_->graph.outputs) names.push_back(output.name);
  return names;
}

Imported ParsedModel::import(const NamedTensors& inputs, const BindOptions& options) const {
  const DefaultFloatEnvironment environment;
  const Signature signature(data_->graph, inputs, options);
  std::optional<Imported> imported;
  try {
    with_threads(0, [&] { imported = record(*data_, signature, inputs, options); });
  } catch (const ShapeError& error) {
    if (signature.conflict.empty()) throw;
    throw ShapeError(fmt::format("{}; {}", error.what(), signature.conflict));
  }
  return *imported;
}

}  // namespace halfulp::onnx
