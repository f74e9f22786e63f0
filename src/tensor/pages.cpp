#include "tensor/pages.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

namespace halfulp {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;

constexpr bool is_mapped(std::size_t bytes) { return bytes >= huge_page && !under_address_sanitizer; }

}  // namespace

Pages::Pages(std::size_t bytes) {
  const std::size_t alignment = is_mapped(bytes) ? huge_page : 64;
  std::size_t room = bytes + alignment;
  if (is_mapped(bytes)) {
    allocation_ = mmap(nullptr, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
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
#ifdef MADV_HUGEPAGE
  if (is_mapped(bytes)) madvise(data_, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
}

Pages::~Pages() {
  if (is_mapped(size_)) {
    munmap(allocation_, size_ + huge_page);
  } else {
    std::free(allocation_);
  }
}

}  // namespace halfulp
