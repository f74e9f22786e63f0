#include "kernels/attention/matrix.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/dispatch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/matrix.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/attention/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halfulp::kernels::attention::HWY_NAMESPACE {
namespace {

/// Leaves the squares of the norms in their places. `roundings` are those of each column's term.
void measure_row(Matrix& matrix, int64_t i, const double* roundings) {
  const double* row = matrix.row(i);
  double* largest = matrix.largest.data();
  double* column_squares = matrix.column_norms.data();
  V squares = all(0), weighted = all(0);
  for (int64_t t = 0, columns = matrix.columns; t < columns; t += lanes) {
    const V x = load(row + t);
    const V square = x * x;
    squares = squares + square;
    weighted = hn::MulAdd(square, load(roundings + t), weighted);
    store(hn::Max(hn::Abs(x), load(largest + t)), largest + t);
    store(square + load(column_squares + t), column_squares + t);
  }
  matrix.norms[i] = total_of(squares);
  matrix.rounding_norms[i] = total_of(weighted);
}

/// Replaces squares by their roots, and returns the largest.
double take_roots(std::vector<double>& squares) {
  V largest = all(0);
  for (double* x = squares.data(); x < squares.data() + squares.size(); x += lanes) {
    const V root = hn::Sqrt(load(x));
    store(root, x);
    largest = hn::Max(largest, root);
  }
  return largest_of(largest);
}

}  // namespace
}  // namespace halfulp::kernels::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfulp::kernels::attention {
namespace {

/// An odd number of cache lines, so that a block of rows spreads over all the sets of the cache.
int64_t pitch_for(int64_t columns) { return whole_vectors(columns) | most_lanes; }

}  // namespace

Matrix::Matrix(Kernels kernels, const std::optional<Tensor>& tensor, int64_t head, int64_t group)
    : rows(tensor ? group * tensor->shape()[tensor->rank() - 2] : 0),
      columns(tensor ? tensor->shape().back() : 0),
      pitch(pitch_for(columns)),
      norms(whole_vectors(rows)),
      rounding_norms(whole_vectors(rows)),
      largest(pitch),
      column_norms(pitch),
      elements_(rows * pitch),
      runs_(rows) {
  if (!tensor) return;
  std::vector<double> roundings(pitch);
  for (int64_t t = 0; t < columns; ++t) roundings[t] = static_cast<double>(columns - t);
  const auto measure = HALFULP_DISPATCH(kernels, measure_row);
  const int64_t step = row_of(*tensor, 0, 1) - row_of(*tensor, 0, 0);
  for (int64_t member = 0; member < group; ++member) {
    const std::byte* from = row_of(*tensor, head * group + member, 0);
    for (int64_t i = member, position = 0; i < rows; i += group, ++position) {
      double* to = &elements_[i * pitch];
      std::fill_n(to + whole_vectors(columns) - most_lanes, most_lanes, 0.0);
      widen_row(kernels, *tensor, from + position * step, 0, columns, to);
      measure(*this, i, roundings.data());
    }
  }
  for (int64_t i = 1; i < rows; ++i) {
    const bool repeats =
        norms[i] == norms[i - 1] && std::memcmp(row(i), row(i - 1), columns * sizeof(double)) == 0;
    runs_[i] = repeats ? runs_[i - 1] : i;
  }
  finite = std::ranges::all_of(column_norms, [](double squares) { return std::isfinite(squares); });
  const auto roots = HALFULP_DISPATCH(kernels, take_roots);
  norm = roots(norms);
  rounding_norm = roots(rounding_norms);
  roots(column_norms);
}

}  // namespace halfulp::kernels::attention
#endif
