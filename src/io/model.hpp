#pragma once

#include <optional>
#include <string>

#include <halfulp/io.hpp>

#include "io/file.hpp"
#include "onnx/onnx.hpp"

namespace halfulp::io {

/// The tensors that an ONNX model keeps in files beside its own, as they were read when it was loaded.
std::vector<onnx::ExternalTensor> external_tensors(const Model& model);
/// `Model::load`, from memory. ONNX external data is looked for beside `bytes.path`, unless it is `held`.
Model parse_model(const Bytes& bytes, const std::vector<onnx::ExternalTensor>& held = {});
/// The model in a folder that holds model.onnx; else `path` itself.
std::string model_file(const std::string& path);

/// The content of a .halfulp file. `parse_network(bytes_of(...))` undoes it.
std::string network_to_string(const Network& network, const std::optional<Parameters>& parameters = {});
void write_network(Sink& sink, const Network& network, const std::optional<Parameters>& parameters = {});
/// As `network_to_string`, for a network that will not be differentiated.
std::string without_rules(const Network& network);
Network parse_network(const Bytes& bytes);

/// The names of `model.inputs()`, which order the tensors of a file that have no name.
std::vector<std::string> input_names(const Model& model);
/// Refuses inputs that lack any that the model has no default for, naming them all.
void require_inputs(const Model& model, const NamedTensors& inputs);

/// `tensor` in `dtype`. Refuses a conversion that changes a value, unless `may_round`; `name` is for the
/// message.
Tensor converted(const Tensor& tensor, DType dtype, std::string_view name, bool may_round);

/// "f32[batch, 784]"
std::string type_text(const Model::Input& input);
/// The first few, in quotes, with commas between.
std::string name_list(const std::vector<std::string>& names);

}  // namespace halfulp::io
