// An 8-byte length, a JSON header of that length, then the tensors' bytes with no gaps.
#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include <halfulp/numerics.hpp>

#include "io/schema.hpp"
#include "io/tensor_file.hpp"
#include "tensor/buffer.hpp"
#include "tensor/formats.hpp"
#include "tensor/packing.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

constexpr std::size_t length_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

/// In the metadata, before a tensor's name: its own dtype, if it is stored in a wider one.
constexpr std::string_view own_dtype_key = "halfulp.dtype.";

/// The format has no integers narrower than a byte, and no half of a last byte.
DType stored_dtype(const TensorType& type) {
  if (!is_sub_byte(type.dtype)) return type.dtype;
  if (is_floating(type.dtype)) return element_count(type.shape) % 2 == 0 ? type.dtype : f8e4m3fn;
  return is_signed_integer(type.dtype) ? i8 : u8;
}

Tensor with_same_values(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  TensorBuffer buffer({dtype, tensor.shape()});
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.at(i);
    buffer.set(i, value);
    if (is_floating(dtype) && round_to(value, dtype) != value)
      throw ValueError(fmt::format("{} is not a value of {}", value, name_of(dtype)));
  }
  return std::move(buffer).finish();
}

/// Undoes `stored_dtype`. Other programs copy metadata along, so a note that no longer fits is passed over.
void restore_own_dtypes(TensorFile& file, const std::string& path) {
  for (auto& [name, entry] : file.entries) {
    const auto note = file.metadata.extract(std::string(own_dtype_key) + name);
    const auto own = note ? dtype_called(&NumberFormat::Names::own, note.mapped()) : std::nullopt;
    if (!own || !entry.is_supported || stored_dtype({*own, entry.type.shape}) != entry.type.dtype) continue;
    entry.type.dtype = *own;
    entry.read = [read = entry.read, own, place = in_quotes(path) + ", tensor " + in_quotes(name)] {
      return locating([&] { return place; }, [&] { return with_same_values(read(), *own); });
    };
  }
}

[[noreturn]] void truncated(std::uint64_t needed, std::uint64_t present, const char* part) {
  throw FileError(fmt::format(
      "the file is truncated or damaged: {} needs {} bytes, and {} are there; copy or write it again", part,
      needed, present));
}

std::string_view header_of(const Bytes& bytes) {
  if (bytes.data.size() < length_bytes) truncated(length_bytes, bytes.data.size(), "a safetensors header");
  if (bytes.data.size() > length_bytes && !is_safetensors(bytes)) {
    throw FileError("this is not a safetensors file, since it does not start with a JSON header");
  }
  const std::uint64_t length = load_bits(bytes.data.data(), length_bytes);
  const std::string_view rest = bytes.text().substr(length_bytes);
  if (length > rest.size()) truncated(length, rest.size(), "the header");
  return rest.substr(0, length);
}

using Range = std::pair<std::int64_t, std::int64_t>;

Range range_of(const Json& description, const std::optional<DType>& dtype, const Shape& shape) {
  const std::vector<std::int64_t> offsets = field<Shape>(description, "data_offsets");
  if (offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0]) {
    throw FileError("its data_offsets do not span any bytes; write the file again");
  }
  if (!dtype) return {offsets[0], offsets[1]};
  const TensorType type{*dtype, shape};
  if (const std::size_t size = packed_size(type); std::cmp_not_equal(offsets[1] - offsets[0], size)) {
    throw FileError(fmt::format("{} takes {} bytes, which its data_offsets do not span; write the file again",
                                to_string(type), size));
  }
  return {offsets[0], offsets[1]};
}

/// The format forbids gaps and overlaps, and either is a sign that the bytes have shifted.
void require_tiling(std::vector<Range> ranges, std::size_t size) {
  std::sort(ranges.begin(), ranges.end());
  std::int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin == end) continue;
    if (begin != covered) {
      throw FileError(fmt::format("the tensors {} at byte {} of the data; write the file again",
                                  begin < covered ? "overlap" : "leave a gap", std::min(begin, covered)));
    }
    covered = end;
  }
  if (static_cast<std::size_t>(covered) != size) {
    throw FileError(fmt::format(
        "{} bytes follow the last tensor, so the file is damaged; copy or write it again", size - covered));
  }
}

}  // namespace

