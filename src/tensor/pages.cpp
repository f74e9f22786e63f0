#include "tensor/pages.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

namespace halfulp {
namespace {

constexpr std::size_t alignment = 64;

constexpr bool is_mapped(std::size_t bytes) {
  return bytes >= std::size_t{1} << 20 && !under_address_sanitizer;
}

}  // namespace

Pages::Pages(std::size_t bytes) {
  std::size_t room = bytes + alignment;
  if (is_mapped(bytes)) {
    allocation_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (allocation_ == MAP_FAILED) allocation_ = nullptr;
  } else if (under_address_sanitizer) {
    // No slack, so that an overrun is seen.
    if (posix_memalign(&allocation_, alignment, bytes) != 0) allocation_ = nullptr;
  } else {
    allocation_ = std::malloc(room);  // several times quicker than an aligned allocation
  }
  if (allocation_ == nullptr) return;
  void* start = allocation_;
  data_ = static_cast<std::byte*>(std::align(alignment, bytes, start, room));
  size_ = bytes;
}

Pages::~Pages() {
  if (is_mapped(size_)) {
    munmap(allocation_, size_);
  } else {
    std::free(allocation_);
  }
}

}  // namespace halfulp
