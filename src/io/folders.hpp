#pragma once

#include <string>

#include "io/tensor_file.hpp"

// Tensors that are spread over several files.
namespace halfulp::io {

/// Whether it is JSON, as model.safetensors.index.json is.
bool is_index(const Bytes& bytes);
/// The shards that the `weight_map` of an index lists. They must hold just what it says.
TensorFile open_index(const std::string& path);

/// By its index, if it has one. Otherwise all its safetensors and .npy files, or else its PyTorch files. A
/// tensor with no name has that of its file, such as grad/w for grad/w.npy.
TensorFile open_folder(const std::string& folder);

/// Whether the folder has ONNX's numbered .pb files, or data sets of them.
bool is_test_data(const std::string& folder);
TensorFile open_test_data(const std::string& folder, const std::vector<std::string>& order, Side side);

}  // namespace halfulp::io
