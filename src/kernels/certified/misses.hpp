#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.hpp"

namespace halfulp::kernels::certified {

/// What a first tier has left undecided: runs of `length` elements, numbered in row-major order.
struct Misses {
  std::vector<std::int64_t> lines;
  std::int64_t length = 1;
};

/// Writes those elements of the program's row-major `result`, correctly rounded. It computes only what they
/// depend on, and counts them in `context.tiers`.
void settle_misses(const Program& program, std::span<const Tensor> operands, Misses misses, std::byte* result,
                   const Context& context);

/// For single elements.
inline void settle_misses(const Program& program, std::span<const Tensor> operands,
                          std::vector<std::int64_t> positions, std::byte* result, const Context& context) {
  settle_misses(program, operands, Misses{std::move(positions)}, result, context);
}

}  // namespace halfulp::kernels::certified
