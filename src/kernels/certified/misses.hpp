#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/kernels.hpp"

namespace halfulp::kernels::certified {

/// Writes the correctly rounded elements at `positions` of the program's row-major `result`, which a first
/// tier has left undecided. It computes only what they depend on, and counts them in `context.tiers`.
void settle_misses(const Program& program, std::span<const Tensor> operands,
                   std::vector<std::int64_t> positions, std::byte* result, const Context& context);

}  // namespace halfulp::kernels::certified
