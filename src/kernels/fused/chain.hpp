#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <halfulp/numerics.hpp>

#include "kernels/fused/operations.hpp"

// A chain of operations runs on a strip of 8 or 16 vectors at a time. They stay in registers from one
// operation to the next, whose first operand they are.
namespace halfulp::kernels::fused {

/// The most elements of a strip.
inline constexpr std::size_t strip = 128;

/// Where a value is. The strip at i starts at data + (i & strip_mask).
struct Place {
  static Place consecutive(const double* data) { return {data, ~std::size_t{0}, false}; }
  /// It holds one strip at a time.
  static Place of_strip(const double* data) { return {data, 0, false}; }
  /// One value fills a block, and stands for them all.
  static Place repeating(const double* data) { return {data, 0, true}; }

  const double* data;
  std::size_t strip_mask;
  bool repeats;
};

struct Instruction {
  Operation operation;
  bool stores = false;
  std::uint32_t result;
  /// But for `copy`, those after the first.
  std::array<std::uint32_t, 3> operands{};
};

/// Memory that the next tile needs. It is asked for a few lines at a time, and arrives while this one is
/// computed.
struct Upcoming {
  static constexpr std::size_t most = 4;
  const std::byte *next, *end;
  std::ptrdiff_t each_time;
};

/// On `count` elements, and on to the end of their block.
using ChainKernel = void (*)(std::span<const Instruction> chain, const Place* places, std::size_t count,
                             std::span<Upcoming> upcoming);
ChainKernel chain_kernel(Kernels kernels);

}  // namespace halfulp::kernels::fused
