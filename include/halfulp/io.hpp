#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/binding.hpp>
#include <halfulp/network.hpp>

// Files. Each is written whole or not at all.
namespace halfulp {

/// How weights of 32 MiB and more are held once they are loaded.
enum class Loading : std::uint8_t {
  copied,  ///< in memory of their own, so that nothing done to the file afterwards can touch them
  mapped,  ///< in the file. Once that is written into, whatever computes with them throws `FileError`.
};

/// Reads any file or folder of docs/files.md. `order` names the tensors that have only a position.
NamedTensors load_tensors(const std::string& path, const std::vector<std::string>& order = {},
                          Loading loading = Loading::copied);
/// The extension chooses: .npz, or else safetensors, which also holds the metadata and the contract version.
void save_tensors(const std::string& path, const NamedTensors& tensors,
                  const std::map<std::string, std::string>& metadata = {});

/// The extension chooses: .halfulp or .onnx. Without `parameters`, the initial ones are saved.
void save(const std::string& path, const Network& network, const std::optional<Parameters>& parameters = {});

/// A model file, whose axes may still be dynamic. Immutable, and cheap to copy and share.
class Model {
 public:
  /// An ONNX or .halfulp file. Lists all unsupported operators at once.
  static Model load(const std::string& path, Loading loading = Loading::mapped);
  explicit Model(Network network);

  using Input = ModelInput;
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
