#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <halfulp/tensor.hpp>

// Tensors that are read one at a time, so that a dump may be larger than memory.
namespace halfulp {

/// The tensors of a file. Each is read, copied or inflated only when asked for. Entries of your own serve a
/// format that halfulp does not read.
struct TensorFile {
  struct Entry {
    TensorType type;
    /// May be called more than once, and from several threads.
    std::function<Tensor()> read;
    /// False for a dtype that halfulp lacks. Then `read` throws `UnsupportedError`, and `type` says u8.
    bool is_supported = true;
  };
  std::map<std::string, Entry, std::less<>> entries;
  std::map<std::string, std::string> metadata;
  /// The path of a file that is one tensor with no name of its own, such as an .npy file.
  std::optional<std::string> lone_path;
  /// Whether the names' punctuation is loose, as in those of files: grad_x may stand for grad/x.
  bool is_named_by_files = false;

  /// Of tensors that are in memory already.
  static TensorFile of(const NamedTensors& tensors);
  NamedTensors read_all() const;
};

/// Lends a backend's dump to `work`. `outputs` names the tensors that have only a position. A large file is
/// mapped, and this throws `FileError` if it changes meanwhile. The tensors that were read may outlive the
/// call.
void with_dump(const std::string& path, const std::vector<std::string>& outputs,
               const std::function<void(const TensorFile&)>& work);

}  // namespace halfulp
