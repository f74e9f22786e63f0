#pragma once

#include "kernels/sums/contract/contraction.hpp"

namespace halfulp::kernels::sums {

/// A rectangle of the result whose sums fit a core's own cache.
struct BlockRange {
  std::int64_t batch, first_row, rows, first_column, columns;
};

/// Computes one block over the whole depth, through as many tiers as it needs.
void compute_block(const Contraction& contraction, const BlockRange& range, DType dtype, std::byte* result,
                   const Context& context);

}  // namespace halfulp::kernels::sums
