#pragma once

#include <cmath>
#include <vector>

#include "kernels/attention/matrix.hpp"

namespace halfulp::kernels::attention {

/// The keys that one row sees. Those that an additive mask puts beyond `farthest_score`, whatever their
/// scores, are dropped here.
struct View {
  int64_t begin = 0, end = 0;  ///< from the first to the last
  int64_t count = 0;
  /// The largest of their masks, which cancels in the weights, and how far below it the least is. Both are 0
  /// for a plain view.
  double top = 0, spread = 0;
  /// How far below the largest the nearest mask of a dropped key is.
  double gap = HUGE_VAL;

  bool drops() const { return gap < HUGE_VAL; }
  /// Whether the range says all, so that the mask need not be read again.
  bool is_plain() const { return count == end - begin && spread == 0; }
  bool has(int64_t key) const { return begin <= key && key < end; }
};

/// One head of keys, with the queries of its group as rows.
class Head {
 public:
  Head(const Problem& problem, int64_t index);

  /// The masks of a row for a range within its view, with -inf for a key that is hidden or dropped. Writes
  /// whole vectors.
  void read_mask(int64_t row, int64_t begin, int64_t end, double* to) const;

  enum class Sight : std::uint8_t {
    seen,        ///< with a positive weight, however small
    deselected,  ///< by causality, the window or a mask of bools, or because the row sees nothing
    outweighed,  ///< by adding -inf
  };
  Sight sight(int64_t row, int64_t key) const;
  /// Whether the key is seen, and not dropped.
  bool keeps(int64_t row, int64_t key) const;

  /// Of the magnitudes of a row's scores without their masks.
  double score_bound(int64_t row) const { return problem.scale * q.norms[row] * k.norm; }
  double score_bound() const { return problem.scale * q.norm * k.norm; }
  /// Of |dP_ij - D_i|.
  double slope_bound() const { return 2 * cotangent.norm * v.norm; }
  /// Whether a row's slopes are equal within its view, and so are computed to the same bits.
  bool has_equal_slopes(int64_t row) const;

  /// What dropped weights and underflows can add to an element of O or dV, for each unit of the other
  /// factor's magnitude. One of those weights moves a row's others by no more than itself in all.
  double dropped_weights() const { return 2 * dropped_weight * static_cast<double>(q.rows * k.rows); }
  /// The same for dQ and dK. A weight also moves D_i, and with it each share.
  double dropped_shares() const { return 2 * dropped_weights() * (1 + slope_bound()) * (1 + problem.scale); }

  const Problem& problem;
  const Matrix q, k, v, cotangent;
  std::vector<View> views;
  /// Whether no operand has a NaN or an infinity, but for a mask's -inf. If not, there are no views.
  bool finite;

 private:
  /// The keys that causality and the window leave.
  std::pair<int64_t, int64_t> allowed(int64_t row) const;
  const std::byte* mask_row(int64_t row) const;
  void widen_mask(int64_t row, int64_t begin, int64_t end, double* to) const;
  double farthest_mask() const { return farthest_score + 2 * margin * score_bound(); }

  int64_t index_;
};

}  // namespace halfulp::kernels::attention
