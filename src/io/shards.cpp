// A checkpoint as Hugging Face writes it: shards, and an index that says which tensor is in which.
#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "io/folders.hpp"
#include "io/json.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

namespace fs = std::filesystem;

/// Links are not looked at: a download cache keeps every shard in another folder, behind one.
std::string shard_path(const std::string& index, const std::string& shard) {
  const fs::path location = fs::path(shard).lexically_normal();
  if (location.empty() || location.is_absolute() || *location.begin() == "..") {
    throw FileError(fmt::format("the shard {} is outside the index's folder; keep the shards beside it",
                                in_quotes(shard)));
  }
  const fs::path path = fs::path(index).parent_path() / location;
  if (std::error_code error; !fs::is_regular_file(path, error))
    throw FileError(fmt::format("the shard {} is missing; copy or download it again", in_quotes(shard)));
  return path;
}

}  // namespace

bool is_index(const Bytes& bytes) {
  return !is_safetensors(bytes) && (extension_of(bytes.path) == ".json" || bytes.text().starts_with('{'));
}

TensorFile open_index(const std::string& path) {
  const Json index = read_json(path);
  const auto place = [&] { return in_quotes(path); };
  std::map<std::string, std::string> shard_of, paths;
  locating(place, [&] {
    if (!index.is_object() || optional_member(index, "weight_map") == nullptr)
      throw FileError("it has no \"weight_map\", so it is no index of shards; give a tensor file");
    for (const auto& [name, value] : field<JsonObject>(index, "weight_map")) {
      const std::string& shard = shard_of[name] = as<std::string>(value, name);
      if (!paths.contains(shard)) paths[shard] = shard_path(path, shard);
    }
  });

  const auto disagreement = [&](const std::string& shard, const char* verb, const std::string& name) {
    return FileError(fmt::format("the shard {} {} {}, against its index {}; write or download them together",
                                 in_quotes(shard), verb, in_quotes(name), place()));
  };
  TensorFile whole;
  for (const auto& [shard, file] : paths) {
    TensorFile part = parse_single_file(read_file(file));
    for (const auto& [name, entry] : part.entries) {
      const auto listed = shard_of.find(name);
      if (listed == shard_of.end() || listed->second != shard) throw disagreement(shard, "holds", name);
    }
    whole.entries.merge(part.entries);
    whole.metadata.merge(part.metadata);
  }
  for (const auto& [name, shard] : shard_of) {
    if (!whole.entries.contains(name)) throw disagreement(shard, "lacks", name);
  }
  return whole;
}

}  // namespace halfulp::io
