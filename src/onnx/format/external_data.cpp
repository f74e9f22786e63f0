#include "onnx/format/external_data.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include <fmt/core.h>

#include "tensor/buffer.hpp"
#include "tensor/packing.hpp"
#include "tensor/text.hpp"

namespace halfulp::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

[[noreturn]] void refuse(const ExternalData& data, std::string_view reason) {
  throw FileError(fmt::format("the external data {} {}", in_quotes(data.location), reason));
}

fs::path resolve(const ExternalData& data, const std::string& model_path) {
  constexpr const char* outside = "is outside the model's folder; save the model with its data beside it";
  const fs::path location = fs::path(data.location).lexically_normal();
  if (location.empty() || location.is_absolute() || *location.begin() == ".." ||
      data.location.find('\0') != std::string::npos) {
    refuse(data, outside);
  }
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path, error).parent_path(), error);
  if (error) refuse(data, "cannot be found, since the model is not in a folder; load it from its file");
  fs::path file = fs::canonical(folder / location, error);
  if (error) refuse(data, fmt::format("cannot be opened: {}; copy it beside the model", error.message()));
  // A download cache links both the model and its data into one folder of blobs.
  const bool beside_linked_model = file.parent_path() == fs::canonical(model_path, error).parent_path();
  if (!is_inside(file, folder) && !beside_linked_model) refuse(data, outside);
  if (!fs::is_regular_file(file, error)) refuse(data, "is not a regular file");
  return file;
}

}  // namespace

bool is_lfs_pointer(std::string_view start) { return start.starts_with("version https://git-lfs."); }

ExternalTensor read_external(const TensorType& type, const ExternalData& data, const std::string& model_path,
                             ExternalFiles& files) {
  const fs::path path = resolve(data, model_path);
  if (!files.contains(path)) files.emplace(path, try_mapping(path));
  const std::optional<MappedFile>& mapped = files.at(path);
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  if (!file) refuse(data, "cannot be opened; check its permissions");
  const std::uint64_t size = mapped ? mapped->data.size() : static_cast<std::uint64_t>(file.tellg());
  std::string start(std::min<std::uint64_t>(size, 32), '\0');
  file.seekg(0).read(start.data(), std::ssize(start));
  if (is_lfs_pointer(start)) refuse(data, "is a Git LFS pointer; fetch the real file with `git lfs pull`");

  const std::uint64_t needed = packed_size(type);
  // Some writers give a length of 0 for "the rest".
  if (data.length.value_or(0) != 0 && *data.length != needed) {
    refuse(data, fmt::format("has {} bytes for a tensor of {}, which needs {}; export the model again",
                             *data.length, to_string(type), needed));
  }
  if (data.offset > size || needed > size - data.offset) {
    refuse(data, fmt::format("is truncated: it has {} bytes, and {} are needed from offset {}; copy it again",
                             size, needed, data.offset));
  }
  if (mapped) {
    return {data.location, data.offset,
            unpacked(type, mapped->data.subspan(data.offset, needed), mapped->owner), path.string()};
  }
  TensorBuffer buffer(type);
  file.seekg(static_cast<std::streamoff>(data.offset));
  if (!file.read(buffer.data<char>(), static_cast<std::streamsize>(needed))) refuse(data, "cannot be read");
  const Tensor tensor = std::move(buffer).finish();
  return {data.location, data.offset,
          format_of(type.dtype).bits < 8 ? unpacked(type, {tensor.data(), needed}, nullptr) : tensor,
          path.string()};
}

}  // namespace halfulp::onnx
