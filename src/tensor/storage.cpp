#include "tensor/storage.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <fstream>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include <fmt/core.h>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

#include "tensor/pages.hpp"

namespace halfulp {
namespace {

std::atomic<std::int64_t> live_bytes = 0;
std::atomic<std::int64_t> peak_bytes = 0;

std::int64_t memory_of_process() {
  std::int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::int64_t cap = 0;
    if (std::ifstream(path) >> cap) bytes = std::min(bytes, cap);
  }
  rlimit cap{};
  if (getrlimit(RLIMIT_AS, &cap) == 0 && cap.rlim_cur < static_cast<rlim_t>(bytes)) {
    bytes = static_cast<std::int64_t>(cap.rlim_cur);
  }
  return bytes;
}

/// Freed blocks, kept for the next tensor of about their size. Fresh memory costs a fault for every page,
/// which is more than most kernels spend on it.
class Spares {
 public:
  static constexpr std::size_t least_bytes = std::size_t{1} << 14;

  /// Never destroyed, since static tensors may outlive it.
  static Spares& of_process() {
    static Spares& spares = *new Spares;
    return spares;
  }

  std::unique_ptr<Pages> take(std::size_t bytes) {
    // Sixteen sizes for each power of two.
    const std::size_t unit = std::bit_floor(bytes) / 16;
    bytes = (bytes + unit - 1) / unit * unit;
    Blocks released;
    {
      const std::lock_guard lock(mutex_);
      used_ += bytes;
      most_used_ = std::max(most_used_, used_);
      if (const auto [first, end] = by_size_.equal_range(bytes); first != end) {
        remove(std::prev(end), released);  // the latest, which may still be cached
        return std::move(released.front());
      }
      // Spares never raise the process's peak by much. With too little slack, work that goes round a few
      // sizes would drop each block just before it is wanted again.
      const std::size_t slack = std::max(most_used_ / 8, std::min<std::size_t>(most_used_, 48 << 20));
      shrink_to(std::min(capacity_, most_used_ - used_ + slack), released);
    }
    released.clear();
    auto fresh = std::make_unique<Pages>(bytes);
    if (fresh->data() != nullptr) return fresh;
    {
      const std::lock_guard lock(mutex_);
      shrink_to(0, released);
    }
    released.clear();
    fresh = std::make_unique<Pages>(bytes);
    const std::lock_guard lock(mutex_);
    used_ -= bytes - fresh->size();
    return fresh;
  }

  void give(std::unique_ptr<Pages> block) {
    const std::size_t bytes = block->size();
    Blocks released;
    const std::lock_guard lock(mutex_);
    used_ -= bytes;
    if (bytes > capacity_ || bytes == 0) return;
    by_size_.emplace(bytes, by_age_.insert(by_age_.end(), std::move(block)));
    spare_ += bytes;
    shrink_to(capacity_, released);
  }

 private:
  using Blocks = std::list<std::unique_ptr<Pages>>;
  using BySize = std::multimap<std::size_t, Blocks::iterator>;  // equal sizes are in order of age

  void remove(BySize::iterator entry, Blocks& released) {
    spare_ -= entry->first;
    released.splice(released.end(), by_age_, entry->second);
    by_size_.erase(entry);
  }
  void shrink_to(std::size_t bytes, Blocks& released) {
    while (spare_ > bytes) remove(by_size_.lower_bound(by_age_.front()->size()), released);
  }

  const std::size_t capacity_ = std::min<std::size_t>(std::size_t{1} << 30, memory_of_process() / 16);
  std::mutex mutex_;
  Blocks by_age_;
  BySize by_size_;
  std::size_t spare_ = 0, used_ = 0, most_used_ = 0;
};

/// The memory of one tensor, counted while it lives.
class Storage {
 public:
  explicit Storage(std::size_t bytes)
      : bytes_(static_cast<std::int64_t>(bytes)),
        large_(bytes >= Spares::least_bytes && !under_address_sanitizer ? Spares::of_process().take(bytes)
                                                                        : nullptr) {
    if (!large_) small_.emplace(bytes);
    const std::int64_t live = live_bytes += bytes_;
    for (std::int64_t peak = peak_bytes; peak < live && !peak_bytes.compare_exchange_weak(peak, live);) {
    }
  }
  ~Storage() {
    live_bytes -= bytes_;
    if (large_) Spares::of_process().give(std::move(large_));
  }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const { return large_ ? large_->data() : small_->data(); }

 private:
  std::int64_t bytes_;
  std::unique_ptr<Pages> large_;
  std::optional<Pages> small_;
};

}  // namespace

void require_memory(double bytes) {
  static const std::int64_t available = memory_of_process();
  const std::int64_t chosen = limits().memory_bytes;
  const std::int64_t limit = chosen > 0 ? chosen : available;
  if (bytes > static_cast<double>(limit - live_bytes)) {
    throw LimitError(fmt::format(
        "{:.0f} more bytes are needed, with {} in use, and the memory limit is {}; use smaller inputs, keep "
        "fewer values or raise the limit",
        bytes, live_bytes.load(), limit));
  }
}

std::shared_ptr<std::byte> allocate_storage(std::size_t bytes) {
  require_memory(static_cast<double>(bytes));
  auto storage = std::make_shared<Storage>(bytes);
  std::byte* memory = storage->data();
  if (memory == nullptr) {
    throw LimitError(fmt::format("the system refused {} bytes of memory; use smaller inputs", bytes));
  }
  return {std::move(storage), memory};
}

StorageUse storage_use() { return {live_bytes, peak_bytes}; }

void reset_storage_peak() { peak_bytes = live_bytes.load(); }

}  // namespace halfulp
