#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/signals.hpp"
#include "tensor/mapping.hpp"

namespace halfulp::io {

/// The content of a file, which lives as long as `owner`.
struct Bytes {
  std::span<const std::byte> data;
  std::shared_ptr<const void> owner;
  /// Names the bytes in messages.
  std::string path;
  bool is_mapped = false;
  /// Of a mapped file, for a reader that opens the path again.
  std::optional<FileStamp> stamp;

  std::string_view text() const { return {reinterpret_cast<const char*>(data.data()), data.size()}; }
};

/// Keeps `part` of the bytes alive. If they are mapped, its pages leave the process when the result ends, so
/// that walking a large file holds only the part in use.
std::shared_ptr<const void> lease(const Bytes& bytes, std::span<const std::byte> part);

/// A file or a pipe. Refuses a Git LFS pointer, and one of the command's `Outputs`. See tensor/mapping.hpp
/// for large files.
Bytes read_file(const std::string& path);
Bytes bytes_of(std::string content, std::string path = "<memory>");

bool is_folder(const std::string& path);
/// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::string& path);
/// With its parents. It may exist already.
void make_folder(const std::string& path);
/// Absolute and without links: where `path` will lead once its missing folders are made.
std::string resolved_path(const std::string& path);
/// In lower case, with the dot; empty if there is none.
std::string extension_of(std::string_view path);

/// Where a writer puts its bytes.
class Sink {
 public:
  virtual ~Sink() = default;
  virtual void write(std::string_view bytes) = 0;
  /// Replaces bytes that were written. A file that `is_written_directly` refuses.
  virtual void rewrite(std::uint64_t offset, std::string_view bytes) = 0;
  /// Lets the sink refuse at once what it has no room for.
  virtual void expect(double bytes) = 0;
};

class StringSink final : public Sink {
 public:
  void write(std::string_view bytes) override { content += bytes; }
  void rewrite(std::uint64_t offset, std::string_view bytes) override {
    content.replace(offset, bytes.size(), bytes);
  }
  void expect(double bytes) override;
  std::string content;
};

/// A file that replaces `path` at `commit`, and otherwise leaves no trace. Readers of the older file keep
/// their bytes. See also `is_written_directly`.
class OutputFile final : public Sink {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile() override;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes) override;
  void rewrite(std::uint64_t offset, std::string_view bytes) override;
  void expect(double bytes) override;
  /// Does all that can fail for want of space, so that several files can then be committed together.
  void flush();
  void commit();

 private:
  [[noreturn]] void fail(int error) const;
  void write_through(std::string_view bytes) const;

  std::optional<DeferredSignals> while_named_;
  std::string path_;
  std::string target_;     // `path_` past its links; empty if it is written directly
  std::string temporary_;  // empty while the file has no name
  std::string pending_;
  int descriptor_ = -1;
  bool is_flushed_ = false;
};

/// Whether `path` is a device, a pipe, or an open descriptor such as /dev/stdout, whatever that leads to.
bool is_written_directly(const std::string& path);

/// Whole or not at all.
void write_file(const std::string& path, std::string_view content);
/// Refuses now a path that could not be written after a long computation.
void require_writable(const std::string& path);

}  // namespace halfulp::io
