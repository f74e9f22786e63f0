#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace halfulp {

/// Mapped pages that are kept when their tensor dies. Fresh memory costs a fault for every page, which is
/// more than most kernels spend on it. Free ranges are split and joined, so any sizes can follow each
/// other.
class PagePool {
 public:
  /// At most `capacity` free bytes are kept, but for ranges that are too short to unmap.
  explicit PagePool(std::size_t capacity) : capacity_(capacity) {}
  ~PagePool();
  PagePool(const PagePool&) = delete;
  PagePool& operator=(const PagePool&) = delete;

  /// Below this, too much of a block's last page would be wasted.
  static std::size_t least_bytes();

  /// Uninitialised, or null if the system refuses.
  std::byte* take(std::size_t bytes);
  void give(std::byte* block, std::size_t bytes);

  /// Gives memory back to the system until free pages hold at most `bytes` of it.
  void hold_at_most(std::size_t bytes);
  /// Gives back the addresses of all free pages too, for when the system has refused some.
  void unmap_all();

 private:
  struct FreeRanges {
    void insert(std::byte* start, std::size_t bytes);
    void erase(std::byte* start, std::size_t bytes);
    /// Null if none is that long.
    std::byte* take(std::size_t bytes);
    void unmap();

    std::map<std::byte*, std::size_t> by_address;
    std::set<std::pair<std::size_t, std::byte*>> by_size;
    std::atomic<std::size_t> total = 0;
  };

  void shrink_to(std::size_t bytes);
  bool grow(std::size_t bytes);

  const std::size_t capacity_;
  std::mutex mutex_;
  FreeRanges resident_;
  FreeRanges emptied_;  // still mapped, but their memory is the system's again
  std::size_t used_ = 0, most_used_ = 0;
};

}  // namespace halfulp
