#include "tensor/spares.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace halfulp {
namespace {

/// A process may have only some 65,000 mappings, so short stretches are neither mapped nor unmapped alone.
constexpr std::size_t least_mapping = std::size_t{1} << 20;

std::size_t page_bytes() {
  static const auto bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return bytes;
}

std::size_t whole_pages(std::size_t bytes) { return (bytes + page_bytes() - 1) & ~(page_bytes() - 1); }

}  // namespace

Spares::~Spares() {
  for (const auto& [start, bytes] : by_address_) munmap(start, bytes);
}

std::size_t Spares::least_bytes() { return 4 * page_bytes(); }

std::byte* Spares::take(std::size_t bytes) {
  bytes = whole_pages(bytes);
  const std::lock_guard lock(mutex_);
  if ((by_size_.empty() || by_size_.rbegin()->first < bytes) && !grow(bytes)) return nullptr;
  const auto [room, start] = *by_size_.lower_bound({bytes, nullptr});
  erase(start, room);
  // From the end, since the system places each new mapping just below the last, where it joins the rest.
  if (room > bytes) insert(start, room - bytes);
  used_ += bytes;
  most_used_ = std::max(most_used_, used_);
  return start + (room - bytes);
}

void Spares::give(std::byte* block, std::size_t bytes) {
  bytes = whole_pages(bytes);
  const std::lock_guard lock(mutex_);
  used_ -= bytes;
  insert(block, bytes);
  shrink_to(capacity_);
}

bool Spares::grow(std::size_t bytes) {
  // Spares never raise the process's peak by much. Without any slack, they would be dropped just before they
  // are wanted again.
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
    shrink_to(0);
    fresh = map();
  }
  if (fresh == MAP_FAILED) return false;
  insert(static_cast<std::byte*>(fresh), bytes);
  return true;
}

void Spares::insert(std::byte* start, std::size_t bytes) {
  if (const auto after = by_address_.find(start + bytes); after != by_address_.end()) {
    const auto [next, length] = *after;
    erase(next, length);
    bytes += length;
  }
  if (const auto after = by_address_.lower_bound(start); after != by_address_.begin()) {
    if (const auto [previous, length] = *std::prev(after); previous + length == start) {
      erase(previous, length);
      start = previous;
      bytes += length;
    }
  }
  by_address_.emplace(start, bytes);
  by_size_.emplace(bytes, start);
  spare_ += bytes;
}

void Spares::erase(std::byte* start, std::size_t bytes) {
  by_address_.erase(start);
  by_size_.erase({bytes, start});
  spare_ -= bytes;
}

void Spares::shrink_to(std::size_t bytes) {
  while (spare_ > bytes) {
    // The shortest first, since a long stretch can serve any size.
    const auto shortest = by_size_.lower_bound({least_mapping, nullptr});
    if (shortest == by_size_.end()) return;
    const auto [room, start] = *shortest;
    const std::size_t dropped = std::clamp(whole_pages(spare_ - bytes), least_mapping, room);
    if (munmap(start, dropped) != 0) return;
    erase(start, room);
    if (room > dropped) insert(start + dropped, room - dropped);
  }
}

}  // namespace halfulp
