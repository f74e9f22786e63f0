#pragma once

#include <vector>

#include "kernels/attention/problem.hpp"
#include "kernels/sums/scratch.hpp"

namespace halfulp::kernels::attention {

/// What one head of keys needs of an operand, in doubles, with the sizes that the error bounds are made of.
/// The rows of a group of heads take turns, so that neighbouring rows see nearly the same keys.
class Matrix {
 public:
  /// Has no rows if there is no tensor.
  Matrix(Kernels kernels, const std::optional<Tensor>& tensor, int64_t head, int64_t group);

  /// Zeros follow the columns, to the end of a vector.
  const double* row(int64_t i) const { return elements_.data() + i * pitch; }
  /// Whether the rows of a range that is not empty have the same bits.
  bool is_constant(int64_t begin, int64_t end) const { return runs_[end - 1] <= begin; }

  const int64_t rows, columns, pitch;
  bool finite = true;
  /// The Euclidean norm of each row, and the largest.
  std::vector<double> norms;
  double norm = 0;
  /// In a dot product from left to right, term t of n meets n - t roundings. These norms weigh its square by
  /// that, so by Cauchy-Schwarz the product of two rows errs by u times the product of theirs.
  std::vector<double> rounding_norms;
  double rounding_norm = 0;
  /// For each column: the largest magnitude, and the Euclidean norm.
  std::vector<double> largest, column_norms;

 private:
  sums::Scratch<double> elements_;
  std::vector<int64_t> runs_;  // the first row of the run of equal ones that each is in
};

}  // namespace halfulp::kernels::attention
