#include "io/model.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <set>

#include <fmt/core.h>

#include <halfulp/graph.hpp>

#include "engine/mapped_leaves.hpp"
#include "io/lent_model.hpp"
#include "io/outputs.hpp"
#include "io/tensor_file.hpp"
#include "onnx/onnx.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp {

class Model::Source {
 public:
  Source(std::vector<Input> inputs, std::vector<std::string> outputs)
      : inputs(std::move(inputs)), outputs(std::move(outputs)) {}
  virtual ~Source() = default;
  static Model model_of(std::shared_ptr<const Source> source) { return Model(std::move(source)); }
  static const Source& of(const Model& model) { return *model.source_; }

  /// `given` are among `inputs`, and have their dtypes.
  virtual Network network(const NamedTensors& given, const BindOptions& options) const = 0;
  /// The value of a named constant, which may have been an input when the network was made.
  virtual std::optional<Tensor> fixed(std::string_view /*name*/) const { return std::nullopt; }
  /// Whether it has an initializer of this name that some of its networks lack.
  virtual bool stores(const std::string& /*name*/) const { return false; }
  virtual std::vector<onnx::ExternalTensor> external() const { return {}; }

  const std::vector<Input> inputs;
  const std::vector<std::string> outputs;
};

namespace {

std::vector<Model::Input> inputs_of(const Graph& graph) {
  std::vector<Model::Input> inputs;
  for (const NodeId id : graph.inputs()) {
    const Node& node = graph.node(id);
    inputs.push_back({std::string(graph.name_of(id)), node.type.dtype, node.type.shape,
                      std::vector<std::string>(node.type.shape.size()), node.value.has_value()});
  }
  return inputs;
}

class NetworkSource final : public Model::Source {
 public:
  explicit NetworkSource(Network network)
      : Source(inputs_of(network.graph()), network.graph().outputs()), network_(std::move(network)) {}

  Network network(const NamedTensors& given, const BindOptions& /*options*/) const override {
    for (const Model::Input& input : inputs) {
      const auto found = given.find(input.name);
      if (found == given.end() || found->second.shape() == input.shape) continue;
      throw ShapeError(
          fmt::format("the input {} is {}, but the model was recorded for {}; give that shape, or "
                      "record or convert the model again at this one",
                      in_quotes(input.name), to_string(found->second.shape()), to_string(input.shape)));
    }
    return network_;
  }

  std::optional<Tensor> fixed(std::string_view name) const override {
    const Graph& graph = network_.graph();
    if (!graph.names().contains(name)) return std::nullopt;
    const Node& node = graph.node(graph.named(name));
    return node.kind == Node::Kind::constant ? node.value : std::nullopt;
  }

 private:
  Network network_;
};

/// The tensors that a network holds for: some names, each with the value that was given for it, if any.
class Decisive {
 public:
  Decisive(const std::vector<std::string>& names, const NamedTensors& given)
      : names_(names.begin(), names.end()) {
    for (const auto& named : given) {
      if (names_.contains(named.first)) values_.insert(named);
    }
  }

  bool agrees_with(const NamedTensors& given) const {
    std::size_t matches = 0;
    for (const auto& [name, tensor] : given) {
      if (!names_.contains(name)) continue;
      const auto held = values_.find(name);
      if (held == values_.end() || !identical(held->second, tensor)) return false;
      ++matches;
    }
    return matches == values_.size();
  }

 private:
  std::set<std::string> names_;
  NamedTensors values_;
};

/// Refuses a value for an initializer that would have no effect.
void require_replaceable(const Model::Source& source, const Graph& graph, const std::string& name,
                         const Tensor& tensor) {
  const bool is_named = graph.names().contains(name);
  if (!is_named && source.stores(name)) return;
  const Node& node = graph.node(graph.named(name));
  if (node.kind == Node::Kind::parameter) return;
  if (node.kind != Node::Kind::constant) {
    throw NameError(fmt::format("{} is neither a parameter nor an initializer", in_quotes(name)));
  }
  if (identical(*node.value, io::converted(tensor, node.type.dtype, name, true))) return;
  throw ValueError(fmt::format("{} is fixed in this model at {}; convert the model again for another value",
                               in_quotes(name), to_string(*node.value)));
}

/// It imports a network for each set of shapes, and remembers the last few.
class ImportingSource : public Model::Source {
 public:
  ImportingSource(std::vector<Model::Input> inputs, std::vector<std::string> outputs, io::Import import)
      : Source(std::move(inputs), std::move(outputs)), import_(std::move(import)) {}

