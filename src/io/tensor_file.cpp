#include "io/tensor_file.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include <halfulp/io.hpp>

#include "io/file_names.hpp"
#include "io/folders.hpp"
#include "io/pickles.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace io {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written without swapping");

/// A small file that is not mapped would stay in memory whole for the sake of one tensor.
Tensor own_copy(const Tensor& tensor) {
  if (!tensor.is_contiguous()) return tensor.contiguous();
  return Tensor::copy_of(tensor.type(), {tensor.data(), tensor.size() * size_of(tensor.dtype())});
}

/// Its tensors have memory of their own, so that nothing done to the file afterwards can touch them.
TensorFile copying(TensorFile file) {
  for (auto& named : file.entries) {
    named.second.read = [from_file = named.second.read] { return own_copy(from_file()); };
  }
  return file;
}

TensorFile with_positions_named(TensorFile file, const std::vector<std::string>& order) {
  for (std::size_t position = 0; position < order.size(); ++position) {
    const std::string name = fmt::format("arr_{}", position);
    if (!file.entries.contains(name) || std::ranges::count(order, name) > 0 ||
        file.entries.contains(order[position]))
      continue;
    auto entry = file.entries.extract(name);
    entry.key() = order[position];
    file.entries.insert(std::move(entry));
  }
  return file;
}

}  // namespace

TensorFile::Entry entry_of(const Tensor& tensor) {
  return {tensor.type(), [tensor] { return tensor; }};
}

TensorFile::Entry unsupported_entry(Shape shape, const std::string& place, const std::string& what) {
  const std::string message =
      fmt::format("{}: {} is not supported; convert the tensor or leave it out", place, what);
  return {{u8, std::move(shape)}, [message]() -> Tensor { throw UnsupportedError(message); }, false};
}

TensorFile lone_tensor(const TensorFile::Entry& entry, const std::string& path) {
  return {{{FileNames({}, Side::both, {}).lone_name(path), entry}}, {}, path};
}

TensorFile parse_single_file(const Bytes& bytes) {
  if (is_numpy(bytes)) return parse_numpy(bytes);
  const std::string extension = extension_of(bytes.path);
  if (bytes.data.empty()) throw FileError(fmt::format("{} is empty; write it again", in_quotes(bytes.path)));
  if (is_safetensors(bytes) || extension == ".safetensors") return parse_safetensors(bytes);
  if (extension == ".pb") return parse_proto_file(bytes);
  // Before PyTorch 1.6, its files were bare pickles.
  if (bytes.text().starts_with('\x80')) return parse_pickle(bytes);
  throw FileError(fmt::format("{} is not a tensor file; give safetensors, .npz, .npy or a folder of them",
                              in_quotes(bytes.path)));
}

TensorFile parse_tensors(const Bytes& bytes) {
  return is_index(bytes) ? open_index(bytes.path) : parse_single_file(bytes);
}

TensorFile open_tensors(const std::string& path, const std::vector<std::string>& order, Side side,
                        const std::vector<std::string>& others) {
  if (is_folder(path)) {
    if (is_test_data(path)) return open_test_data(path, order, side);
    TensorFile files = open_folder(path);
    if (!files.is_named_by_files) return files;
    const FileNames names(order, side, others);
    return renamed(std::move(files),
                   [&](const std::string& stem) { return names.name_of(stem).value_or(stem); });
  }
  const Bytes bytes = read_file(path);
  TensorFile file = parse_tensors(bytes);
  if (file.lone_path) {
    return renamed(file, [&](const std::string&) { return FileNames(order, side, others).lone_name(path); });
  }
  if (is_safetensors(bytes)) return file;
  return with_positions_named(std::move(file), order);
}

Refusals take_unsupported(TensorFile& file, const std::vector<std::string>& needed) {
  Refusals refusals;
  for (const auto& [name, entry] : file.entries) {
    try {
      if (!entry.is_supported) entry.read();
    } catch (const UnsupportedError& error) {
      if (std::ranges::count(needed, name) > 0) throw;
      refusals.emplace(name, error.what());
    }
  }
  for (const auto& named : refusals) file.entries.erase(named.first);
  return refusals;
}

NamedTensors read_tensors(const std::string& path, const std::vector<std::string>& order, Side side,
                          Loading loading, const std::vector<std::string>& others, Refusals* refusals) {
  NamedTensors tensors;
  const auto open = [&] {
    TensorFile file = open_tensors(path, order, side, others);
    std::vector<std::string> needed = order;
    needed.insert(needed.end(), others.begin(), others.end());
    if (refusals != nullptr) *refusals = take_unsupported(file, needed);
    return file;
  };
  if (loading == Loading::mapped) {
    with_lasting_mappings([&] { tensors = open().read_all(); });
  } else {
    with_mapped_files([&] { tensors = copying(open()).read_all(); });
  }
  return tensors;
}

std::vector<Tensor> pieces_of(const Tensor& tensor) {
  constexpr std::int64_t piece_elements = 1 << 20;
  require_unchanged(tensor);
  if (tensor.size() == 0) return {};
  if (tensor.is_contiguous() || tensor.size() <= piece_elements) return {tensor};
  std::vector<Tensor> pieces;
  Shape shape = tensor.shape();
  const auto axis = std::ranges::find_if(shape, [](std::int64_t n) { return n > 1; }) - shape.begin();
  const std::int64_t extent = shape[axis];
  const std::int64_t step = std::max<std::int64_t>(1, piece_elements / (tensor.size() / extent));
  for (std::int64_t first = 0; first < extent; first += step) {
    shape[axis] = std::min(step, extent - first);
    const Tensor part = tensor.view(shape, tensor.strides(), first * tensor.strides()[axis]);
    std::ranges::move(pieces_of(part), std::back_inserter(pieces));
  }
  return pieces;
}

}  // namespace io

TensorFile TensorFile::of(const NamedTensors& tensors) {
  TensorFile file;
  for (const auto& [name, tensor] : tensors) file.entries.emplace(name, io::entry_of(tensor));
  return file;
}

NamedTensors TensorFile::read_all() const {
  NamedTensors tensors;
  for (const auto& [name, entry] : entries) tensors.emplace_hint(tensors.end(), name, entry.read());
  return tensors;
}

void with_dump(const std::string& path, const std::vector<std::string>& outputs,
               const std::function<void(const TensorFile&)>& work) {
  // A caller that goes on watching the file, as the command line does, needs no copies.
  const bool stays_watched = is_watching_files();
  with_mapped_files([&] {
    // Which tensor a file is named after is left to `check_file`, which knows all the model's names.
    const bool has_own_names = io::is_folder(path) && !io::is_test_data(path);
    const TensorFile file =
        has_own_names ? io::open_folder(path) : io::open_tensors(path, outputs, io::Side::outputs);
    work(stays_watched ? file : io::copying(file));
  });
}

NamedTensors load_tensors(const std::string& path, const std::vector<std::string>& order, Loading loading) {
  return io::read_tensors(path, order, io::Side::both, loading);
}

void save_tensors(const std::string& path, const NamedTensors& tensors,
                  const std::map<std::string, std::string>& metadata) {
  io::OutputFile file(path);
  if (io::extension_of(path) != ".npz") {
    io::write_safetensors(file, tensors, metadata);
  } else if (io::is_written_directly(path)) {
    // libzip goes back to complete each header, which a pipe cannot do.
    io::StringSink archive;
    io::write_npz(archive, tensors);
    file.write(archive.content);
  } else {
    io::write_npz(file, tensors);
  }
  for (const auto& named : tensors) require_unchanged(named.second);
  file.commit();
}

}  // namespace halfulp
