#pragma once

#include <array>
#include <span>

#include "kernels/attention/head.hpp"

namespace halfulp::kernels::attention {

/// A few rows of a head that lie side by side in vectors. In a tile of theirs each key has a line, so that
/// the sums of a softmax need no shuffles and the keys are never transposed.
class Panel {
 public:
  static constexpr int64_t width = Blocks::most_rows;
  /// A number for each row.
  struct alignas(64) Line : std::array<double, width> {
    static Line filled(double value) {
      Line line;
      line.fill(value);
      return line;
    }
  };

  Panel(const Head& head, std::span<const int64_t> rows);
  /// The rows from `first` on, as many as the blocks allow.
  Panel(const Head& head, int64_t first);

  /// Writes a line for each column of the rows. Zeros follow the rows, to the end of a vector.
  void transpose(const Matrix& matrix, double* lines, int64_t pitch = width) const;

  /// Whether every row sees all of these keys, with a mask of 0.
  bool is_open(int64_t first, int64_t past) const { return open_begin_ <= first && past <= open_end_; }
  /// Writes a line for each key, as `Head::read_mask` gives them, and tells whether any may be seen.
  bool read_masks(int64_t first, int64_t past, double* tile, int64_t pitch) const;

  /// The first tier's scores over c, from the transposed queries: q_i·k_j + (mask_ij - top_i) / c, or -inf.
  /// False, and nothing is computed, if all the keys are hidden.
  bool score(const double* queries, int64_t first, int64_t past, double* tile) const;

  const Head& head;
  std::array<int64_t, width> rows{};
  int64_t count = 0;
  /// From the first key that a row sees to the last.
  int64_t begin = 0, end = 0;
  /// Those of the views.
  Line begins{}, ends{}, tops{};

 private:
  void add(int64_t row);

  int64_t open_begin_ = 0, open_end_ = 0;
  bool plain_ = true;
};

}  // namespace halfulp::kernels::attention
