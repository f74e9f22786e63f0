#pragma once

#include "onnx/format/model.hpp"

namespace halfulp::onnx {

/// The tensors that are read only as what training must leave alone: running statistics, the scales of Resize
/// and of quantisation, bounds, and tables. The model's nodes must be sorted.
std::set<std::string> settings_of(const ModelData& model);

}  // namespace halfulp::onnx