  Network network(const NamedTensors& given, const BindOptions& options) const override {
    Key key{{}, options.dimensions, options.conventions};
    for (const auto& [name, tensor] : given) key.shapes.emplace(name, tensor.shape());
    // Held during an import, so that threads which bind alike share one network and its symbols.
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(recent_.begin(), recent_.end(), [&](const Remembered& earlier) {
      return earlier.key == key && earlier.baked.agrees_with(given) &&
             earlier.built_in.agrees_with(options.initializers);
    });
    if (found != recent_.end()) {
      std::rotate(recent_.begin(), found, found + 1);
      return recent_.front().network;
    }
    const onnx::Imported imported = import_(given, options);
    if (recent_.size() == remembered) recent_.pop_back();
    recent_.push_front({std::move(key),
                        {imported.baked, given},
                        {imported.built_in, options.initializers},
                        imported.network});
    return imported.network;
  }

 private:
  static constexpr std::size_t remembered = 4;
  struct Key {
    std::map<std::string, Shape> shapes;
    std::map<std::string, std::int64_t> dimensions;
    Conventions conventions;
    bool operator==(const Key&) const = default;
  };
  struct Remembered {
    Key key;
    Decisive baked, built_in;
    Network network;
  };

  io::Import import_;
  mutable std::mutex mutex_;
  mutable std::deque<Remembered> recent_;  // the last used first
};

class OnnxSource final : public ImportingSource {
 public:
  explicit OnnxSource(const onnx::ParsedModel& parsed)
      : ImportingSource(parsed.inputs(), parsed.outputs(),
                        std::bind_front(&onnx::ParsedModel::import, parsed)),
        parsed_(parsed) {}

  bool stores(const std::string& name) const override { return parsed_.stores(name); }
  std::vector<onnx::ExternalTensor> external() const override { return parsed_.external(); }

 private:
  onnx::ParsedModel parsed_;
};

}  // namespace

Model::Model(Network network) : source_(std::make_shared<NetworkSource>(std::move(network))) {}

Model Model::load(const std::string& path, Loading loading) {
  std::optional<Model> model;
  const auto read = [&] { model = io::parse_model(io::read_file(io::model_file(path))); };
  loading == Loading::mapped ? with_lasting_mappings(read) : read();
  return *model;
}

std::vector<Model::Input> Model::inputs() const { return source_->inputs; }
std::vector<std::string> Model::outputs() const { return source_->outputs; }

Model::Bound Model::bind(const NamedTensors& inputs, const BindOptions& options) const {
  std::map<std::string_view, DType> dtypes;
  for (const Input& input : source_->inputs) dtypes.emplace(input.name, input.dtype);

  NamedTensors given;
  std::vector<std::string> unknown;
  for (const auto& [name, tensor] : inputs) {
    if (const auto dtype = dtypes.find(name); dtype != dtypes.end()) {
      given.emplace(name, io::converted(tensor, dtype->second, name, options.round_inputs));
    } else if (const std::optional<Tensor> fixed = source_->fixed(name)) {
      if (identical(*fixed, io::converted(tensor, fixed->dtype(), name, options.round_inputs))) continue;
      throw ValueError(
          fmt::format("{} is fixed in this model at {}; convert the model again for another value",
                      in_quotes(name), to_string(*fixed)));
    } else {
      unknown.push_back(name);
    }
  }
  if (!unknown.empty()) {
    throw NameError(fmt::format("the model has no input {}; its inputs are: {}", io::name_list(unknown),
                                io::name_list(io::input_names(*this))));
  }

  Bound bound{source_->network(given, options), {}};
  const Graph& graph = bound.network.graph();
  if (has_mapped_files()) require_leaves_unchanged(graph, bound.network.parameters());
  for (const auto& [name, tensor] : options.initializers) require_replaceable(*source_, graph, name, tensor);
  for (const auto& [name, tensor] : given) {
    const NodeId id = graph.named(name);
    if (graph.node(id).kind == Node::Kind::input) bound.feeds.push_back({graph.symbol(id), tensor});
  }
  return bound;
}

