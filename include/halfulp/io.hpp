#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/network.hpp>

// Files. Each is written whole or not at all.
namespace halfulp {

/// Reads safetensors, .npz, or an ONNX test-data folder. `order` names the tensors of a folder that have no
/// name.
NamedTensors load_tensors(const std::string& path, const std::vector<std::string>& order = {});
/// The extension chooses: .npz, or else safetensors, which also holds the metadata and the contract version.
void save_tensors(const std::string& path, const NamedTensors& tensors,
                  const std::map<std::string, std::string>& metadata = {});

/// The extension chooses: .halfulp or .onnx. Without `parameters`, the initial ones are saved.
void save(const std::string& path, const Network& network, const std::optional<Parameters>& parameters = {});

struct BindOptions {
  /// For an ONNX model. A .halfulp file has its own.
  Conventions conventions;
  /// Extents of dynamic axes by name, for those that no input gives.
  std::map<std::string, std::int64_t> dimensions;
  /// An input of another dtype is converted if that is exact. This lets it be rounded too.
  bool round_inputs = false;
  /// Values that will stand in for an ONNX model's initializers, such as trained ones. Those that decide a
  /// shape or a branch, or are no parameters, are built into the network. The rest are for the run to give.
  NamedTensors initializers;
};

/// A model file, whose axes may still be dynamic. Immutable, and cheap to copy and share.
class Model {
 public:
  /// An ONNX or .halfulp file. Lists all unsupported operators at once.
  static Model load(const std::string& path);
  explicit Model(Network network);

  struct Input {
    std::string name;
    DType dtype;
    Shape shape;                          ///< -1 for a dynamic extent
    std::vector<std::string> dimensions;  ///< the name of each dynamic extent that has one, else empty
    bool has_default = false;
  };
  std::vector<Input> inputs() const;
  std::vector<std::string> outputs() const;

  struct Bound {
    /// Each named tensor of the model has its name here, and each trainable initializer is a parameter.
    Network network;
    Feeds feeds;
  };
  /// The network at the shapes of `inputs`. An input whose values decide a shape becomes a constant. Inputs
  /// that are left out stay unfed. A model may be bound many times, and remembers its last few networks.
  Bound bind(const NamedTensors& inputs, const BindOptions& options = {}) const;

  /// A file format behind a model.
  class Source;

 private:
  explicit Model(std::shared_ptr<const Source> source) : source_(std::move(source)) {}
  std::shared_ptr<const Source> source_;
};

}  // namespace halfulp
