#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <halfulp/dump.hpp>
#include <halfulp/io.hpp>

#include "io/file.hpp"

namespace halfulp::io {

using Metadata = std::map<std::string, std::string>;

/// Which files of an ONNX test-data folder to read.
enum class Side : std::uint8_t { both, inputs, outputs };

/// Tells the format by the content. `order` names the tensors that have only a position: those of a test-data
/// folder, and NumPy's arr_0, arr_1, ... For `others`, see `FileNames`.
TensorFile open_tensors(const std::string& path, const std::vector<std::string>& order = {},
                        Side side = Side::both, const std::vector<std::string>& others = {});
/// Of each tensor whose dtype halfulp lacks, the error that reading it gives.
using Refusals = std::map<std::string, std::string>;
/// Takes those tensors out of the file. One that is among `needed` is refused.
Refusals take_unsupported(TensorFile& file, const std::vector<std::string>& needed);
/// All of them, to outlive the call. With `refusals`, a dtype that halfulp lacks is an error only under a
/// name in `order` or `others`.
NamedTensors read_tensors(const std::string& path, const std::vector<std::string>& order, Side side,
                          Loading loading, const std::vector<std::string>& others = {},
                          Refusals* refusals = nullptr);
/// Of one file, or of the shards that it is the index of.
TensorFile parse_tensors(const Bytes& bytes);
TensorFile parse_single_file(const Bytes& bytes);

TensorFile::Entry entry_of(const Tensor& tensor);
/// For a tensor of `what`, a dtype that halfulp lacks. `place` starts the error that reading it gives.
TensorFile::Entry unsupported_entry(Shape shape, const std::string& place, const std::string& what);
TensorFile lone_tensor(const TensorFile::Entry& entry, const std::string& path);

/// An ONNX TensorProto.
TensorFile parse_proto_file(const Bytes& bytes);

bool is_safetensors(const Bytes& bytes);
TensorFile parse_safetensors(const Bytes& bytes);
/// Adds the contract version to the metadata.
void write_safetensors(Sink& sink, const NamedTensors& tensors, Metadata metadata = {});

bool is_numpy(const Bytes& bytes);
/// An .npz archive, or an .npy file.
TensorFile parse_numpy(const Bytes& bytes);
/// Reads only the header now, and keeps nothing open.
TensorFile::Entry open_npy(const std::string& path);
void write_npz(Sink& sink, const NamedTensors& tensors);

inline double byte_count(const TensorType& type) {
  return static_cast<double>(element_count(type.shape)) * static_cast<double>(size_of(type.dtype));
}
/// Views of its elements in row-major order. Each is contiguous, or takes only a few megabytes to copy.
std::vector<Tensor> pieces_of(const Tensor& tensor);
/// Of a contiguous tensor.
inline std::string_view bytes_in(const Tensor& packed) {
  return {reinterpret_cast<const char*>(packed.data()), packed.size() * size_of(packed.dtype())};
}

/// Gives what `work` does. An error of its own kind then starts with `place()`.
auto locating(const auto& place, const auto& work) {
  const auto located = [&](const Error& error) { return std::string(place()) + ": " + error.what(); };
  try {
    return work();
  } catch (const LimitError& error) {
    throw LimitError(located(error));
  } catch (const UnsupportedError& error) {
    throw UnsupportedError(located(error));
  } catch (const Error& error) {
    throw FileError(located(error));
  }
}

}  // namespace halfulp::io
