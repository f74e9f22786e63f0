#include "io/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include <halfulp/error.hpp>

#include "tensor/text.hpp"

namespace halfulp::io {
namespace {

constexpr std::int64_t smallest_mapped = 16 << 20;

/// What the signal handler knows of a mapping. It takes no lock.
struct Range {
  std::atomic<std::byte*> start = nullptr;
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> faulted = false;
};
std::array<Range, 64> ranges;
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
  std::vector<const Mapping*> mapped;
  /// One that had changed when it was unmapped.
  std::optional<std::string> changed;
};
thread_local std::shared_ptr<Watch> current;

/// Guards the watches, the choice of a range, and the handler, which is there only while a file is mapped.
std::mutex mutex;
int mapping_count = 0;

/// Made with the lock held.
struct Mapping {
  Mapping(std::string path, int descriptor, const struct stat& status, std::byte* start, Range& range)
      : path(std::move(path)), descriptor(descriptor), as_mapped(status), range(range), watch(current) {
    watch->mapped.push_back(this);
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

}  // namespace

void with_mapped_files(const std::function<void()>& work) {
  // A nested call shares the watch, so that it notices a change to any of the files.
  const std::shared_ptr<void> restore(nullptr, [outer = current](void*) { current = outer; });
  if (!current) current = std::make_shared<Watch>();
  try {
    work();
  } catch (const Error&) {
    require_mapped_files_unchanged();
    throw;
  }
  require_mapped_files_unchanged();
}

bool is_watching_files() { return current != nullptr; }

void require_mapped_files_unchanged() {
  if (!current) return;
  const std::lock_guard lock(mutex);
  for (const Mapping* mapping : current->mapped) {
    if (mapping->has_changed()) current->changed = mapping->path;
  }
  if (!current->changed) return;
  throw FileError(
      fmt::format("{} was changed or truncated while it was being read; wait until it is written, "
                  "and try again",
                  in_quotes(*current->changed)));
}

std::optional<Bytes> try_mapping(int descriptor, const std::string& path) {
  struct stat status{};
  if (!current || fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_size < smallest_mapped) {
    return std::nullopt;
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  const std::lock_guard lock(mutex);
  auto* const range = std::ranges::find_if(ranges, [](const Range& each) { return each.start == nullptr; });
  if (range == ranges.end()) return std::nullopt;
  const int kept = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
  void* memory = kept < 0 ? MAP_FAILED : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, kept, 0);
  if (memory == MAP_FAILED) {
    close(kept);
    return std::nullopt;
  }
  auto* start = static_cast<std::byte*>(memory);
  return Bytes{{start, size}, std::make_shared<const Mapping>(path, kept, status, start, *range), path, true};
}

}  // namespace halfulp::io
