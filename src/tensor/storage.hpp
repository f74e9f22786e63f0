#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace halfulp {

/// Uninitialised memory on a 64-byte boundary, counted against `Limits::memory_bytes`.
std::shared_ptr<std::byte> allocate_storage(std::size_t bytes);

/// Throws `LimitError` unless `bytes` more would fit. For work that allocates by other means.
void require_memory(double bytes);

struct StorageUse {
  std::int64_t live_bytes;
  std::int64_t peak_bytes;  ///< since the last `reset_storage_peak`
};
StorageUse storage_use();
void reset_storage_peak();

}  // namespace halfulp
