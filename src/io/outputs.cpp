#include "io/outputs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include <halfulp/error.hpp>

#include "io/file.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

namespace fs = std::filesystem;

thread_local const Outputs* current = nullptr;

/// The nearest thing that exists on the way to `path`, and the rest of the way.
std::pair<fs::path, fs::path> split_at_missing(const std::string& path) {
  std::error_code error;
  if (fs::exists(path, error)) return {path, {}};
  fs::path found = resolved_path(path), rest;
  for (; found.has_relative_path() && !fs::exists(found, error); found = found.parent_path()) {
    rest = rest.empty() ? found.filename() : found.filename() / rest;
  }
  return {found, rest};
}

}  // namespace

std::optional<Outputs::Place> Outputs::Place::of(const std::string& path) {
  const auto [found, rest] = split_at_missing(path);
  struct stat status{};
  if (stat(found.c_str(), &status) != 0 || S_ISCHR(status.st_mode)) return std::nullopt;
  return Place{status.st_dev, status.st_ino, rest};
}

std::optional<Outputs::Place> Outputs::Place::of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || S_ISCHR(status.st_mode)) return std::nullopt;
  return Place{status.st_dev, status.st_ino, {}};
}

bool Outputs::Place::overlaps(const Place& other) const {
  // One may also be a folder that the other needs.
  const auto [ours, theirs] = std::mismatch(rest.begin(), rest.end(), other.rest.begin(), other.rest.end());
  return device == other.device && inode == other.inode && (ours == rest.end() || theirs == other.rest.end());
}

Outputs::Outputs() : outer_(std::exchange(current, this)) {}
Outputs::~Outputs() { current = outer_; }

void Outputs::add_file(const std::string& flag, const std::string& path) {
  if (path.empty()) return;
  add(flag, path);
  require_writable(path);
}

void Outputs::add_files(const std::string& flag, const std::string& folder,
                        const std::vector<std::string>& names) {
  const std::string nearest = split_at_missing(folder).first;
  if (!is_folder(nearest) || access(nearest.c_str(), W_OK | X_OK) != 0) {
    throw FileError(fmt::format("cannot write into {}: {}", in_quotes(folder),
                                std::generic_category().message(is_folder(nearest) ? errno : ENOTDIR)));
  }
  for (const std::string& name : names) {
    const std::string path = fs::path(folder) / name;
    is_folder(folder) ? add_file(flag, path) : add(flag, path);
  }
}

void Outputs::add(const std::string& flag, const std::string& path) {
  const std::optional<Place> place = Place::of(path);
  if (!place) return;
  const std::string title = fmt::format("{} {}", flag, in_quotes(path));
  const auto refuse = [&](const std::string& other) {
    throw UsageError(fmt::format("{} and {} are the same file; give each its own", other, title));
  };
  for (const Output& output : outputs_) {
    if (output.place.overlaps(*place)) refuse(output.title);
  }
  // Replacing the file that a stream is redirected to would lose all that is in it, and all that follows.
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    const std::optional<Place> stream = Place::of(descriptor);
    if (!stream || !stream->overlaps(*place) || is_written_directly(path)) continue;
    refuse(descriptor == STDOUT_FILENO ? "the standard output" : "the standard error");
  }
  outputs_.push_back({title, *place});
}

bool Outputs::takes(int descriptor) const {
  const std::optional<Place> stream = Place::of(descriptor);
  return stream && std::any_of(outputs_.begin(), outputs_.end(),
                               [&](const Output& output) { return output.place.overlaps(*stream); });
}

void require_not_output(const std::string& path) {
  if (current == nullptr || is_folder(path)) return;
  const std::optional<Outputs::Place> input = Outputs::Place::of(path);
  if (!input || !input->rest.empty()) return;
  const auto refuse = [&](const std::string& output) {
    throw UsageError(
        fmt::format("{} would write over the input {}; choose another path", output, in_quotes(path)));
  };
  for (const Outputs::Output& output : current->outputs_) {
    if (output.place.overlaps(*input)) refuse(output.title);
  }
  const std::optional<Outputs::Place> stream = Outputs::Place::of(STDOUT_FILENO);
  if (stream && stream->overlaps(*input)) refuse("the standard output");
}

}  // namespace halfulp::io
