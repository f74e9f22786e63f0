// ONNX's own files of tensors, and the folders of them that come with its models.
#include <algorithm>

#include <fmt/core.h>

#include "io/file_names.hpp"
#include "io/folders.hpp"
#include "io/outputs.hpp"
#include "onnx/onnx.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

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

}  // namespace

TensorFile parse_proto_file(const Bytes& bytes) {
  const auto [name, tensor] = parse_proto(bytes);
  return name.empty() ? lone_tensor(entry_of(tensor), bytes.path) : TensorFile{{{name, entry_of(tensor)}}};
}

bool is_test_data(const std::string& folder) {
  const std::vector<std::string> names = list_folder(folder);
  const auto is_set = [](const std::string& name) { return number_in(name, "test_data_set_").has_value(); };
  return !numbered_files(names, "input_").empty() || !numbered_files(names, "output_").empty() ||
         std::ranges::any_of(names, is_set);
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
    if (sets.size() == 1) return open_tensors(sets[0], order, side);
    throw FileError(fmt::format("the folder {} holds {} data sets; choose one, such as {}", in_quotes(folder),
                                sets.size(), in_quotes(sets[0])));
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
      const bool by_position = key.empty() || (side != Side::both && std::ranges::count(order, key) == 0);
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

}  // namespace halfulp::io
