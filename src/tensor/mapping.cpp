#include "tensor/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include <halfulp/error.hpp>

#include "tensor/text.hpp"

namespace halfulp {
namespace {

/// Files are read into memory until together they would take this much. Tiny ones always are.
constexpr std::int64_t most_copied = 16 << 20, most_copied_for_good = 32 << 20, smallest_mapped = 1 << 20;

[[noreturn]] void changed_while_read(const std::string& path) {
  throw FileError(fmt::format(
      "{} was changed or truncated while it was being read; wait until it is written, and try again",
      in_quotes(path)));
}

/// What the signal handler knows of a mapping. It takes no lock.
struct Range {
  std::atomic<std::byte*> start = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> faulted = false;
};
std::array<Range, 1024> ranges;
struct sigaction hosts_action;

/// Reading past the end of a file that has shrunk raises SIGBUS. Zeros take the file's place, so that the
/// reader lives to meet the error.
void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  for (Range& range : ranges) {
    std::byte* start = range.start;
    if (start == nullptr || address - reinterpret_cast<std::uintptr_t>(start) >= range.size) continue;
    range.faulted = true;
    constexpr int zeros = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    if (mmap(start, range.size, PROT_READ, zeros, -1, 0) != MAP_FAILED) return;
  }
  sigaction(SIGBUS, &hosts_action, nullptr);
  raise(SIGBUS);
}

struct Mapping;

/// The files of one call of `with_mapped_files`.
struct Watch {
  /// How many more bytes may be read into memory.
  std::int64_t room;
  std::vector<const Mapping*> mapped;
  /// One that had changed when it was unmapped.
  std::optional<std::string> changed;
};
thread_local std::shared_ptr<Watch> current;

/// Guards the watches, the choice of a range, and the handler, which is there only while a file is mapped.
std::mutex mutex;
std::atomic<int> mapping_count = 0;
/// By where they start. Never destroyed, since a model may outlive the statics.
auto& mappings = *new std::map<const std::byte*, const Mapping*>;

/// Made with the lock held.
struct Mapping {
  Mapping(std::string path, int descriptor, const struct stat& status, std::byte* start, Range& range)
      : path(std::move(path)), descriptor(descriptor), as_mapped(status), range(range), watch(current) {
    watch->mapped.push_back(this);
    mappings.emplace(start, this);
    range.faulted = false;
    range.size = status.st_size;
    range.start = start;
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    if (mapping_count++ == 0) sigaction(SIGBUS, &action, &hosts_action);
  }

  ~Mapping() {
    const std::lock_guard lock(mutex);
    if (has_changed()) watch->changed = path;
    std::erase(watch->mapped, this);
    mappings.erase(range.start);
    munmap(range.start.exchange(nullptr), range.size);
    close(descriptor);
    if (--mapping_count == 0) sigaction(SIGBUS, &hosts_action, nullptr);
  }

  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  bool has_changed() const {
    struct stat now{};
    return range.faulted || fstat(descriptor, &now) != 0 || now.st_size != as_mapped.st_size ||
           now.st_mtim.tv_sec != as_mapped.st_mtim.tv_sec || now.st_mtim.tv_nsec != as_mapped.st_mtim.tv_nsec;
  }

  std::string path;
  int descriptor;
  struct stat as_mapped;
  Range& range;
  std::shared_ptr<Watch> watch;
};

/// Whether the tensor lies in a mapped file. Refuses one that has changed.
bool is_mapped_unchanged(const Tensor& tensor) {
  if (!has_mapped_files()) return false;
  const std::lock_guard lock(mutex);
  const auto after = mappings.upper_bound(tensor.data());
  if (after == mappings.begin()) return false;
  const auto& [start, mapping] = *std::prev(after);
  if (!std::less()(tensor.data(), start + mapping->range.size)) return false;
  if (!mapping->has_changed()) return true;
  throw FileError(
      fmt::format("{} was changed or truncated after it was loaded; load it again, or load a copy "
                  "(mapped=False in Python)",
                  in_quotes(mapping->path)));
}

/// Each mapping keeps a descriptor, and the host needs some too.
bool has_spare_descriptor() {
  rlimit most{};
  return getrlimit(RLIMIT_NOFILE, &most) == 0 && static_cast<rlim_t>(mapping_count) < most.rlim_cur / 2;
}

void watching(std::int64_t room, const std::function<void()>& work) {
  // A nested call shares the watch, so that it notices a change to any of the files.
  const std::shared_ptr<void> restore(nullptr, [outer = current](void*) { current = outer; });
  if (!current) current = std::make_shared<Watch>(Watch{room});
  try {
    work();
  } catch (const Error&) {
    require_mapped_files_unchanged();
    throw;
  }
  require_mapped_files_unchanged();
}

}  // namespace

void with_mapped_files(const std::function<void()>& work) { watching(most_copied, work); }
void with_lasting_mappings(const std::function<void()>& work) { watching(most_copied_for_good, work); }

bool is_watching_files() { return current != nullptr; }

void require_mapped_files_unchanged() {
  if (!current) return;
  const std::lock_guard lock(mutex);
  for (const Mapping* mapping : current->mapped) {
    if (mapping->has_changed()) current->changed = mapping->path;
  }
  if (current->changed) changed_while_read(*current->changed);
}

bool has_mapped_files() { return mapping_count > 0; }

void require_unchanged(const Tensor& tensor) { is_mapped_unchanged(tensor); }

Tensor unmapped(const Tensor& tensor) {
  if (!is_mapped_unchanged(tensor)) return tensor;
  const Tensor copy =
      tensor.is_contiguous()
          ? Tensor::copy_of(tensor.type(), {tensor.data(), tensor.size() * size_of(tensor.dtype())})
          : tensor.contiguous();
  require_unchanged(tensor);
  return copy;
}

std::optional<MappedFile> try_mapping(const std::string& path) {
  struct stat status{};
  if (!current || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  if (status.st_size < std::max(current->room, smallest_mapped)) {
    current->room -= status.st_size;
    return std::nullopt;
  }
  const std::lock_guard lock(mutex);
  auto* const range = std::ranges::find_if(ranges, [](const Range& each) { return each.start == nullptr; });
  if (range == ranges.end() || !has_spare_descriptor()) return std::nullopt;
  // Above the standard streams, in case one of them is closed.
  const int opened = open(path.c_str(), O_RDONLY | O_CLOEXEC), kept = fcntl(opened, F_DUPFD_CLOEXEC, 3);
  close(opened);
  void* memory =
      fstat(kept, &status) != 0 ? MAP_FAILED : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, kept, 0);
  if (memory == MAP_FAILED) {
    close(kept);
    return std::nullopt;
  }
  auto* start = static_cast<std::byte*>(memory);
  return MappedFile{{start, static_cast<std::size_t>(status.st_size)},
                    std::make_shared<const Mapping>(path, kept, status, start, *range)};
}

std::array<std::int64_t, 4> FileStamp::state_now() const {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) return {};
  return {static_cast<std::int64_t>(status.st_ino), status.st_size, status.st_mtim.tv_sec,
          status.st_mtim.tv_nsec};
}

void FileStamp::require_unchanged() const {
  if (state_now() != state_) changed_while_read(path_);
}

}  // namespace halfulp
