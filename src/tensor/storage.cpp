#include "tensor/storage.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <optional>

#include <fmt/core.h>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

#include "tensor/page_pool.hpp"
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

/// Never destroyed, since static tensors may outlive it.
PagePool& pool() {
  static PagePool& of_process = *new PagePool(std::min<std::size_t>(1 << 30, memory_of_process() / 16));
  return of_process;
}

/// The memory of one tensor, counted while it lives.
class Storage {
 public:
  explicit Storage(std::size_t bytes) : bytes_(static_cast<std::int64_t>(bytes)) {
    if (bytes >= PagePool::least_bytes() && !under_address_sanitizer) {
      data_ = pool().take(bytes);
    } else if (data_ = small_.emplace(bytes).data(); data_ == nullptr) {
      pool().unmap_all();
      data_ = small_.emplace(bytes).data();
    }
    const std::int64_t live = live_bytes += bytes_;
    for (std::int64_t peak = peak_bytes; peak < live && !peak_bytes.compare_exchange_weak(peak, live);) {
    }
  }
  ~Storage() {
    live_bytes -= bytes_;
    if (!small_ && data_ != nullptr) pool().give(data_, bytes_);
  }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::int64_t bytes_;
  std::optional<Pages> small_;
  std::byte* data_;
};

/// What the limit leaves once `bytes` more are in use.
std::size_t room_after(double bytes) {
  static const std::int64_t available = memory_of_process();
  const std::int64_t chosen = limits().memory_bytes;
  const std::int64_t limit = chosen > 0 ? chosen : available;
  const std::int64_t live = live_bytes;
  if (bytes > static_cast<double>(limit - live)) {
    throw LimitError(fmt::format(
        "{:.0f} more bytes are needed, with {} in use, and the memory limit is {}; use smaller inputs, keep "
        "fewer values or raise the limit",
        bytes, live, limit));
  }
  return static_cast<std::size_t>(static_cast<double>(limit - live) - bytes);
}

}  // namespace

void require_memory(double bytes) { pool().hold_at_most(room_after(bytes)); }

std::shared_ptr<std::byte> allocate_storage(std::size_t bytes) {
  const std::size_t room = room_after(static_cast<double>(bytes));
  auto storage = std::make_shared<Storage>(bytes);
  // Only now, since pooled pages may have served it. New ones take no memory until they are written.
  pool().hold_at_most(room);
  std::byte* memory = storage->data();
  if (memory == nullptr) {
    throw LimitError(fmt::format("the system refused {} bytes of memory; use smaller inputs", bytes));
  }
  return {std::move(storage), memory};
}

StorageUse storage_use() { return {live_bytes, peak_bytes}; }

void reset_storage_peak() { peak_bytes = live_bytes.load(); }

}  // namespace halfulp
