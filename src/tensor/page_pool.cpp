#include "tensor/page_pool.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace halfulp {
namespace {

/// A process may have only some 65,000 mappings, so short ranges are neither mapped nor unmapped alone.
constexpr std::size_t least_mapping = std::size_t{1} << 20;

std::size_t page_bytes() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::size_t whole_pages(std::size_t bytes) { return (bytes + page_bytes() - 1) & ~(page_bytes() - 1); }

}  // namespace

PagePool::~PagePool() { unmap_all(); }

std::size_t PagePool::least_bytes() { return 4 * page_bytes(); }

std::byte* PagePool::take(std::size_t bytes) {
  bytes = whole_pages(bytes);
  const std::lock_guard lock(mutex_);
  std::byte* block = resident_.take(bytes);
  if (block == nullptr) block = emptied_.take(bytes);
  if (block == nullptr && grow(bytes)) block = resident_.take(bytes);
  if (block == nullptr) return nullptr;
  used_ += bytes;
  most_used_ = std::max(most_used_, used_);
  return block;
}

void PagePool::give(std::byte* block, std::size_t bytes) {
  bytes = whole_pages(bytes);
  const std::lock_guard lock(mutex_);
  used_ -= bytes;
  resident_.insert(block, bytes);
  shrink_to(capacity_);
}

void PagePool::hold_at_most(std::size_t bytes) {
  if (resident_.total <= bytes) return;
  const std::lock_guard lock(mutex_);
  shrink_to(bytes);
  while (resident_.total > bytes) {
    const auto [room, start] = *resident_.by_size.rbegin();
    madvise(start, room, MADV_DONTNEED);
    resident_.erase(start, room);
    emptied_.insert(start, room);
  }
}

void PagePool::unmap_all() {
  const std::lock_guard lock(mutex_);
  resident_.unmap();
  emptied_.unmap();
}

bool PagePool::grow(std::size_t bytes) {
  // The pool never raises the process's peak by much. Without any slack, free pages would be dropped just
  // before they are wanted again.
  const std::size_t peak = std::max(most_used_, used_ + bytes);
  shrink_to(peak + peak / 32 - used_ - bytes);
  bytes = std::max(bytes, least_mapping);
  // Huge pages are not asked for: they gain a few percent at most, and a virtual machine may take four times
  // as long to provide them.
  const auto map = [bytes] {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  };
  void* fresh = map();
  if (fresh == MAP_FAILED) {
    resident_.unmap();
    emptied_.unmap();
    fresh = map();
  }
  if (fresh == MAP_FAILED) return false;
  resident_.insert(static_cast<std::byte*>(fresh), bytes);
  return true;
}

void PagePool::shrink_to(std::size_t bytes) {
  while (resident_.total > bytes) {
    // The shortest first, since a long range can serve any size.
    const auto shortest = resident_.by_size.lower_bound({least_mapping, nullptr});
    if (shortest == resident_.by_size.end()) return;
    const auto [room, start] = *shortest;
    const std::size_t dropped = std::clamp(whole_pages(resident_.total - bytes), least_mapping, room);
    if (munmap(start, dropped) != 0) return;
    resident_.erase(start, room);
    if (room > dropped) resident_.insert(start + dropped, room - dropped);
  }
}

void PagePool::FreeRanges::insert(std::byte* start, std::size_t bytes) {
  if (const auto after = by_address.find(start + bytes); after != by_address.end()) {
    const auto [next, length] = *after;
    erase(next, length);
    bytes += length;
  }
  if (const auto after = by_address.lower_bound(start); after != by_address.begin()) {
    if (const auto [previous, length] = *std::prev(after); previous + length == start) {
      erase(previous, length);
      start = previous;
      bytes += length;
    }
  }
  by_address.emplace(start, bytes);
  by_size.emplace(bytes, start);
  total += bytes;
}

void PagePool::FreeRanges::erase(std::byte* start, std::size_t bytes) {
  by_address.erase(start);
  by_size.erase({bytes, start});
  total -= bytes;
}

std::byte* PagePool::FreeRanges::take(std::size_t bytes) {
  const auto fitting = by_size.lower_bound({bytes, nullptr});
  if (fitting == by_size.end()) return nullptr;
  const auto [room, start] = *fitting;
  erase(start, room);
  // Taken from the end, since the system places each new mapping just below the last, where it joins the
  // rest.
  if (room > bytes) insert(start, room - bytes);
  return start + (room - bytes);
}

void PagePool::FreeRanges::unmap() {
  while (!by_size.empty()) {
    const auto [room, start] = *by_size.rbegin();
    if (munmap(start, room) != 0) return;
    erase(start, room);
  }
}

}  // namespace halfulp
