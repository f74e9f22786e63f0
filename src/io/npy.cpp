#include "io/npy.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/shape.hpp"
#include "tensor/text.hpp"
#include "tensor/views.hpp"

namespace halfulp::io {
namespace {

[[noreturn]] void damaged() { throw FileError("the array's header is damaged; save the file again"); }

void skip(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

/// The text from the value of `key` on.
std::string_view value_of(std::string_view dict, std::string_view key) {
  const std::size_t found = dict.find(key);
  if (found == std::string_view::npos) damaged();
  dict.remove_prefix(found + key.size());
  skip(dict, "'\"");
  skip(dict, ": ");
  if (dict.empty()) damaged();
  return dict;
}

Shape shape_from(std::string_view tuple) {
  if (!tuple.starts_with('(')) damaged();
  Shape shape;
  // Python 2 wrote long integers as 3L.
  for (skip(tuple, "( "); !tuple.starts_with(')'); skip(tuple, "L, ")) {
    const auto [rest, error] =
        std::from_chars(tuple.data(), tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc()) damaged();
    tuple.remove_prefix(rest - tuple.data());
  }
  return shape;
}

NpyHeader header_from(std::string_view dict) {
  std::string_view code = value_of(dict, "descr");
  code = code[0] == '[' ? "record" : code.substr(1, code.find(code[0], 1) - 1);
  const bool big_endian = code.starts_with('>');
  skip(code, "<>|=");
  const std::optional<DType> dtype = dtype_called(&NumberFormat::Names::npy, code);
  const std::string_view order = value_of(dict, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) damaged();
  return {{dtype.value_or(u8), shape_from(value_of(dict, "shape"))},
          order.starts_with("True"),
          big_endian,
          dtype ? std::nullopt : std::optional<std::string>(code.substr(0, 40))};
}

}  // namespace

NpyHeader read_npy_header(const ReadBytes& read, std::uint64_t size) {
  const auto next = [&](std::uint64_t count) {
    if (count > size) throw FileError("the array is truncated; copy or save the file again");
    size -= count;
    std::string text(count, '\0');
    read(std::as_writable_bytes(std::span(text)));
    return text;
  };
  const std::string start = next(npy_magic.size() + 2);
  if (!start.starts_with(npy_magic)) damaged();
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (version < 1 || version > 3) {
    throw UnsupportedError(
        fmt::format("version {} of the .npy format is not supported; use safetensors", version));
  }
  const std::string length = next(version == 1 ? 2 : 4);
  const std::uint64_t dict_bytes = load_bits(std::as_bytes(std::span(length)).data(), length.size());
  if (dict_bytes > 1 << 20) damaged();
  NpyHeader header = header_from(next(dict_bytes));
  const std::uint64_t needed = element_count(header.type.shape) * size_of(header.type.dtype);
  if (needed != size && !header.unsupported) {
    throw FileError(
        fmt::format("the array is truncated or damaged: {} takes {} bytes, and {} are there; copy or "
                    "save the file again",
                    to_string(header.type), needed, size));
  }
  return header;
}

Tensor read_npy_elements(const ReadBytes& read, const NpyHeader& header) {
  if (header.unsupported) {
    throw UnsupportedError(
        fmt::format("the NumPy dtype {} is not supported; save plain numbers, or use safetensors "
                    "for fp8 and narrower formats",
                    in_quotes(*header.unsupported)));
  }
  TensorType stored = header.type;
  if (header.fortran_order) std::reverse(stored.shape.begin(), stored.shape.end());
  TensorBuffer buffer(stored);
  const std::size_t width = size_of(stored.dtype);
  const std::span<std::byte> bytes(buffer.data(), buffer.size() * width);
  read(bytes);
  for (std::size_t i = 0; header.big_endian && i < bytes.size(); i += width) {
    std::reverse(bytes.data() + i, bytes.data() + i + width);
  }
  clear_spare_bits(stored.dtype, bytes);
  Tensor tensor = std::move(buffer).finish();
  if (!header.fortran_order) return tensor;
  Axes order = axis_range(0, tensor.rank());
  std::reverse(order.begin(), order.end());
  return permuted(tensor, order).contiguous();
}

std::string npy_header_of(const TensorType& type) {
  const std::string_view code = format_of(type.dtype).names.npy;
  if (code.empty()) {
    throw UnsupportedError(
        fmt::format(".npz cannot hold {}; write safetensors instead", name_of(type.dtype)));
  }
  std::string extents;
  for (const std::int64_t extent : type.shape) extents += fmt::format("{}, ", extent);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 size_of(type.dtype) == 1 ? '|' : '<', code, extents);
  constexpr std::size_t prefix = npy_magic.size() + 4;
  dict.resize((prefix + dict.size() + 64) / 64 * 64 - prefix, ' ');
  dict.back() = '\n';
  if (dict.size() > 0xffff)
    throw UnsupportedError(".npz cannot hold so many axes; write safetensors instead");
  return std::string(npy_magic) + '\1' + '\0' + static_cast<char>(dict.size()) +
         static_cast<char>(dict.size() >> 8) + dict;
}

}  // namespace halfulp::io