void save(const std::string& path, const Network& network, const std::optional<Parameters>& parameters) {
  const std::string extension = io::extension_of(path);
  if (extension != ".halfulp" && extension != ".onnx") {
    throw UsageError(fmt::format("{} names no model format; end it in .halfulp or .onnx", in_quotes(path)));
  }
  io::OutputFile file(path);
  if (extension == ".onnx") {
    file.write(onnx::export_model(network, parameters));
    require_leaves_unchanged(network.graph(), parameters.value_or(network.parameters()));
  } else {
    io::write_network(file, network, parameters);
  }
  file.commit();
}

namespace io {

std::string model_file(const std::string& path) { return is_folder(path) ? path + "/model.onnx" : path; }

std::vector<onnx::ExternalTensor> external_tensors(const Model& model) {
  return Model::Source::of(model).external();
}

Model lent_model(std::vector<Model::Input> inputs, std::vector<std::string> outputs, Import import) {
  return Model::Source::model_of(
      std::make_shared<ImportingSource>(std::move(inputs), std::move(outputs), std::move(import)));
}

Model parse_model(const Bytes& bytes, const std::vector<onnx::ExternalTensor>& held) {
  if (bytes.data.empty()) throw FileError(fmt::format("{} is empty; write it again", in_quotes(bytes.path)));
  if (is_numpy(bytes)) {
    throw FileError(
        fmt::format("{} is a NumPy file or a zip archive, not a model; give an ONNX or .halfulp file",
                    in_quotes(bytes.path)));
  }
  if (is_stablehlo(bytes)) return read_stablehlo(bytes);
  // An ONNX file starts with the tag of its version. The extension only chooses whose complaint to give.
  if (is_safetensors(bytes) ||
      (extension_of(bytes.path) == ".halfulp" && !bytes.text().starts_with('\x08'))) {
    return Model(parse_network(bytes));
  }
  const onnx::ParsedModel parsed(bytes.data, bytes.path, held);
  for (const onnx::ExternalTensor& tensor : parsed.external()) require_not_output(tensor.file);
  return Model::Source::model_of(std::make_shared<OnnxSource>(parsed));
}

std::vector<std::string> input_names(const Model& model) {
  std::vector<std::string> names;
  for (const Model::Input& input : model.inputs()) names.push_back(input.name);
  return names;
}

void require_inputs(const Model& model, const NamedTensors& inputs) {
  std::string missing;
  NamedTensors unused = inputs;
  for (const Model::Input& input : model.inputs()) {
    if (unused.erase(input.name) > 0 || input.has_default) continue;
    missing += fmt::format("{}{} {}", missing.empty() ? "" : ", ", in_quotes(input.name), type_text(input));
  }
  if (missing.empty()) return;
  std::vector<std::string> others;
  for (const auto& named : unused) others.push_back(named.first);
  throw NameError(fmt::format("missing input {}; {}", missing,
                              inputs.empty()   ? "give the inputs by name (--inputs FILE)"
                              : others.empty() ? "add it to the inputs"
                                               : "the model has no input " + name_list(others)));
}

std::string type_text(const Model::Input& input) {
  return std::string(name_of(input.dtype)) + onnx::shape_text(input.shape, input.dimensions);
}

std::string name_list(const std::vector<std::string>& names) {
  constexpr std::size_t shown = 12;
  std::string text = names.empty() ? "none" : "";
  for (std::size_t i = 0; i < std::min(shown, names.size()); ++i)
    text += (i > 0 ? ", " : "") + in_quotes(names[i]);
  return names.size() > shown ? fmt::format("{} and {} more", text, names.size() - shown) : text;
}

}  // namespace io
}  // namespace halfulp
