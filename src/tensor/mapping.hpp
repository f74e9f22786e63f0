#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>

#include <halfulp/tensor.hpp>

// A mapping shows what another program does to the file. Nothing that was computed from a file that has
// changed may leave the library, so work on mapped bytes ends with one of the tests here.
namespace halfulp {

/// Runs `work`, in which large files are mapped instead of read. If one has changed or shrunk meanwhile this
/// throws `FileError`, whatever `work` gave or threw. Copy any tensor that is to outlive the call.
void with_mapped_files(const std::function<void()>& work);
/// The same for work whose tensors stay mapped, and are tested by `require_unchanged` from then on. That ties
/// them to their file, so it is done only where it saves more.
void with_lasting_mappings(const std::function<void()>& work);

/// Whether this thread is inside one of those.
bool is_watching_files();

/// Throws that error now. For use before a result leaves the process, and during long work.
void require_mapped_files_unchanged();

/// Whether the process has mapped any file.
bool has_mapped_files();
/// Throws `FileError` if the tensor lies in a mapped file that has changed since.
void require_unchanged(const Tensor& tensor);
/// The tensor, or a copy if it lies in a mapped file.
Tensor unmapped(const Tensor& tensor);

struct MappedFile {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
};
/// The file, if this thread is watching files, and it is large or one of many that are large together.
std::optional<MappedFile> try_mapping(const std::string& path);

/// Tells whether a path still leads to the same content, for a file that is opened more than once.
class FileStamp {
 public:
  explicit FileStamp(std::string path) : path_(std::move(path)), state_(state_now()) {}
  void require_unchanged() const;

 private:
  std::array<std::int64_t, 4> state_now() const;
  std::string path_;
  std::array<std::int64_t, 4> state_;
};

}  // namespace halfulp
