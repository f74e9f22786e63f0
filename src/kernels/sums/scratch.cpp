#include "kernels/sums/scratch.hpp"

#include "tensor/pages.hpp"
#include "tensor/storage.hpp"

namespace halfulp::kernels::sums {
namespace {

// AddressSanitizer sees overruns only between separate allocations.
constexpr std::size_t stack_bytes = under_address_sanitizer ? 0 : std::size_t{4} << 20;

struct Stack {
  Pages pages{stack_bytes};
  std::size_t used = 0;
};
thread_local Stack stack;

}  // namespace

ScratchBytes::ScratchBytes(std::size_t bytes) {
  const std::size_t whole_lines = (bytes + 63) / 64 * 64;
  Stack& own = stack;
  if (own.used + whole_lines <= own.pages.size()) {
    data_ = own.pages.data() + own.used;
    taken_ = whole_lines;
    own.used += taken_;
  } else {
    spilled_ = allocate_storage(bytes);
    data_ = spilled_.get();
  }
}

ScratchBytes::~ScratchBytes() { stack.used -= taken_; }

}  // namespace halfulp::kernels::sums
