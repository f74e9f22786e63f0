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

/// `y` is null unless the sum takes two operands.
void add_rows_plainly(Kernels kernels, PlainSum sum, const double* x, const double* y, std::size_t rows,
                      std::size_t columns, double* result);
double plain_sum_depth(std::size_t columns);

}  // namespace halfulp::kernels::fused
