#pragma once

#include <map>
#include <optional>
#include <string>

#include "onnx/onnx.hpp"
#include "tensor/mapping.hpp"

namespace halfulp::onnx {

struct ExternalData {
  std::string location;
  std::uint64_t offset = 0;
  std::optional<std::uint64_t> length;
};
/// The files that were met so far, each with its mapping if it has one.
using ExternalFiles = std::map<std::string, std::optional<MappedFile>>;
/// Refuses a location outside the folder of the model at `model_path`.
ExternalTensor read_external(const TensorType& type, const ExternalData& data, const std::string& model_path,
                             ExternalFiles& files);

bool is_lfs_pointer(std::string_view start);

}  // namespace halfulp::onnx
