#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace halfulp::io {

/// All that a command will write, its standard output included, declared before it reads or computes
/// anything. Two outputs may not be one file, by any spelling or link. And while this lives, its thread
/// refuses to read any of them, so no input is written over, however the command comes to read it.
class Outputs {
 public:
  Outputs();
  ~Outputs();
  Outputs(const Outputs&) = delete;
  Outputs& operator=(const Outputs&) = delete;

  /// Also refuses a path that cannot be written. `flag` names it in messages. An empty path is no output.
  void add_file(const std::string& flag, const std::string& path);
  /// Files in a folder that need not exist yet.
  void add_files(const std::string& flag, const std::string& folder, const std::vector<std::string>& names);

  /// Whether an output, such as /dev/stdout, goes where this descriptor does. A terminal does not count.
  bool takes(int descriptor) const;

 private:
  friend void require_not_output(const std::string& path);

  /// A file; or the nearest thing that exists on the way to one, and the rest of the way.
  struct Place {
    std::uint64_t device, inode;
    std::filesystem::path rest;

    /// Empty for a terminal, /dev/null and the like, which keep nothing.
    static std::optional<Place> of(const std::string& path);
    static std::optional<Place> of(int descriptor);
    bool overlaps(const Place& other) const;
  };
  struct Output {
    std::string title;
    Place place;
  };
  void add(const std::string& flag, const std::string& path);

  std::vector<Output> outputs_;
  const Outputs* outer_;
};

/// Refuses an input that is among this thread's `Outputs`, if it has any.
void require_not_output(const std::string& path);

}  // namespace halfulp::io
