#pragma once

#include <vector>

#include <halfulp/io.hpp>

#include "io/file.hpp"
#include "onnx/onnx.hpp"

// The tensors that an ONNX model keeps in files beside its own.
namespace halfulp::io {

/// As they were read when the model was loaded.
std::vector<onnx::ExternalTensor> external_tensors(const Model& model);
/// Parses a model again from memory alone: `held` are its `external_tensors`.
Model parse_model(const Bytes& bytes, const std::vector<onnx::ExternalTensor>& held);

}  // namespace halfulp::io
