#include "tensor/storage.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <new>

#include <fmt/core.h>

#include <halfulp/error.hpp>
#include <halfulp/limits.hpp>

namespace halfulp {
namespace {

constexpr std::align_val_t alignment{64};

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
  auto* memory = static_cast<std::byte*>(::operator new(bytes, alignment, std::nothrow));
  if (memory == nullptr) {
    throw LimitError(fmt::format("the system refused {} bytes of memory; use smaller inputs", bytes));
  }
  const auto size = static_cast<std::int64_t>(bytes);
  const std::int64_t live = live_bytes += size;
  for (std::int64_t peak = peak_bytes; peak < live && !peak_bytes.compare_exchange_weak(peak, live);) {
  }
  return {memory, [size](std::byte* block) {
            live_bytes -= size;
            ::operator delete(block, alignment);
          }};
}

StorageUse storage_use() { return {live_bytes, peak_bytes}; }

void reset_storage_peak() { peak_bytes = live_bytes.load(); }

}  // namespace halfulp
