#pragma once

#include <cstddef>

#include "kernels/elementwise/spans.hpp"
#include "kernels/fused/region.hpp"

// The vector kernels that only fused regions need. Rows lie one after another, with no gaps.
namespace halfulp::kernels::fused {

/// The bits of the `Reduce` of each row, for any kind but `prod`. An index is given as a double.
void reduce_rows(Kernels kernels, const ReduceRows& reduce, const double* x, std::size_t rows,
                 std::size_t columns, double* result);

/// May write a vector past the end.
void spread_rows(Kernels kernels, elementwise::Source x, std::size_t rows, std::size_t columns,
                 double* result);

/// As `basic_kernel`, but quicker, since a NaN may have any bits: a region's result is made canonical once.
elementwise::Kernel inner_kernel(Kernels kernels, primitive::Binary function);

/// For add, sub, mul and div: NaN in place of a result near overflow or underflow, where relative bounds
/// fail.
elementwise::Kernel guarded_kernel(Kernels kernels, primitive::Binary function);

/// Plain sums, guarded in the same way. No term meets more than `plain_sum_depth(columns)` roundings.
void add_rows_plainly(Kernels kernels, const PlainSum& sum, const double* x, std::size_t rows,
                      std::size_t columns, double* result);
double plain_sum_depth(std::size_t columns);

/// Bounds are relative, in units of 2^-53, so that no product with one underflows.
inline constexpr double largest_bound = 0x1p33;

/// (a, a's bound, b, b's bound, y): 1.01·(|a|·a's bound + |b|·b's bound) / |y|, which is 0 if the numerator
/// is, and NaN past `largest_bound`.
elementwise::Kernel relative_bound_kernel(Kernels kernels);

}  // namespace halfulp::kernels::fused
