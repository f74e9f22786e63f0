#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <halfulp/tensor.hpp>

#include "io/file.hpp"

namespace halfulp::io {

using Metadata = std::map<std::string, std::string>;

/// The tensors of a file. Each is read, copied or inflated only when asked for, so a file larger than memory
/// can be walked.
struct TensorFile {
  struct Entry {
    TensorType type;
    /// May be called from several threads.
    std::function<Tensor()> read;
  };
  std::map<std::string, Entry, std::less<>> entries;
  Metadata metadata;

  NamedTensors read_all() const;
};

/// Which files of an ONNX test-data folder to read.
enum class Side : std::uint8_t { both, inputs, outputs };

/// Tells the format by the content. `order` names the tensors that have only a position: those of a test-data
/// folder, NumPy's arr_0, arr_1, ..., and that of a .npy or .pb file.
TensorFile open_tensors(const std::string& path, const std::vector<std::string>& order = {},
                        Side side = Side::both);
TensorFile parse_tensors(const Bytes& bytes, const std::vector<std::string>& order = {});

bool is_safetensors(const Bytes& bytes);
TensorFile parse_safetensors(const Bytes& bytes);
/// Adds the contract version to the metadata.
void write_safetensors(Sink& sink, const NamedTensors& tensors, Metadata metadata = {});

bool is_numpy(const Bytes& bytes);
/// An .npz archive, or an .npy file as if it held arr_0.
TensorFile parse_numpy(const Bytes& bytes);
void write_npz(Sink& sink, const NamedTensors& tensors);

inline double byte_count(const TensorType& type) {
  return static_cast<double>(element_count(type.shape)) * static_cast<double>(size_of(type.dtype));
}
/// Gives the row-major bytes in pieces, copying no more than a few megabytes at a time.
void for_each_piece(const Tensor& tensor, const std::function<void(std::string_view piece)>& take);

/// Runs `work`. An error of its own kind then starts with `place`.
void locating(const std::function<std::string()>& place, const std::function<void()>& work);

}  // namespace halfulp::io
