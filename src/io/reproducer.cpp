#include "io/reproducer.hpp"

#include <deque>
#include <filesystem>
#include <fstream>

#include <fmt/core.h>

#include "io/model.hpp"
#include "io/signals.hpp"
#include "io/tensor_file.hpp"
#include "onnx/onnx.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

namespace fs = std::filesystem;

/// It stands on the README's first line, and tells our folders from the user's.
constexpr std::string_view mark = "  the failing region alone (";

bool holds_reproducer(const fs::path& folder) {
  std::error_code error;
  std::string line;
  return fs::is_regular_file(folder / "README.txt", error) &&
         std::getline(std::ifstream(folder / "README.txt"), line) && line.starts_with("model.") &&
         line.find(mark) != std::string::npos;
}

}  // namespace

std::vector<std::string> reproducer_files(const std::vector<std::string>& tensor_files) {
  std::vector<std::string> names{"model.onnx", "model.halfulp", "README.txt"};
  names.insert(names.end(), tensor_files.begin(), tensor_files.end());
  return names;
}

void require_replaceable(const std::string& folder, const std::vector<std::string>& names) {
  const fs::path place = resolved_path(folder);
  const bool is_ours = holds_reproducer(place);
  for (const std::string& name : names) {
    std::error_code error;
    const fs::file_status status = fs::symlink_status(place / name, error);
    // No reproducer holds a link, and writing would follow it.
    if (!fs::exists(status) || (is_ours && fs::is_regular_file(status))) continue;
    throw UsageError(
        fmt::format("a reproducer would replace {}, which is not from an earlier one; choose "
                    "another folder",
                    in_quotes((fs::path(folder) / name).string())));
  }
}

void write_reproducer(const std::string& folder, const Network& network,
                      const std::map<std::string, NamedTensors>& tensor_files, const std::string& notes) {
  if (folder.empty()) throw UsageError("a reproducer needs the name of a folder");
  std::vector<std::string> names;
  names.reserve(tensor_files.size());
  for (const auto& named : tensor_files) names.push_back(named.first);
  require_replaceable(folder, reproducer_files(names));

  std::optional<std::string> exported;
  std::string heading = fmt::format("{:20}{}model.halfulp is the same)\n", "model.onnx", mark);
  const auto do_without = [&](const Error& error) {
    heading = fmt::format("{:20}{}use it for model.onnx: {})\n", "model.halfulp", mark, error.what());
  };
  try {
    exported = onnx::export_model(network);
  } catch (const UnsupportedError& error) {
    do_without(error);
  } catch (const LimitError& error) {
    do_without(error);
  }

  const DeferredSignals until_whole;
  make_folder(folder);
  std::deque<OutputFile> files;
  const auto file = [&](const std::string& name) -> Sink& { return files.emplace_back(folder + "/" + name); };
  file("README.txt").write(heading + notes);
  write_network(file("model.halfulp"), network);
  if (exported) file("model.onnx").write(*exported);
  for (const auto& [name, tensors] : tensor_files) write_safetensors(file(name), tensors);
  for (OutputFile& each : files) each.flush();
  for (OutputFile& each : files) each.commit();
  std::error_code ignored;
  if (!exported) fs::remove(folder + "/model.onnx", ignored);
}

}  // namespace halfulp::io
