#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <halfulp/tensor.hpp>

// NumPy's format for one array: a magic string, a Python dict as text, then the elements.
namespace halfulp::io {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

struct NpyHeader {
  TensorType type;
  bool fortran_order = false;
  bool big_endian = false;
  /// NumPy's code for a dtype that halfulp lacks. Then `type` says u8, and the elements cannot be read.
  std::optional<std::string> unsupported;
};

/// Fills the span with the next bytes of a stream, or throws.
using ReadBytes = std::function<void(std::span<std::byte>)>;

/// `size` is that of the whole stream, which the header must account for.
NpyHeader read_npy_header(const ReadBytes& read, std::uint64_t size);
Tensor read_npy_elements(const ReadBytes& read, const NpyHeader& header);

std::string npy_header_of(const TensorType& type);

/// Whether a member of a zip archive is a folder or a note that an archiver added.
bool is_archivers_own(const std::string& name);

}  // namespace halfulp::io
