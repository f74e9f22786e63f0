#include "io/file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <filesystem>
#include <system_error>
#include <utility>

#include <fmt/core.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <halfulp/error.hpp>

#include "io/outputs.hpp"
#include "tensor/mapping.hpp"
#include "tensor/storage.hpp"
#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

namespace fs = std::filesystem;

constexpr int most_links = 40;
constexpr std::size_t piece_bytes = 1 << 18;

[[noreturn]] void cannot(const char* verb, const std::string& path, int error) {
  throw FileError(
      fmt::format("cannot {} {}: {}", verb, in_quotes(path), std::generic_category().message(error)));
}

void require_valid(const std::string& path) {
  if (path.find('\0') != std::string::npos) cannot("open", path, EINVAL);
}

std::string read_to_end(int descriptor, std::size_t expected, const std::string& path) {
  std::string content;
  for (std::size_t size = 0;;) {
    if (size == content.size()) {
      const std::size_t room = std::max({2 * size, expected + 1, std::size_t{4096}});
      require_memory(static_cast<double>(size + room));
      content.resize(room);
    }
    const ssize_t count = ::read(descriptor, content.data() + size, content.size() - size);
    if (count < 0 && errno != EINTR) cannot("read", path, errno);
    if (count > 0) size += count;
    if (count == 0) {
      content.resize(size);
      return content;
    }
  }
}

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// The entries of /proc/PID/fd look like links, but stand for open files, with their offsets and modes.
bool is_in_proc(const std::string& path) {
  struct statfs system{};
  return statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

std::string past_links(std::string path) {
  std::array<char, PATH_MAX> link{};
  for (int hops = 0; hops < most_links; ++hops) {
    const ssize_t length = readlink(path.c_str(), link.data(), link.size());
    if (length <= 0 || is_in_proc(path)) return path;
    path = (link[0] == '/' ? "" : folder_of(path)).append(link.data(), length);
  }
  cannot("write", path, ELOOP);
}

// `weakly_canonical` stops following links at the first missing part, and "new/../link" has one after it.
fs::path resolved(const fs::path& path, int& links_left) {
  std::error_code error;
  fs::path done;
  for (const fs::path& part : fs::absolute(path, error)) {
    if (part.empty() || part == ".") continue;
    if (part == "..") {
      done = done.parent_path();
    } else if (const fs::path link = fs::read_symlink(done / part, error); !error && links_left-- > 0) {
      done = resolved(done / link, links_left);
    } else {
      done /= part;
    }
  }
  return done;
}

/// A descriptor of this process is shared, so that the bytes land where its next write would.
int open_directly(const std::string& path) {
  const std::string target = past_links(path);
  if (!is_in_proc(target)) return open(path.c_str(), O_WRONLY | O_CLOEXEC);
  const std::string name = fs::path(target).filename();
  int own = -1;
  if (std::from_chars(name.data(), name.data() + name.size(), own).ptr != name.data() + name.size() ||
      !resolved_path(folder_of(target)).starts_with(resolved_path("/proc/self") + "/")) {
    return open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  }
  if ((fcntl(own, F_GETFL) & O_ACCMODE) != O_RDONLY) return fcntl(own, F_DUPFD_CLOEXEC, 3);
  errno = EBADF;
  return -1;
}

/// Calls `create` with new names beside `target` until one is free. Empty, with `errno` set, if it fails.
template <class Create>
std::string claim_name_beside(const std::string& target, const Create& create) {
  static std::atomic<unsigned> counter = 0;
  while (true) {
    std::string name = fmt::format("{}.halfulp-{}-{}.tmp", folder_of(target), getpid(), counter++);
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return {};
  }
}

}  // namespace

Bytes bytes_of(std::string content, std::string path) {
  const auto owner = std::make_shared<const std::string>(std::move(content));
  return {std::as_bytes(std::span(*owner)), owner, std::move(path)};
}

std::shared_ptr<const void> lease(const Bytes& bytes, std::span<const std::byte> part) {
  if (!bytes.is_mapped || part.empty()) return bytes.owner;
  // The mapping is never written, so another reader of these pages only faults them in again.
  return {part.data(), [owner = bytes.owner, size = part.size()](const std::byte* first) {
            const std::size_t before = reinterpret_cast<std::uintptr_t>(first) % sysconf(_SC_PAGESIZE);
            madvise(const_cast<std::byte*>(first) - before, before + size, MADV_DONTNEED);
          }};
}

Bytes read_file(const std::string& path) {
  require_valid(path);
  require_not_output(path);
  const FileStamp stamp(path);
  if (const std::optional<MappedFile> mapped = try_mapping(path))
    return {mapped->data, mapped->owner, path, true, stamp};
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) cannot("read", path, errno);
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0) cannot("read", path, errno);
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
    throw FileError(fmt::format("{} is a device; give a file or a pipe", in_quotes(path)));
  }

  Bytes bytes = bytes_of(read_to_end(descriptor, status.st_size, path), path);
  if (bytes.text().starts_with("version https://git-lfs")) {
    throw FileError(fmt::format("{} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
                                in_quotes(path)));
  }
  return bytes;
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::error_code error;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(path, error)) names.push_back(entry.path().filename());
  if (error) cannot("read", path, error.value());
  std::sort(names.begin(), names.end());
  return names;
}

