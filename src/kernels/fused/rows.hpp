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

/// `y` is null unless the sum takes two operands.
void add_rows_plainly(Kernels kernels, PlainSum sum, const double* x, const double* y, std::size_t rows,
                      std::size_t columns, double* result);
double plain_sum_depth(std::size_t columns);

/// Running sums of rows. Each is high + low, and errs by `error`, once that has what the low parts may lose.
struct ColumnSums {
  double *high, *low, *error;
};
/// Adds one row and its radii, and `relative` times its magnitudes. Works on whole vectors, and ignores the
/// lanes past `columns`.
void add_to_columns(Kernels kernels, const double* row, const double* radii, double relative,
                    std::size_t columns, const ColumnSums& sums);

}  // namespace halfulp::kernels::fused
