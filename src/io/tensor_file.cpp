#include "io/tensor_file.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include <halfulp/io.hpp>

#include "io/file_names.hpp"
#include "io/mapping.hpp"
#include "io/outputs.hpp"
#include "io/request.hpp"
#include "onnx/onnx.hpp"
#include "tensor/text.hpp"

namespace halfulp {
namespace io {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written without swapping");

bool lists(const std::vector<std::string>& order, const std::string& name) {
  return std::ranges::find(order, name) != order.end();
}

TensorFile::Entry entry_of(const Tensor& tensor) {
  return {tensor.type(), [tensor] { return tensor; }};
}

/// Its tensors have memory of their own, so that nothing done to the file afterwards can touch them.
TensorFile copying(TensorFile file) {
  for (auto& named : file.entries) {
    named.second.read = [from_file = named.second.read] {
      const Tensor read = from_file().contiguous();
      return Tensor::copy_of(read.type(), {read.data(), read.size() * size_of(read.dtype())});
    };
  }
  return file;
}

TensorFile with_positions_named(TensorFile file, const std::vector<std::string>& order) {
  for (std::size_t position = 0; position < order.size(); ++position) {
    const std::string name = fmt::format("arr_{}", position);
    if (!file.entries.contains(name) || lists(order, name) || file.entries.contains(order[position]))
      continue;
    auto entry = file.entries.extract(name);
    entry.key() = order[position];
    file.entries.insert(std::move(entry));
  }
  return file;
}

onnx::NamedTensor parse_proto(const Bytes& bytes) {
  std::vector<onnx::ExternalTensor> external;
  onnx::NamedTensor named = onnx::parse_tensor(bytes.data, bytes.path, external);
  for (const onnx::ExternalTensor& each : external) require_not_output(each.file);
  return named;
}

/// The files of one side, by their number.
std::map<std::size_t, std::string> numbered_files(const std::vector<std::string>& names,
                                                  std::string_view prefix) {
  std::map<std::size_t, std::string> files;
  for (const std::string& name : names) {
    if (extension_of(name) != ".pb") continue;
    if (const auto number = number_in(name, prefix, name.substr(name.size() - 3))) files[*number] = name;
  }
  return files;
}

TensorFile open_test_data(const std::string& folder, const std::vector<std::string>& order, Side side) {
  const std::vector<std::string> names = list_folder(folder);
  const auto inputs = numbered_files(names, "input_");
  const auto outputs = numbered_files(names, "output_");
  if (inputs.empty() && outputs.empty()) {
    std::vector<std::string> sets;
    for (const std::string& name : names) {
      if (number_in(name, "test_data_set_", "")) sets.push_back(fmt::format("{}/{}", folder, name));
    }
    if (sets.size() == 1) return open_test_data(sets[0], order, side);
    throw FileError(
        sets.empty() ? fmt::format("the folder {} holds no input_0.pb or output_0.pb; give an ONNX test-data "
                                   "folder, or a safetensors or .npz file",
                                   in_quotes(folder))
                     : fmt::format("the folder {} holds {} data sets; choose one, such as {}",
                                   in_quotes(folder), sets.size(), in_quotes(sets[0])));
  }

  // The side that is not read is part of the input too.
  for (const auto* files : {&inputs, &outputs}) {
    for (const auto& numbered : *files) require_not_output(fmt::format("{}/{}", folder, numbered.second));
  }

  TensorFile file;
  const auto add = [&](const std::map<std::size_t, std::string>& files, std::size_t first) {
    for (const auto& [number, name] : files) {
      const Bytes bytes = read_file(fmt::format("{}/{}", folder, name));
      auto [key, tensor] = parse_proto(bytes);
      // ONNX's own runner goes by position, and published folders often hold names that the model lacks.
      const bool by_position = key.empty() || (side != Side::both && !lists(order, key));
      if (by_position && number < order.size() && first + number < order.size()) key = order[first + number];
      if (key.empty()) key = name.substr(0, name.size() - 3);
      const auto [entry, is_new] = file.entries.emplace(key, entry_of(tensor));
      if (!is_new && !identical(entry->second.read(), tensor)) {
        throw FileError(fmt::format("the folder {} holds two tensors named {}; remove one", in_quotes(folder),
                                    in_quotes(key)));
      }
    }
  };
  if (side != Side::outputs) add(inputs, 0);
  if (side != Side::inputs) add(outputs, side == Side::both ? inputs.size() : 0);
  return file;
}

}  // namespace

TensorFile lone_tensor(const Tensor& tensor, const std::string& path) {
  return {{{FileNames({}, Side::both, {}).lone_name(path), entry_of(tensor)}}, {}, path};
}

TensorFile parse_tensors(const Bytes& bytes) {
  if (is_numpy(bytes)) return parse_numpy(bytes);
  const std::string extension = extension_of(bytes.path);
  if (bytes.data.empty()) throw FileError(fmt::format("{} is empty; write it again", in_quotes(bytes.path)));
  if (is_safetensors(bytes) || extension == ".safetensors") return parse_safetensors(bytes);
  if (extension == ".pb") {
    const auto [name, tensor] = parse_proto(bytes);
    return name.empty() ? lone_tensor(tensor, bytes.path) : TensorFile{{{name, entry_of(tensor)}}};
  }
  throw FileError(fmt::format("{} is not a tensor file; give safetensors, .npz or an ONNX test-data folder",
                              in_quotes(bytes.path)));
}

TensorFile open_tensors(const std::string& path, const std::vector<std::string>& order, Side side,
                        const std::vector<std::string>& others) {
  if (is_folder(path)) return open_test_data(path, order, side);
  const Bytes bytes = read_file(path);
  TensorFile file = parse_tensors(bytes);
  if (file.lone_path) {
    return renamed(file, [&](const std::string&) { return FileNames(order, side, others).lone_name(path); });
  }
  if (is_numpy(bytes)) return with_positions_named(std::move(file), order);
  return file;
}

NamedTensors copy_tensors(const std::string& path, const std::vector<std::string>& order, Side side,
                          const std::vector<std::string>& others) {
  NamedTensors tensors;
  with_mapped_files([&] { tensors = copying(open_tensors(path, order, side, others)).read_all(); });
  return tensors;
}

std::vector<Tensor> pieces_of(const Tensor& tensor) {
  constexpr std::int64_t piece_elements = 1 << 20;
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
  const bool stays_watched = io::is_watching_files();
  io::with_mapped_files([&] {
    const TensorFile file = io::open_tensors(path, outputs, io::Side::outputs);
    work(stays_watched ? file : io::copying(file));
  });
}

NamedTensors load_tensors(const std::string& path, const std::vector<std::string>& order,
                          Loading /*loading*/) {
  return io::copy_tensors(path, order, io::Side::both);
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
  file.commit();
}

}  // namespace halfulp
