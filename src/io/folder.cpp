#include <algorithm>
#include <filesystem>
#include <set>

#include <fmt/core.h>

#include "io/file_names.hpp"
#include "io/folders.hpp"
#include "io/model.hpp"
#include "tensor/mapping.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

/// The paths from `folder` to its files, without what archivers, notebooks and download caches hide there.
void collect(const std::string& folder, const std::string& prefix, Names& files,
             std::set<std::string> above = {}) {
  if (!above.insert(resolved_path(folder)).second) return;  // a link that leads back up
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (const std::string path = fs::path(folder) / name; is_folder(path)) {
      collect(path, fmt::format("{}{}/", prefix, name), files, above);
    } else {
      files.push_back(prefix + name);
    }
  }
}

template <class Test>
Names those(Names files, const Test& test) {
  std::erase_if(files, [&](const std::string& file) { return !test(file); });
  return files;
}

bool is_at_top(const std::string& file) { return file.find('/') == std::string::npos; }

/// Without an index, only a name such as model-00001-of-00003.safetensors tells that there are more.
void require_all_shards(const std::string& folder, const Names& files) {
  for (const std::string& file : files) {
    const std::size_t end = file.rfind("-of-"), dot = file.rfind('.');
    if (end == std::string::npos || end == 0) continue;
    const std::size_t start = file.find_last_not_of("0123456789", end - 1) + 1;
    const std::size_t count = number_in(file.substr(end), "-of-", file.substr(dot)).value_or(0);
    const auto shard = [&](std::size_t number) {
      return fmt::format("{}{:0{}}{}", file.substr(0, start), number, std::max<std::size_t>(end - start, 1),
                         file.substr(end));
    };
    const std::size_t first = std::ranges::binary_search(files, shard(0)) ? 0 : 1;
    const std::size_t own = number_in(file.substr(start, end - start), "").value_or(0);
    // Each asks for the first and for the next, and so together they ask for all.
    for (const std::size_t wanted : {first, own + 1}) {
      if (start == end || wanted - first >= count || std::ranges::binary_search(files, shard(wanted)))
        continue;
      throw FileError(fmt::format("the shard {} is missing from {}; copy or download it again",
                                  in_quotes(shard(wanted)), in_quotes(folder)));
    }
  }
}

/// One of maybe thousands, each with a module's result: it is opened again when that is read. A tuple's
/// tensors are named by their positions, as `stem`:0.
TensorFile open_member(const std::string& path, const std::string& stem) {
  if (extension_of(path) == ".npy") return {.entries = {{stem, open_npy(path)}}, .is_named_by_files = true};
  const FileStamp stamp(path);
  TensorFile file = parse_single_file(read_file(path));
  constexpr std::string_view position = "arr_";
  const auto is_position = [&](const auto& named) { return named.first.starts_with(position); };
  if (!file.lone_path && !std::ranges::all_of(file.entries, is_position)) return file;
  TensorFile named{.is_named_by_files = true};
  for (const auto& [name, entry] : file.entries) {
    const auto read = [path, stamp, name = name] {
      stamp.require_unchanged();
      const TensorFile again = parse_single_file(read_file(path));
      stamp.require_unchanged();
      return again.entries.at(name).read();
    };
    named.entries[file.lone_path ? stem : fmt::format("{}:{}", stem, name.substr(position.size()))] = {
        entry.type, read, entry.is_supported};
  }
  return named;
}

TensorFile open_members(const std::string& folder, const Names& files) {
  require_all_shards(folder, files);
  TensorFile whole;
  std::map<std::string, std::string> file_of;
  for (const std::string& file : files) {
    TensorFile part = open_member(fs::path(folder) / file, file.substr(0, file.rfind('.')));
    for (const auto& named : part.entries) {
      const auto [other, is_new] = file_of.emplace(named.first, file);
      if (is_new) continue;
      throw FileError(fmt::format("in the folder {}, both {} and {} hold {}; remove one, or give one file",
                                  in_quotes(folder), in_quotes(other->second), in_quotes(file),
                                  in_quotes(named.first)));
    }
    whole.entries.merge(part.entries);
    whole.is_named_by_files = whole.is_named_by_files || part.is_named_by_files;
  }
  return whole;
}

/// Empty if there is none.
std::optional<TensorFile> open_by_index(const std::string& folder, const Names& files,
                                        std::string_view kind) {
  constexpr std::string_view ending = ".index.json";
  Names found = those(files, [&](const std::string& file) {
    return is_at_top(file) && file.ends_with(fmt::format("{}{}", kind, ending));
  });
  if (found.empty()) return std::nullopt;
  // Saving a model in one piece over its shards, or the other way, may leave both.
  const std::string in_one_piece = found[0].substr(0, found[0].size() - ending.size());
  if (std::ranges::binary_search(files, in_one_piece)) found.push_back(in_one_piece);
  if (found.size() == 1) return open_index(fs::path(folder) / found[0]);
  throw FileError(fmt::format("the folder {} holds several checkpoints; give one of {}", in_quotes(folder),
                              name_list(found)));
}

}  // namespace

TensorFile open_folder(const std::string& folder) {
  Names files;
  collect(folder, "", files);
  std::ranges::sort(files);
  if (std::optional<TensorFile> whole = open_by_index(folder, files, ".safetensors"))
    return *std::move(whole);
  Names members = those(files, [](const std::string& file) {
    return extension_of(file) == ".npy" || (extension_of(file) == ".safetensors" && is_at_top(file));
  });
  if (!members.empty()) return open_members(folder, members);

  if (std::optional<TensorFile> whole = open_by_index(folder, files, ".bin")) return *std::move(whole);
  // A checkpoint's other .bin and .pt files hold the trainer's state.
  members = those(files, [](const std::string& file) {
    return file.starts_with("pytorch_model") && extension_of(file) == ".bin";
  });
  if (members.empty()) {
    members = those(files, [](const std::string& file) {
      return extension_of(file) == ".pt" || extension_of(file) == ".pth";
    });
  }
  if (!members.empty()) return open_members(folder, members);
  throw FileError(
      fmt::format("the folder {} holds no input_0.pb or output_0.pb, and no safetensors, .npy or .pt file; "
                  "give one that does",
                  in_quotes(folder)));
}

}  // namespace halfulp::io
