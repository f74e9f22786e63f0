#pragma once

#include <functional>
#include <string>
#include <vector>

#include <halfulp/io.hpp>

#include "io/file.hpp"
#include "onnx/onnx.hpp"

// Models whose importer is not in the library. StableHLO is parsed by jaxlib, so only Python can read it.
namespace halfulp::io {

/// The network at the shapes of some inputs, and the names of those whose values it holds for.
using Import = std::function<onnx::Imported(const NamedTensors& given, const BindOptions& options)>;
/// A model that remembers its last few networks, as one from ONNX does.
Model lent_model(std::vector<Model::Input> inputs, std::vector<std::string> outputs, Import import);

/// Whether the content is MLIR's text or bytecode, or a serialised `jax.export.Exported`. Where it is no
/// other model either, the extension may say so.
bool is_stablehlo(const Bytes& bytes);

using StableHloReader = std::function<Model(const Bytes&)>;
/// Calls `work`. Meanwhile `Model::load` and `parse_model`, on this thread, give StableHLO to `reader`.
void with_stablehlo_reader(const StableHloReader& reader, const std::function<void()>& work);
/// By that reader. Without one, it says who has one.
Model read_stablehlo(const Bytes& bytes);

}  // namespace halfulp::io
