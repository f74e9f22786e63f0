#pragma once

#include <cstdint>

namespace halfulp {

/// Calls `work` with a zero of the unsigned type that has `size` bytes: 1, 2, 4 or 8, as any dtype has.
auto with_width(std::uint64_t size, const auto& work) {
  if (size == 8) return work(std::uint64_t{});
  if (size == 4) return work(std::uint32_t{});
  return size == 2 ? work(std::uint16_t{}) : work(std::uint8_t{});
}

}  // namespace halfulp
