#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <halfulp/binding.hpp>
#include <halfulp/network.hpp>

// ONNX in and out. Callers read and write the files; only external data is read from here.
namespace halfulp::onnx {

struct ModelData;

struct Imported {
  /// Its inputs have the model's names and dtypes. One that is also an initializer is a parameter (or, if it
  /// is not floating-point, a constant) unless `inputs` held it.
  Network network;
  /// The inputs whose values decided a shape, an axis or a branch. Do not feed them: they are constants,
  /// or for floats, which keep their gradients, inputs with a default. The network holds for any inputs of
  /// the same names and types that agree on these.
  std::vector<std::string> baked;
  /// The initializers for whose values the network was made: its constants, and the parameters that decided.
  /// Only these took their values from `BindOptions::initializers`.
  std::vector<std::string> built_in;
};

/// A tensor that a model keeps in a file beside its own.
struct ExternalTensor {
  std::string location;  ///< as the model gives it
  std::uint64_t offset;
  Tensor tensor;
  std::string file;  ///< the canonical path that it was read from, if any
};

/// A parsed model, whose axes may still be dynamic. Immutable, and cheap to copy and share.
class ParsedModel {
 public:
  /// `path` is the model's file: external data is read from its folder. Keeps no reference to `bytes`. Lists
  /// all unsupported operators at once. If `held` is not empty, it stands for that folder: the `external()`
  /// of an earlier reading.
  ParsedModel(std::span<const std::byte> bytes, const std::string& path,
              const std::vector<ExternalTensor>& held = {});

  const std::vector<ExternalTensor>& external() const;

  /// In the file's order, without those that are initializers, and then those.
  std::vector<ModelInput> inputs() const;
  std::vector<std::string> outputs() const;
  /// Whether it has an initializer of this name, also in a branch that is not taken.
  bool stores(const std::string& name) const;

  /// The network at the shapes of `inputs`, which have the model's dtypes. Those left out take their extents
  /// from the others or from `options.dimensions`. Refuses unknown names, and shapes that do not fit.
  Imported import(const NamedTensors& inputs, const BindOptions& options = {}) const;

 private:
  std::shared_ptr<const ModelData> data_;
};

/// "[batch, 3, ?]"
std::string shape_text(const Shape& shape, const std::vector<std::string>& dimensions);

struct NamedTensor {
  std::string name;  ///< may be empty
  Tensor tensor;
};
/// A serialised TensorProto, as in a test-data folder. `path` is its file, and `external` gets what it keeps
/// in another.
NamedTensor parse_tensor(std::span<const std::byte> bytes, const std::string& path,
                         std::vector<ExternalTensor>& external);

/// A serialised model that computes the network's outputs, with its names. Parameters are initializers.
std::string export_model(const Network& network, const std::optional<Parameters>& parameters = {});

/// The ONNX operators that an operation of this name is exported as, such as "Sqrt, Reciprocal". Empty for a
/// composite that is exported as its recipe.
std::string lowering_of(std::string_view operation);

}  // namespace halfulp::onnx