void make_folder(const std::string& path) {
  require_valid(path);
  std::error_code error;
  fs::create_directories(path, error);
  if (error) cannot("make the folder", path, error.value());
}

std::string resolved_path(const std::string& path) {
  int links_left = most_links;
  return resolved(path, links_left);
}

std::string extension_of(std::string_view path) {
  const std::size_t dot = path.find_last_of("./");
  if (dot == std::string_view::npos || path[dot] == '/') return {};
  return boost::to_lower_copy(std::string(path.substr(dot)), std::locale::classic());
}

void StringSink::expect(double bytes) {
  require_memory(bytes);
  content.reserve(content.size() + static_cast<std::size_t>(bytes));
}

bool is_written_directly(const std::string& path) {
  struct stat status{};
  return (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) || is_in_proc(past_links(path));
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  require_valid(path_);
  if (path_.empty()) fail(ENOENT);
  if (is_written_directly(path_)) {
    descriptor_ = open_directly(path_);
    if (descriptor_ < 0) fail(errno);
    return;
  }
  struct stat older{};
  const bool exists = stat(path_.c_str(), &older) == 0;
  if (exists && access(path_.c_str(), W_OK) != 0) fail(errno);

  target_ = past_links(path_);
  // A file with no name vanishes even if the process is killed. Naming it later needs /proc.
  if (is_folder("/proc/self/fd")) {
    descriptor_ = open(folder_of(target_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    while_named_.emplace();
    temporary_ = claim_name_beside(target_, [this](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor_ >= 0;
    });
  }
  if (descriptor_ < 0) fail(errno);
  if (exists) fchmod(descriptor_, older.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::fail(int error) const { cannot("write", path_, error); }

void OutputFile::write_through(std::string_view bytes) const {
  while (!bytes.empty()) {
    if (while_named_) stop_if_signalled();
    const ssize_t count = ::write(descriptor_, bytes.data(), std::min(bytes.size(), 256 * piece_bytes));
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {  // whoever shares the descriptor made it non-blocking
      pollfd room{descriptor_, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      fail(errno);
    }
  }
}

void OutputFile::write(std::string_view bytes) {
  is_flushed_ = false;
  if (pending_.size() + bytes.size() <= piece_bytes) {
    pending_ += bytes;
    return;
  }
  write_through(std::exchange(pending_, {}));
  write_through(bytes);
}

void OutputFile::rewrite(std::uint64_t offset, std::string_view bytes) {
  if (target_.empty()) fail(ESPIPE);
  is_flushed_ = false;
  const auto written = static_cast<std::uint64_t>(lseek(descriptor_, 0, SEEK_CUR));
  if (offset >= written) {
    pending_.replace(offset - written, bytes.size(), bytes);
    return;
  }
  write_through(std::exchange(pending_, {}));
  if (lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) fail(errno);
  write_through(bytes);
  if (lseek(descriptor_, 0, SEEK_END) < 0) fail(errno);
}

void OutputFile::expect(double bytes) {
  struct statvfs disk{};
  if (target_.empty() || fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return;
  const double room = static_cast<double>(disk.f_bfree) * static_cast<double>(disk.f_frsize);
  if (bytes > room) {
    throw FileError(fmt::format(
        "cannot write {}: it takes {:.0f} bytes, and the disk has space for {:.0f}; free some or write less",
        in_quotes(path_), bytes, room));
  }
}

void OutputFile::flush() {
  require_mapped_files_unchanged();
  write_through(std::exchange(pending_, {}));
  // Some file systems report a full disk only here.
  if (!target_.empty() && fdatasync(descriptor_) != 0 && errno != EINVAL && errno != ENOSYS) fail(errno);
  is_flushed_ = true;
}

void OutputFile::commit() {
  if (!is_flushed_) flush();
  if (target_.empty()) return;
  if (temporary_.empty()) {
    while_named_.emplace();
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
    temporary_ = claim_name_beside(target_, [&](const char* name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
    if (temporary_.empty()) fail(errno);
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail(errno);
  if (rename(temporary_.c_str(), target_.c_str()) != 0) fail(errno);
  temporary_.clear();
  while_named_.reset();
}

void write_file(const std::string& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

void require_writable(const std::string& path) {
  // Opening and closing a named pipe would end its reader's input.
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && S_ISFIFO(status.st_mode) && !is_in_proc(past_links(path))) return;
  const OutputFile discarded(path);
}

}  // namespace halfulp::io