bool is_safetensors(const Bytes& bytes) {
  const std::string_view text = bytes.text();
  // No header is a terabyte long.
  if (text.size() <= length_bytes || text.substr(5, 3) != std::string_view("\0\0\0", 3)) return false;
  const std::size_t start = text.find_first_not_of(" \t\r\n\xef\xbb\xbf", length_bytes);
  return start != std::string_view::npos && text[start] == '{';
}

TensorFile parse_safetensors(const Bytes& bytes) {
  TensorFile file;
  std::optional<std::string> current;
  const auto place = [&] {
    return in_quotes(bytes.path) + (current ? ", tensor " + in_quotes(*current) : "");
  };
  locating(place, [&] {
    const std::string_view text = header_of(bytes);
    const std::span<const std::byte> data = bytes.data.subspan(length_bytes + text.size());
    const Json header = parse_json(text, "the header");
    std::vector<Range> ranges;
    for (const auto& [name, description] : as<JsonObject>(header)) {
      current = name;
      if (name == metadata_key) {
        if (description.is_null()) continue;
        for (const auto& [key, value] : as<JsonObject>(description)) {
          file.metadata[key] = value.is_string() ? as<std::string>(value) : one_line(value);
        }
        continue;
      }
      const auto called = field<std::string>(description, "dtype");
      const std::optional<DType> dtype = dtype_called(&NumberFormat::Names::safetensors, called);
      const Shape shape = field<Shape>(description, "shape");
      const auto [begin, end] = ranges.emplace_back(range_of(description, dtype, shape));
      if (static_cast<std::size_t>(end) > data.size()) truncated(end, data.size(), "the data");
      if (!dtype) {
        file.entries.emplace(name, unsupported_entry(shape, place(), "the dtype " + in_quotes(called)));
        continue;
      }
      const TensorType type{*dtype, shape};
      const auto read = [type, elements = data.subspan(begin, end - begin), bytes] {
        return unpacked(type, elements, lease(bytes, elements));
      };
      file.entries.emplace(name, TensorFile::Entry{type, read});
    }
    current.reset();
    require_tiling(std::move(ranges), data.size());
  });
  restore_own_dtypes(file, bytes.path);
  return file;
}

void write_safetensors(Sink& sink, const NamedTensors& tensors, Metadata metadata) {
  // The widest first, so that each is aligned and can be mapped.
  std::vector<const NamedTensors::value_type*> order;
  double total = 0;
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (const auto& named : tensors) {
      if (size_of(named.second.dtype()) != width) continue;
      order.push_back(&named);
      total += byte_count(named.second.type());
    }
  }
  if (total > 0x1p62) throw LimitError("the tensors are too large for one file; write fewer");

  metadata.emplace("halfulp.contract", std::to_string(contract_version));
  for (const auto& [name, tensor] : tensors) {
    if (stored_dtype(tensor.type()) != tensor.dtype())
      metadata[std::string(own_dtype_key) + name] = name_of(tensor.dtype());
  }
  JsonObject header;
  header[metadata_key] = to_json(metadata);
  std::int64_t offset = 0;
  for (const auto* named : order) {
    const auto& [name, tensor] = *named;
    if (name == metadata_key) {
      throw NameError("safetensors reserves the name \"__metadata__\"; rename the tensor or write .npz");
    }
    const DType dtype = stored_dtype(tensor.type());
    const auto end = offset + static_cast<std::int64_t>(packed_size({dtype, tensor.shape()}));
    header[name] = {{"dtype", format_of(dtype).names.safetensors},
                    {"shape", array_of(tensor.shape())},
                    {"data_offsets", JsonArray{offset, end}}};
    offset = end;
  }
  std::string text = stored(std::move(header));
  text.resize((text.size() + 7) / 8 * 8, ' ');

  sink.expect(static_cast<double>(offset + length_bytes + text.size()));
  const std::uint64_t length = text.size();
  sink.write({reinterpret_cast<const char*>(&length), length_bytes});
  sink.write(text);
  for (const auto* named : order) {
    const Tensor& tensor = named->second;
    for (const Tensor& piece : pieces_of(packed(with_same_values(tensor, stored_dtype(tensor.type())))))
      sink.write(bytes_in(piece.contiguous()));
  }
}

}  // namespace halfulp::io
